"""Job keys for the analyses of a trained model, its comparators and its report."""

from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from dlvpm_dist.config.section import Location, Section
from dlvpm_dist.errors import suggestion


def _listed(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
"""A list, or a lone name."""
Draws = Annotated[int, Field(ge=19, le=1_000_000)]


class Analysis(Section):
    """The keys of an analysis. Its docstring is its command's help."""

    on_applied: ClassVar[bool] = False
    """Whether it also works on a folder that `dlvpm apply` wrote."""
    loads_model: ClassVar[bool] = False


class Inference(Analysis):
    """An analysis that tests the DLVs of samples that the model was not fitted on."""

    patients: Literal["test", "out_of_fold"] = "test"
    """The held-out test samples, or everyone's scores from the job's `cross_validation`."""
    confounds: Names | None = None
    """Clinical columns to adjust for. Default: the job's confounds."""
    max_patients: Annotated[int, Field(ge=20)] = 10_000
    """A larger cohort is tested on a seeded sample of this many."""


class Loci(Inference):
    """Find the features that go with the DLVs of the linked views."""

    views: Names = ()
    """The views whose features are tested. Default: all but histology."""
    also_against: Names | None = None
    """Views to test against one at a time as well. Default: the histology views."""
    permutations: Draws = 10_000
    """The number of permutations of the samples."""


class Gsea(Inference):
    """Find the gene sets that are enriched among a view's loci."""

    view: str
    """The view whose features are genes."""
    gene_sets: Location
    """A GMT file."""
    against: str | None = None
    """Rank genes against this view's DLVs alone. Default: against all the linked views."""
    min_size: PositiveInt = 15
    """The fewest ranked genes in a tested set."""
    max_size: PositiveInt = 500
    """The most ranked genes in a tested set."""
    permutations: Draws = 10_000
    """The number of random sets of each size."""


class Mediation(Inference):
    """Test whether one view's DLVs carry the link between two others."""

    mediator: str
    """The view in the middle."""
    outcome: str
    """The view downstream."""
    sources: Names = ()
    """The views upstream. Default: all the others."""
    resamples: Draws = 5_000
    """The number of bootstrap resamples."""

    @model_validator(mode="after")
    def _three_views(self) -> Self:
        if self.mediator == self.outcome or {self.mediator, self.outcome} & set(self.sources):
            raise ValueError("the sources, the mediator and the outcome must be different views")
        return self


class Survival(Inference):
    """Fit Cox models on the DLVs: hazard ratios, the C-index and Kaplan-Meier curves."""

    on_applied = True

    time: str
    """The clinical column of follow-up times."""
    event: str
    """The clinical column that says whether the event was seen."""
    event_values: Names | None = None
    """The values of `event` that mean it was seen. Needed only where the coding is unclear."""
    covariates: Names = ()
    """Clinical columns that enter the model beside the DLVs."""
    views: Names = ()
    """The views whose DLVs are averaged. Default: all that a sample has."""
    groups: Annotated[int, Field(ge=2, le=4)] = 2
    """The number of equal groups in a Kaplan-Meier plot."""


class Association(Inference):
    """Test the DLVs against the columns of the clinical table, or of any other."""

    on_applied = True

    table: Annotated[tuple[Location, ...], BeforeValidator(_listed)] = ()
    """One or more files with a row for each sample. Default: the clinical table."""
    id_column: str | None = None
    """The tables' column of IDs. By default it is found by its name or by its IDs."""
    sheet: str | None = None
    """The sheet of an Excel workbook."""
    columns: Names = ()
    """The columns to test. Default: all."""
    views: Names = ()
    """The views whose DLVs are tested. Default: all."""
    method: Literal["pearson", "spearman"] = "pearson"
    """The correlation for numeric columns."""


class Probe(Inference):
    """Predict samples' labels from each view with a single linear layer."""

    on_applied = True

    labels: Annotated[Names, Field(min_length=1)]
    """The clinical columns to predict."""
    views: Names = ()
    """The views to predict from, each alone. Default: all."""
    inputs: Literal["dlvs", "features"] = "dlvs"
    """A view's DLVs, or its preprocessed features, such as a slide's embedding."""
    min_cases: Annotated[int, Field(ge=5)] = 30
    """Classes with fewer training cases are left out."""


class Attributions(Analysis):
    """Share out each sample's DLVs among the features, by integrated gradients."""

    loads_model = True

    views: Names = ()
    """The views to explain. Default: all but histology."""
    samples: Names = ()
    """The samples to explain. Default: the test samples."""
    max_patients: PositiveInt = 200
    """Of more test samples than this, a seeded draw is explained."""
    top: PositiveInt = 20
    """How many features are kept for each sample and DLV."""


class Spatial(Analysis):
    """Test one slide's tile DLVs against its Xenium transcripts."""

    transcripts: Location
    """Xenium's output folder, or its transcripts file."""
    alignment: Location
    """The matrix that Xenium Explorer exports for the slide."""
    sample: str | None = None
    """The patient whose slide it is, among the run's heat maps."""
    tile_scores: Location | None = None
    """In place of `sample`: the tile_scores.csv of any heat map."""
    genes: Names = ()
    """The genes to test. Default: the whole panel."""
    min_transcripts: PositiveInt = 20
    """Tiles with fewer transcripts are left out."""

    @model_validator(mode="after")
    def _one_slide(self) -> Self:
        if (self.sample is None) == (self.tile_scores is None):
            raise ValueError("give either sample or tile_scores")
        return self


class Analyses(Section):
    """What to work out from the trained model. A bare key takes the defaults; `false` skips it."""

    # Each key is also a command, a Python function, and a file in `workflows.analyses`.
    loci: Loci | None = None
    gsea: Gsea | None = None
    mediation: Mediation | None = None
    survival: Survival | None = None
    association: Association | None = None
    probe: Probe | None = None
    attributions: Attributions | None = None
    spatial: Spatial | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_switches(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        wanted = {name: keys for name, keys in given.items() if keys is not False}
        return {name: {} if keys is None or keys is True else keys for name, keys in wanted.items()}

    def asked(self) -> dict[str, Analysis]:
        return {name: settings for name, settings in self if settings is not None}


ANALYSES: dict[str, type[Analysis]] = {
    name: get_args(field.annotation)[0] for name, field in Analyses.model_fields.items()
}

# Each comparator's name in reports, and where it lies in `baselines`.
METHODS = {
    "linear": ("Linear baseline", "classical:linear"),
    "ridge_cca": ("Ridge path CCA", "classical:ridge_cca"),
    "pls_pm_a": ("PLS-PM mode A", "classical:pls_pm_a"),
    "pls_pm_b": ("PLS-PM mode B", "classical:pls_pm_b"),
    "mofa": ("MOFA+", "classical:mofa"),
    "autoencoder": ("Multimodal autoencoder", "objectives.autoencoder:Autoencoder"),
    "dgcca": ("DGCCA", "objectives.dgcca:Dgcca"),
    "contrastive": ("CLIP-style contrastive", "objectives.contrastive:Contrastive"),
    "vicreg": ("Multi-view VICReg", "objectives.vicreg:Vicreg"),
}


def method_title(method: str) -> str:
    return METHODS[method][0] if method in METHODS else "DLVPM"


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


class Report(Section):
    """Write report.html from whatever the folder holds."""

    color_by: Names = ()
    """Clinical columns that colour the DLV scatter plots. Default: the two categorical columns
    that go most with the DLVs in training samples."""
