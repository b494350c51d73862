"""The paper's transfer to another platform: normalise and orthogonalise within the new cohort."""

from dataclasses import dataclass

import numpy as np

from dlvpm_dist.data.blocks import Block, take_columns
from dlvpm_dist.data.preprocessing import Preprocessor, fit_ranks
from dlvpm_dist.errors import UserError

_FEWEST_SAMPLES = 20


def fewest_for_transfer(n_dlvs: int) -> int:
    return max(_FEWEST_SAMPLES, 2 * n_dlvs)


@dataclass(frozen=True)
class CohortNormalizer:
    """Ranks within the cohort, which no change of units, logged or not, can alter."""

    trained: Preprocessor
    own: Preprocessor
    columns: np.ndarray
    """The model's features that vary in the cohort. The others are set to their mean."""

    @classmethod
    def fit(cls, trained: Preprocessor, sample: np.ndarray) -> CohortNormalizer:
        return cls(trained, *fit_ranks(trained.features, sample))

    def __call__(self, raw: Block) -> np.ndarray:
        scores = np.zeros(raw.shape, np.float32)
        scores[:, self.columns] = self.own(take_columns(raw, self.columns))
        mean, sd = self.trained.output_moments
        return mean + sd * scores


def orthonormalized(scores: np.ndarray) -> np.ndarray:
    """The uncorrelated DLVs of unit variance that are nearest to these, so each keeps its meaning
    and stays paired with its like in the other views."""
    if not (used := scores.any(0)).all():  # A view of low rank has zeros for some DLVs.
        scores = scores.copy()
        scores[:, used] = orthonormalized(scores[:, used])
        return scores
    centred = scores - scores.mean(0, np.float64)
    left, sizes, right = np.linalg.svd(centred / centred.std(0).clip(1e-30), full_matrices=False)
    if sizes[-1] <= 1e-5 * sizes[0]:
        raise UserError(
            f"these samples and features do not span {scores.shape[1]} independent DLVs, so they "
            "cannot be made orthogonal. Give more of either."
        )
    return (left @ right * len(scores) ** 0.5).astype(np.float32)
