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
from dlvpm_dist.config.loading import validated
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
    """Deep latent variable path modelling.

    `views` maps names to DataFrames or AnnData, which are aligned by their index, or to arrays
    of equal length, where a row of NaN marks a view that a sample lacks. A MuData works too.

    The parameters are the job keys of the same names, and None stands for the job's default.
    `preprocess` is the key `transform`. It, `counts`, `log`, `top_variance`, `sparsity`, `encoder`,
    `encoder_options`, `dropout`, `input_noise`, `l1` and `l2` take one value or a dict by view,
    and `only_features` a dict.
    An encoder may be an `nn.Module`, which is copied, and `edges` may be a path matrix.

    After `fit`: `views_`, `feature_names_` (by view), `history_` and `account_`. With
    `n_dlvs="auto"`, `n_dlvs_found_` is the number that added something, which may be 0.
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
        """Fit on all the samples given. Each column of the table `confounds` is one.

        `y` holds outcomes to guide the DLVs and to predict. Each of its columns is one, and `time`
        with `event` is the censored time `survival`, unless the parameter `targets` says otherwise.
        """
        with heartbeat("Fitting the model", self.verbose):
            self._fit(views, y, confounds)
        return self

    def _fit(self, views: Any, y: Any, confounds: Any) -> None:
        workers, named = parameters.checked_workers(self.workers), inputs.named_views(views)
        table = inputs.confound_table(confounds, views, named)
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
                settings, self.n_dlvs_found_ = (
                    settings.with_n_dlvs(counts["n_dlvs"]),
                    counts["found"],
                )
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
        """The DLVs of any of the views, with a row for each row given: an array for an array,
        else a DataFrame. Without `confounds`, everyone gets their average effect.

        Features match by name. A view is refused if they carry under `min_coverage` (0.3) of the
        model's weight. A row's DLVs depend on that row alone, except in a transfer, which
        normalises and orthogonalises within the rows given. By default that is done, with a
        warning, for a view on another scale than in training; `transfer=False` refuses instead.
        """
        options = _scoring(transfer=transfer, check_scale=check_scale, min_coverage=min_coverage)
        named, table = self._inputs(views, confounds)
        scores = {}
        for view, given in named.items():
            rows = inputs.RowsAsGiven.read(self.bundle_, view, given)
            frame = self._score(view, rows.matrix, rows.confounds(table), options).scores
            scores[view] = rows.shaped_like_given(frame)
        return list(scores.values()) if isinstance(views, list | tuple) else scores

    def fit_transform(self, views: Any, y: Any = None, *, confounds: Any = None) -> Any:
        self.fit(views, y, confounds=confounds)
        return self.transform(views, confounds=confounds, check_scale=False)

    def factors(self, views: Any, *, confounds: Any = None, **options: Any) -> pd.DataFrame:
        """Give one row for each sample, in which its views count by how reliable they are.

        Options as in `transform`, here and below.
        """
        return factor_frame(self._bundle, self._read(views, confounds, options)[0])

    def loadings(self, views: Any, *, confounds: Any = None, **options: Any) -> pd.DataFrame:
        """Give each feature's correlation with its view's DLVs, in these samples."""
        moments = feature_moments(self._read(views, confounds, options)[0])
        return loading_table(moments, self.feature_names_)

    def variance_explained(
        self, views: Any, *, confounds: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Give each DLV's share `r2` of each view's variance, best judged on held-out samples."""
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

        They are `obsm["X_dlvpm"]`, `varm["dlvpm_loadings"]`, the variance explained in
        `uns["dlvpm"]`, and any `obsm["dlvpm_predictions"]`.
        """
        if not (hasattr(data, "mod") or (hasattr(data, "obsm") and view)):
            raise UserError("Give a MuData, or an AnnData and the name of its view.")
        parts = (
            {v: data.mod[v] for v in self.views_ if v in data.mod}
            if hasattr(data, "mod")
            else {str(view): data}
        )
        confounds = inputs.confound_table(confounds, data, parts)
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
        """Predict the outcomes of `fit`, or one `target`, from any of the views.

        A label comes with its classes' probabilities, and a censored time as a log relative hazard.
        If `target` is a view it comes in its own units, and `prediction_accuracy` says which of
        its features to trust.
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
        """Judge the predicted outcomes of held-out samples: their `accuracy` and `calibration`."""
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
        """Each feature's held-out correlation with its prediction: `r` from all the other views,
        and `r_from_VIEW` from each alone. Logged views are judged on the log scale."""
        self.bundle_ = with_predictor(self._bundle, [target], self._training)
        assert self.bundle_.predictor
        return self.bundle_.predictor.target(target).accuracy

    def score(self, views: Any, y: Any = None, *, confounds: Any = None, **options: Any) -> float:
        """The redundancy-free mean correlation over edges and DLVs. Options as in `transform`."""
        return self._agreement(views, confounds, options).score

    def bits(self, views: Any, y: Any = None, *, confounds: Any = None, **options: Any) -> float:
        """What one view's DLVs say about which sample of a linked view is its match.

        Compare models by this: a bent copy of a factor raises `score`, but earns no bits. As a
        scikit-learn scorer, it is `scoring=DLVPM.bits`. Options as in `transform`.
        """
        return self._agreement(views, confounds, options).bits

    def foscttm(self, views: Any, *, confounds: Any = None, **options: Any) -> float:
        """The share of samples closer than the true match. Options as in `transform`."""
        return self._agreement(views, confounds, options).foscttm

    def correlations(self, views: Any, *, confounds: Any = None, **options: Any) -> pd.DataFrame:
        """Pearson's r for each edge and DLV. Options as in `transform`."""
        agreement = self._agreement(views, confounds, options)
        index = pd.MultiIndex.from_tuples([edge[:2] for edge in agreement.edges], names=["a", "b"])
        return pd.DataFrame(agreement.correlations, index, self.get_feature_names_out())

    def get_feature_names_out(self, input_features: None = None) -> np.ndarray:
        return np.array(dlv_names(self._bundle.architecture.n_dlvs), object)

    def save(self, folder: str | os.PathLike[str], predicts: Sequence[str] = ()) -> None:
        """Save the model in a folder or at a URI. It replaces only an earlier model.

        It can then predict the views in `predicts`, and any that it has predicted already.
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
        return named, inputs.confound_table(confounds, views, named, names)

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
                _scoring(**options),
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
    """A fitted `DLVPM` from a saved model or a run's folder.

    No code is run from the files. If views were trained with your own encoders, give them again.
    """
    bundle = Bundle.load(os.fspath(folder), encoders)
    estimator = DLVPM()
    saved = parameters.parameters_of(bundle.settings, encoders or {})
    estimator.set_params(**{name: saved[name] for name in estimator.get_params() if name in saved})
    estimator.bundle_ = bundle
    is_run = formats.has_manifest(location := storage.absolute(os.fspath(folder)), "run")
    estimator._training = location if is_run else None
    return estimator


def _scoring(**options: Any) -> Scoring:
    return validated(Scoring, {key: value for key, value in options.items() if value is not None})
