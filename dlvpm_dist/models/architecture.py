"""The shape of a path model: plain data, from which it is built and with which it is saved."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import BaseModel

from dlvpm_dist.config.edges import Edge
from dlvpm_dist.config.job import Settings
from dlvpm_dist.config.model import ENCODERS, EncoderSettings


class Architecture(BaseModel, frozen=True):
    encoders: dict[str, EncoderSettings]
    widths: dict[str, int]
    edges: list[Edge]
    n_dlvs: int
    confound_owners: list[int | None]
    """For each confound column, its one view, or None if it is removed from all."""
    orthogonalization: Literal["iterative", "whitening"]
    whitening: Literal["zca", "cholesky"]
    momentum: float
    objective: Literal["contrastive", "correlation"]
    encoder_version: Literal[1, 2] = 2
    refines: bool = False
    """Whether the networks only correct the closed form, as suits a small cohort."""

    @classmethod
    def of(
        cls, settings: Settings, widths: Sequence[int], confound_owners: list[int | None]
    ) -> Architecture:
        encoders = {view: settings.encoder_of(view) for view in settings.views}
        # Linear encoders cannot bend a factor into a copy, so correlation is safe for them.
        is_linear = all(own.encoder == "linear" for own in encoders.values())
        return cls(
            encoders=encoders,
            objective=settings.model.objective or ("correlation" if is_linear else "contrastive"),
            widths=dict(zip(settings.views, widths, strict=True)),
            edges=settings.paths,
            confound_owners=confound_owners,
            **settings.model.model_dump(include=set(cls.model_fields) - {"objective"}),
        )

    @property
    def views(self) -> list[str]:
        return list(self.encoders)

    @property
    def numbered_edges(self) -> list[tuple[int, int, float]]:
        return [(self.views.index(a), self.views.index(b), weight) for a, b, weight in self.edges]

    @property
    def custom_encoders(self) -> Mapping[str, EncoderSettings]:
        return {view: e for view, e in self.encoders.items() if e.encoder not in ENCODERS}
