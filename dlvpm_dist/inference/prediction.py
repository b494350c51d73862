"""A missing view of a new cohort, in its own units."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import pandas as pd

from dlvpm_dist import formats
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.stored_cohort import load_cohort
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.inference.bundle import Bundle
from dlvpm_dist.inference.predictor import Predictor
from dlvpm_dist.inference.scoring import ScoredView
from dlvpm_dist.runs.folder import RunFolder

_CELLS_AT_ONCE, _ROWS_AT_ONCE = 2**24, 8192


def with_predictor(bundle: Bundle, targets: list[str], training: Cohort | str | None) -> Bundle:
    """Give a model that predicts these views. If it cannot yet, that is fitted now, on the cohort
    that `training` is, or that the run at that location holds."""
    for view in targets:
        bundle.view_number(view)
    known = list(bundle.predictor.targets) if bundle.predictor else []
    if set(targets) <= set(known):
        return bundle
    if (training := training_cohort(training)) is None:
        raise UserError(
            f"This model was saved without a predictor of {some(targets)}. Give the folder of its "
            f"run, or save it after fitting with `model.save(folder, predicts={targets})`."
        )
    fitted = Predictor.fit(training, [view for view in targets if view not in known])
    earlier = bundle.predictor.targets if bundle.predictor else {}
    return replace(bundle, predictor=replace(fitted, targets=earlier | fitted.targets))


def training_cohort(training: Cohort | str | None) -> Cohort | None:
    if not isinstance(training, str):
        return training
    is_run = formats.has_manifest(training, "run")
    return load_cohort(RunFolder(training).location("cohort")) if is_run else None


def predicted_view(
    bundle: Bundle, target: str, scored: Mapping[str, ScoredView]
) -> Iterator[pd.DataFrame]:
    """Yield the view, some samples at a time, for everyone who has another view."""
    assert bundle.predictor
    predict, fitted = bundle.predictor.target(target), bundle.preprocessors[target]
    sources = {view: one.components for view, one in scored.items() if view in predict.regressions}
    if not sources:
        raise UserError(f"To predict {target}, give one of {some(predict.regressions)}.")
    aligned = pd.concat(sources, axis=1)
    step = max(1, min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // len(fitted.features)))
    for start in range(0, len(aligned), step):
        rows = aligned.iloc[start : start + step]
        components = predict({view: rows[view].to_numpy() for view in sources})
        values = fitted.in_own_units(bundle.predictor.components[target].features(components))
        yield pd.DataFrame(values, rows.index.rename("sample"), fitted.features)
