"""The estimator."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import nn

from dlvpm_dist import formats, storage
from dlvpm_dist.analysis.dlv_count import count_dlvs
from dlvpm_dist.analysis.factors import loading_table, variance_table
from dlvpm_dist.analysis.outcomes import validation_tables
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.cohort import Split
from dlvpm_dist.config.model import Auto
from dlvpm_dist.config.new_cohort import Scoring
from dlvpm_dist.console.messages import heartbeat
from dlvpm_dist.console.progress import epoch_progress
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.matrix import Matrix
from dlvpm_dist.data.score_table import dlv_names
from dlvpm_dist.data.splits import divide
from dlvpm_dist.errors import UserError
from dlvpm_dist.estimator import inputs, parameters, targets
from dlvpm_dist.estimator.annotation import write_view, write_whole
from dlvpm_dist.estimator.factors import factor_frame, feature_moments
from dlvpm_dist.inference.bundle import Bundle
from dlvpm_dist.inference.outcome_predictor import OutcomePredictor
from dlvpm_dist.inference.prediction import predicted_view, with_predictor
from dlvpm_dist.inference.scoring import ScoredView, agreement_of, evidence_of, score_view
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.pipeline.prepare import prepare_partition
from dlvpm_dist.readers import read_cohort
from dlvpm_dist.training.plan import plan_fit

Encoder = str | nn.Module


@dataclass(eq=False, repr=False)
class DLVPM(BaseEstimator):
    """Learn deep latent variables (DLVs) on which several views of the same samples agree.

    Every method's `views` is a MuData, or a dict from each view's name to its data. DataFrames,
    AnnData and file paths are aligned by their sample IDs. Arrays must list the same samples in
    the same order, with a row of NaN where a sample lacks the view. `confounds` is a table with a
    column for each confound, or names columns of a MuData's `obs`. A method's `**options` are
    those of `transform`.

    Each parameter is the job key of the same name, and None stands for that key's default.

    - `n_dlvs`: the number of DLVs, or `"auto"` to let validation choose.
    - `edges`: the linked views, as pairs, pairs with a weight, or a symmetric path matrix. By
      default all pairs are linked.
    - `targets`: the outcomes in `y` and their keys, by name.
    - `preprocess` (the job key `transform`), `counts`, `log`, `top_variance` and `sparsity`: the
      preprocessing. Each takes one value, or a dict by view. `only_features` takes a dict.
    - `encoder`, `encoder_options`, `dropout`, `input_noise`, `l1` and `l2`: the encoders. Each
      takes one value, or a dict by view. An encoder may be an `nn.Module`, which is copied.
    - `objective`, `orthogonalization`, `whitening`, `momentum`, `start`, `shrinkage` and `blend`:
      the keys of a job's `model`.
    - `epochs`, `patience`, `batch_size`, `learning_rate`, `decay` and `device`: the keys of a
      job's `train`.
    - `preset`: `"paper"` makes the published settings the defaults.
    - `workers`: the number of Ray workers. 0 trains in this process.
    - `seed`: it decides the validation samples, the first weights, the batches and the noise.
    - `verbose`: whether to show the progress of training.

    `fit` sets these attributes.

    - `views_`: the names of the views.
    - `feature_names_`: the features that the model uses, by view.
    - `history_`: the loss and validation figures of each epoch.
    - `account_`: notes on how the data were read, and on what was left out.
    - `n_dlvs_found_`: with `n_dlvs="auto"`, the number of DLVs that held up, which may be 0.
    """

    n_dlvs: int | Literal["auto"] = 5
    edges: Sequence[Sequence[Any]] | np.ndarray | pd.DataFrame | None = None
    _: KW_ONLY
    targets: Mapping[str, Mapping[str, Any]] | None = None
    encoder: Encoder | Mapping[str, Encoder] | None = None
    encoder_options: Mapping[str, Any] | None = None
    objective: str | None = None
    orthogonalization: str | None = None
    whitening: str | None = None
    momentum: float | None = None
    start: str | None = None
    shrinkage: float | None = None
    blend: float | None = None
    dropout: float | Mapping[str, float] | None = None
    input_noise: float | Mapping[str, float] | None = None
    l1: float | Mapping[str, float] | None = None
    l2: float | Mapping[str, float] | None = None
    preprocess: str | Mapping[str, str] | None = None
    counts: bool | Mapping[str, bool] | None = None
    log: bool | Mapping[str, bool] | None = None
    only_features: Mapping[str, Sequence[str]] | None = None
    top_variance: float | Mapping[str, float] | None = None
    sparsity: float | Mapping[str, float] | None = None
    epochs: int | None = None
    patience: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    decay: float | None = None
    device: str | None = None
    preset: str | None = None
    workers: int | None = 0
    seed: int = 0
    verbose: bool = False

    def fit(self, views: Any, y: Any = None, *, confounds: Any = None) -> Self:
        """Fit the model to these samples, and return it. No test set is held out.

        `y` holds outcomes, which guide the DLVs and which the model learns to predict. Each column
        is a target, except that `time` and `event` together are the censored target `survival`.
        The parameter `targets` overrides this.
        """
        with heartbeat("Fitting the model", self.verbose):
            self._fit(views, y, confounds)
        return self

    def _fit(self, views: Any, y: Any, confounds: Any) -> None:
        workers, named = parameters.checked_workers(self.workers), inputs.named_views(views)
        table = inputs.sample_table(confounds, views, named)
        outcomes = targets.outcome_table(y, views, named, self.targets)
        raw = read_cohort(named, targets.joined(table, outcomes))
        given = self.get_params(deep=False) | {
            "targets": targets.target_keys(outcomes, self.targets)
        }
        terms = inputs.confound_terms(table, raw.clinical)
        settings, modules = parameters.settings_of(given, list(named), terms)
        partition = divide(raw, settings.cohort, Split(test=0), settings.seed)
        cohort = prepare_partition(raw, partition, settings)
        columns = {view: list(matrix.features) for view, matrix in raw.views.items()}
        modules = parameters.placed(modules, settings, cohort, columns)
        with (
            Compute(workers, settings.train.device) as compute,
            epoch_progress(self.verbose) as show,
        ):
            self.n_dlvs_found_ = None
            if isinstance(settings.model.n_dlvs, Auto):
                counts = count_dlvs(settings, cohort, compute.fit, modules)
                settings = settings.with_n_dlvs(counts["n_dlvs"])
                self.n_dlvs_found_ = counts["found"]
            result = compute.fit(plan := plan_fit(settings, cohort, modules), show)
        self.bundle_ = replace(Bundle.of(plan, result, cohort, settings), columns=columns)
        self.history_, self.account_ = result.history, cohort.account
        self._training: Cohort | str | None = cohort

    def transform(
        self,
        views: Any,
        *,
        confounds: Any = None,
        transfer: bool | None = None,
        check_scale: bool | None = None,
        min_coverage: float | None = None,
    ) -> Any:
        """Return the DLVs of each view that is given, as a dict by view, or as a list for a list.

        Each has a row for each row given, and is an array for an array and else a DataFrame.
        Features are matched by name. Without `confounds`, every sample gets their average effect.

        - `transfer`: True normalises and orthogonalises within the rows given, so that a sample's
          DLVs depend on the other samples. By default this is done, with a warning, only for a
          view on another scale than in training. False refuses such a view.
        - `check_scale`: False takes the data to be on the scale of training.
        - `min_coverage`: a view is refused if its features carry less than this share of the
          model's weight. The default is 0.3.
        """
        options = Scoring.of(transfer=transfer, check_scale=check_scale, min_coverage=min_coverage)
        named, table = self._inputs(views, confounds)
        scores = {}
        for view, given in named.items():
            rows = inputs.RowsAsGiven.read(self.bundle_, view, given)
            frame = self._score(view, rows.matrix, rows.confounds(table), options).scores
            scores[view] = rows.shaped_like_given(frame)
        return list(scores.values()) if isinstance(views, list | tuple) else scores

    def fit_transform(self, views: Any, y: Any = None, *, confounds: Any = None) -> Any:
        """Fit the model, and return the DLVs of its training samples as `transform` does."""
        self.fit(views, y, confounds=confounds)
        return self.transform(views, confounds=confounds, check_scale=False)

    def factors(self, views: Any, *, confounds: Any = None, **options: Any) -> pd.DataFrame:
        """Return a table of samples by DLVs, which combines the views that each sample has.

        The more reliable a view is, the more it counts.
        """
        return factor_frame(self._bundle, self._read(views, confounds, options)[0])

    def loadings(self, views: Any, *, confounds: Any = None, **options: Any) -> pd.DataFrame:
        """Return each feature's correlation with its view's DLVs, in these samples."""
        moments = feature_moments(self._read(views, confounds, options)[0])
        return loading_table(moments, self.feature_names_)

    def variance_explained(
        self, views: Any, *, confounds: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Return the share `r2` of each view's variance that each DLV explains in these samples."""
        return variance_table(feature_moments(self._read(views, confounds, options)[0]))

    def annotate(
        self,
        data: Any,
        view: str | None = None,
        *,
        key: str = "dlvpm",
        confounds: Any = None,
        **options: Any,
    ) -> None:
        """Write the results into a MuData and its modalities, or into the AnnData of one `view`.

        The DLVs go to `obsm["X_dlvpm"]`, the loadings to `varm["dlvpm_loadings"]`, the variance
        explained to `uns["dlvpm"]`, and any predicted outcomes to `obsm["dlvpm_predictions"]`.
        `key` takes the place of `dlvpm` in these names.
        """
        if not (hasattr(data, "mod") or (hasattr(data, "obsm") and view)):
            raise UserError("Give a MuData, or an AnnData and the name of its view.")
        parts = (
            {v: data.mod[v] for v in self.views_ if v in data.mod}
            if hasattr(data, "mod")
            else {str(view): data}
        )
        confounds = inputs.sample_table(confounds, data, parts)
        scored = self._read(parts, confounds, options)[0]
        loadings = loading_table(moments := feature_moments(scored), self.feature_names_)
        predictions = self._outcomes(scored) if self._bundle.outcomes else None
        write_whole(
            data, key, factor_frame(self._bundle, scored), variance_table(moments), predictions
        )
        for name, part in parts.items():
            write_view(part, key, scored[name].scores, loadings[loadings["view"] == name])

    def predict(
        self, views: Any, target: str | None = None, *, confounds: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Predict the outcomes, or a missing view, from any of the views.

        `target` names one outcome or one view. By default all outcomes are predicted. A label comes
        with each class's probability, and a censored time as a log relative hazard. A view comes in
        its own units, and `prediction_accuracy` says which of its features to trust.
        """
        outcomes = self._bundle.outcomes
        if target is None or (outcomes and target in outcomes.models):
            return self._outcomes(self._read(views, confounds, options)[0], target)
        self.bundle_ = with_predictor(self._bundle, [target], self._training)
        named = {v: given for v, given in self._inputs(views, None)[0].items() if v != target}
        if not named:
            raise UserError(f"To predict {target}, give another view.")
        return pd.concat(predicted_view(self.bundle_, target, self._read(named, None, options)[0]))

    def validate(
        self, views: Any, y: Any = None, *, confounds: Any = None, **options: Any
    ) -> dict[str, pd.DataFrame]:
        """Compare the predicted outcomes of held-out samples with their true outcomes `y`.

        Returns the tables `accuracy` and `calibration`, as a dict. Nothing is refitted.
        """
        models = self._predictor.models
        outcomes = targets.outcome_table(y, views, inputs.named_views(views, self.views_), models)
        scored, clinical = self._read(views, confounds, options, outcomes)
        tables, notes = validation_tables(models, evidence_of(models, scored), clinical)
        if not tables:
            raise UserError(" ".join(notes))
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return tables

    def prediction_accuracy(self, target: str) -> pd.DataFrame:
        """Return how well each feature of the view `target` is predicted in held-out samples.

        `r` is its correlation with the prediction from all the other views, and `r_from_VIEW` with
        that from one view alone. Logged views are judged on the log scale.
        """
        self.bundle_ = with_predictor(self._bundle, [target], self._training)
        assert self.bundle_.predictor
        return self.bundle_.predictor.target(target).accuracy

    def score(self, views: Any, y: Any = None, *, confounds: Any = None, **options: Any) -> float:
        """Return the correlation between linked views, averaged over edges and DLVs.

        Each DLV is first cleared of the earlier DLVs of its own view.
        """
        return self._agreement(views, confounds, options).score

    def bits(self, views: Any, y: Any = None, *, confounds: Any = None, **options: Any) -> float:
        """Return a lower bound on the mutual information between linked views' DLVs, in bits.

        Compare models by this, on the same samples. A DLV that is only a nonlinear function of an
        earlier one raises `score`, but adds no bits. For scikit-learn, use `scoring=DLVPM.bits`.
        """
        return self._agreement(views, confounds, options).bits

    def foscttm(self, views: Any, *, confounds: Any = None, **options: Any) -> float:
        """Return the fraction of samples that lie closer than a sample's match in a linked view.

        0 is best, and 0.5 is chance.
        """
        return self._agreement(views, confounds, options).foscttm

    def correlations(self, views: Any, *, confounds: Any = None, **options: Any) -> pd.DataFrame:
        """Return Pearson's r between linked views, as a table of edges by DLVs."""
        agreement = self._agreement(views, confounds, options)
        index = pd.MultiIndex.from_tuples([edge[:2] for edge in agreement.edges], names=["a", "b"])
        return pd.DataFrame(agreement.correlations, index, self.get_feature_names_out())

    def get_feature_names_out(self, input_features: None = None) -> np.ndarray:
        """Return the names of the DLVs: `dlv1`, `dlv2` and so on."""
        return np.array(dlv_names(self._bundle.architecture.n_dlvs), object)

    def save(self, folder: str | os.PathLike[str], predicts: Sequence[str] = ()) -> None:
        """Save the model in a folder or at a URI. Only an earlier model is ever replaced.

        The saved model can predict the views in `predicts`, and any that it has predicted already.
        """
        self.bundle_ = with_predictor(self._bundle, list(predicts), self._training)
        self.bundle_.save_in_place(os.fspath(folder))

    @property
    def views_(self) -> list[str]:
        return self._bundle.architecture.views

    @property
    def feature_names_(self) -> dict[str, list[str]]:
        return {view: list(one.features) for view, one in self._bundle.preprocessors.items()}

    @property
    def _bundle(self) -> Bundle:
        check_is_fitted(self)
        return self.bundle_

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        text = super().__repr__(N_CHAR_MAX)
        return f"{text}\n{self.bundle_.describe()}" if hasattr(self, "bundle_") else text

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """Show a notebook that text, in place of scikit-learn's table of parameters."""
        return {"text/plain": repr(self)}

    def __getstate__(self) -> dict[str, Any]:
        """Leave the training samples out of a pickle."""
        state = super().__getstate__()
        return state | {"_training": None} if isinstance(state.get("_training"), Cohort) else state

    def _inputs(self, views: Any, confounds: Any) -> tuple[dict[str, Any], pd.DataFrame | None]:
        bundle = self._bundle
        named = inputs.named_views(views, bundle.architecture.views)
        for view in named:
            bundle.view_number(view)
        if confounds is not None and not bundle.settings.get("confounds"):
            raise UserError("The model was fitted without confounds, so it takes none.")
        names = [term["column"] for term in bundle.settings.get("confounds", [])]
        return named, inputs.sample_table(confounds, views, named, names)

    def _score(
        self, view: str, matrix: Matrix, confounds: pd.DataFrame | None, options: Scoring
    ) -> ScoredView:
        # A model that was trained on a GPU must still score where there is none.
        infer = Compute(0, "cpu" if self.device == "cpu" else "auto").infer
        scored = score_view(self.bundle_, view, matrix, confounds, options, infer=infer)
        for caution in scored.cautions:
            warnings.warn(f"View '{view}': {caution}", stacklevel=3)
        return scored

    def _read(
        self, views: Any, confounds: Any, options: Any, further: pd.DataFrame | None = None
    ) -> tuple[dict[str, ScoredView], pd.DataFrame | None]:
        """Score the views, and give the confounds and any `further` columns by the same IDs."""
        named, table = self._inputs(views, confounds)
        raw = read_cohort(named, targets.joined(table, further), known_features=self.feature_names_)
        return {
            view: self._score(
                view,
                inputs.with_trained_columns(self.bundle_, view, named[view], matrix),
                None if table is None else raw.clinical,
                Scoring.of(**options),
            )
            for view, matrix in raw.views.items()
        }, raw.clinical

    @property
    def _predictor(self) -> OutcomePredictor:
        if not (outcomes := self._bundle.outcomes):
            raise UserError("The model was fitted with no outcome. Name a view as the target.")
        return outcomes

    def _outcomes(
        self, scored: Mapping[str, ScoredView], target: str | None = None
    ) -> pd.DataFrame:
        evidence = evidence_of([target] if target else self._predictor.models, scored)
        return targets.with_whole_numbers(self._predictor.predictions(evidence))

    def _agreement(self, views: Any, confounds: Any, options: Any) -> Agreement:
        scored, clinical = self._read(views, confounds, options)
        frames = {view: one.scores for view, one in scored.items()}
        agreement = agreement_of(self.bundle_, frames, clinical)
        if not agreement.edges:
            needed = self.bundle_.architecture.n_dlvs + 2
            raise UserError(f"A score needs linked views with {needed} or more shared samples.")
        return agreement


def load(folder: str | os.PathLike[str], encoders: Mapping[str, Encoder] | None = None) -> DLVPM:
    """Return the fitted `DLVPM` in a saved model or in a run's folder.

    No code is run from the files. If you trained with your own `encoders`, give them again by view.
    """
    bundle = Bundle.load(os.fspath(folder), encoders)
    estimator = DLVPM()
    saved = parameters.parameters_of(bundle.settings, encoders or {})
    estimator.set_params(**{name: saved[name] for name in estimator.get_params() if name in saved})
    estimator.bundle_ = bundle
    is_run = formats.has_manifest(location := storage.absolute(os.fspath(folder)), "run")
    estimator._training = location if is_run else None
    return estimator
