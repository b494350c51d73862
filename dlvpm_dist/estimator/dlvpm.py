"""The estimator."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import nn

from dlvpm_dist import formats, storage
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.cohort import Split
from dlvpm_dist.config.loading import validated
from dlvpm_dist.config.new_cohort import Scoring
from dlvpm_dist.console.messages import heartbeat
from dlvpm_dist.console.progress import epoch_progress
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.matrix import Matrix, RawCohort
from dlvpm_dist.data.score_table import dlv_names
from dlvpm_dist.data.splits import divide
from dlvpm_dist.errors import UserError
from dlvpm_dist.estimator import inputs, parameters
from dlvpm_dist.inference.bundle import Bundle
from dlvpm_dist.inference.prediction import predicted_view, with_predictor
from dlvpm_dist.inference.scoring import ScoredView, agreement_of, score_view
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

    After `fit`: `views_`, `feature_names_` (by view), `history_` and `account_`.
    """

    n_dlvs: int = 5
    edges: Sequence[Sequence[Any]] | np.ndarray | pd.DataFrame | None = None
    _: KW_ONLY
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

    def fit(self, views: Any, y: None = None, *, confounds: Any = None) -> Self:
        """Fit on all the samples given. Each column of the table `confounds` is one."""
        if y is not None:
            raise UserError("DLVPM takes no target. Give confounds by name, as confounds=table.")
        with heartbeat("Fitting the model", self.verbose):
            self._fit(views, confounds)
        return self

    def _fit(self, views: Any, confounds: Any) -> None:
        workers = parameters.checked_workers(self.workers)
        named = inputs.named_views(views)
        table = inputs.confound_table(confounds, views, named)
        raw = read_cohort(named, table)
        terms = inputs.confound_terms(table, raw.clinical)
        settings, modules = parameters.settings_of(self.get_params(deep=False), list(named), terms)
        partition = divide(raw, settings.cohort, Split(test=0), settings.seed)
        cohort = prepare_partition(raw, partition, settings)
        columns = {view: list(matrix.features) for view, matrix in raw.views.items()}
        plan = plan_fit(settings, cohort, parameters.placed(modules, settings, cohort, columns))
        with (
            Compute(workers, settings.train.device) as compute,
            epoch_progress(self.verbose) as show,
        ):
            result = compute.fit(plan, show)
        bundle = Bundle.of(plan, result.weights, cohort, settings.without_files())
        self.bundle_ = replace(bundle, columns=columns)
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

    def fit_transform(self, views: Any, y: None = None, *, confounds: Any = None) -> Any:
        self.fit(views, y, confounds=confounds)
        return self.transform(views, confounds=confounds, check_scale=False)

    def predict(self, views: Any, target: str, **options: Any) -> pd.DataFrame:
        """Predict the view `target`, in its own units, for each sample that has any other view.

        `prediction_accuracy` says which features to trust. Options as in `transform`.
        """
        self.bundle_ = with_predictor(self._bundle, [target], self._training)
        named = {
            view: given for view, given in self._inputs(views, None)[0].items() if view != target
        }
        if not named:
            raise UserError(f"To predict {target}, give another view.")
        scored = self._scored(
            read_cohort(named, known_features=self.feature_names_), named, options
        )
        return pd.concat(predicted_view(self.bundle_, target, scored))

    def prediction_accuracy(self, target: str) -> pd.DataFrame:
        """Each feature's held-out correlation with its prediction: `r` from all the other views,
        and `r_from_VIEW` from each alone. Logged views are judged on the log scale."""
        self.bundle_ = with_predictor(self._bundle, [target], self._training)
        assert self.bundle_.predictor
        return self.bundle_.predictor.target(target).accuracy

    def score(self, views: Any, y: None = None, *, confounds: Any = None, **options: Any) -> float:
        """The redundancy-free mean correlation over edges and DLVs. Options as in `transform`."""
        return self._agreement(views, confounds, options).score

    def bits(self, views: Any, y: None = None, *, confounds: Any = None, **options: Any) -> float:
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

    def _scored(
        self, raw: RawCohort, named: Mapping[str, Any], options: Any
    ) -> dict[str, ScoredView]:
        return {
            view: self._score(
                view,
                inputs.with_trained_columns(self.bundle_, view, named[view], matrix),
                raw.clinical,
                _scoring(**options),
            )
            for view, matrix in raw.views.items()
        }

    def _agreement(self, views: Any, confounds: Any, options: Any) -> Agreement:
        named, table = self._inputs(views, confounds)
        raw = read_cohort(named, table, known_features=self.feature_names_)
        frames = {view: one.scores for view, one in self._scored(raw, named, options).items()}
        agreement = agreement_of(self.bundle_, frames, None if table is None else raw.clinical)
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
