"""One target's frozen predictor: from linear evidence in any of the views, to a prediction."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy.special import softmax

from dlvpm_dist.config.targets import Target
from dlvpm_dist.data.confound_coding import ConfoundCoding
from dlvpm_dist.data.outcomes import Kind, Outcome
from dlvpm_dist.maths.glm import Likelihood, pooled


class Covariates(BaseModel):
    """The model of a target's clinical covariates alone."""

    coding: ConfoundCoding
    weights: list[list[float]]
    pooling: list[float]
    """Of the views' evidence with theirs."""

    def evidence(self, clinical: pd.DataFrame, samples: pd.Index) -> np.ndarray:
        weights = np.array(self.weights)
        return weights[0] + self.coding.encode(clinical, list(samples)) @ weights[1:]


class OutcomeModel(BaseModel):
    """Evidence is a linear predictor less `base`: in log odds, SDs, or log hazard."""

    target: Target
    kind: Kind
    classes: list[str]
    base: list[float]
    mean: float = 0
    sd: float = 1
    horizon: float = 0
    """For a censored time: the median follow-up, at which calibration is judged."""
    hazard_at_horizon: float = 0
    views: list[str] = []
    pooling: list[float] = []
    covariates: Covariates | None = None

    def likelihood(self, outcome: Outcome) -> Likelihood:
        values = outcome.values.to_numpy()
        if self.kind == "label":
            return Likelihood("label", (values == np.array(self.classes, object)).astype(float))
        return Likelihood(self.kind, (values.astype(float) - self.mean) / self.sd)

    def pooled(self, evidence: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
        """Pool the views' evidence, for each sample that has any."""
        aligned = pd.concat(evidence, axis=1)
        absent = np.full((len(aligned), len(self.base)), np.nan)
        each = np.stack([aligned[view] if view in evidence else absent for view in self.views])
        return pd.DataFrame(pooled(each, np.array(self.pooling)), aligned.index).dropna()

    def expected(self, evidence: np.ndarray) -> np.ndarray:
        """Give each class's probability, the number, or the chance of the event by the horizon."""
        if self.kind == "label":
            return softmax(evidence + self.base, 1)
        if self.kind == "number":
            return self.mean + self.sd * evidence
        return -np.expm1(-self.hazard_at_horizon * np.exp(evidence))

    def calls(self, evidence: np.ndarray) -> np.ndarray:
        """Number the class that each sample's evidence favours most, however rare it is."""
        return evidence.argmax(1)

    def table(self, name: str, evidence: pd.DataFrame) -> pd.DataFrame:
        """Lay out the predictions as predictions.parquet does."""
        values = evidence.to_numpy(float)
        expected = pd.DataFrame(self.expected(values), evidence.index)
        if self.kind == "number":
            return expected.set_axis([name], axis=1)
        is_label = self.kind == "label"
        suffixes = self.classes if is_label else [f"event by {self.horizon:g}"]
        table = expected.set_axis([f"{name}:{suffix}" for suffix in suffixes], axis=1)
        table.insert(0, name, np.take(self.classes, self.calls(values)) if is_label else values)
        return table
