"""Job keys for the methods that a model is compared with."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from dlvpm_dist.config.section import Draws, Names, Section
from dlvpm_dist.errors import suggestion

OURS = "dlvpm"
DEEP = {
    "autoencoder": "Multimodal autoencoder",
    "dgcca": "DGCCA",
    "contrastive": "CLIP-style contrastive",
    "vicreg": "Multi-view VICReg",
}
METHODS = {
    "linear": "Linear baseline",
    "ridge_cca": "Ridge path CCA",
    "pls_pm_a": "PLS-PM mode A",
    "pls_pm_b": "PLS-PM mode B",
    "mofa": "MOFA+",
    **DEEP,
}


def method_title(method: str) -> str:
    return METHODS.get(method, "DLVPM")


def _known_methods(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in METHODS:
            raise ValueError(f"unknown method '{name}'. {suggestion(name, METHODS)}")
    return tuple(dict.fromkeys(names))


class Compare(Section):
    """Fit other methods on the same split and preprocessing, and score them alike."""

    methods: Annotated[Names, Field(min_length=1), AfterValidator(_known_methods)] = tuple(METHODS)
    """Any of linear, ridge_cca, pls_pm_a, pls_pm_b, mofa, autoencoder, dgcca, contrastive and
    vicreg. Default: all."""
    epochs: PositiveInt | None = None
    """The most epochs for a deep comparator; validation chooses within them. Default: up to 300,
    by the size of the cohort."""
    resamples: Draws = 2_000
    """The number of paired bootstrap resamples."""

    @model_validator(mode="before")
    @classmethod
    def _from_methods(cls, given: Any) -> Any:
        if given is True:
            return {}
        return {"methods": given} if isinstance(given, list | str) else given
