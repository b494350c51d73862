"""From aligned raw views to a prepared cohort, learning only from training patients."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dlvpm_dist.config.cohort import Preprocessing
from dlvpm_dist.config.job import Settings
from dlvpm_dist.data.cohort import Cohort, Layout, Shards, shard_bounds
from dlvpm_dist.data.confound_coding import ConfoundCoding
from dlvpm_dist.data.matrix import RawCohort
from dlvpm_dist.data.pieces import PlacedView, Runner, run_in_turn
from dlvpm_dist.data.preprocessing import Preprocessor, choose_features, fit_preprocessor
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.shuffle import write_shuffled
from dlvpm_dist.data.splits import Division
from dlvpm_dist.errors import UserError, naming_view

MOST_BYTES_HELD = 2 * 2**30
MOST_FEATURES = 500_000
MOST_PATIENTS = 20_000_000
_MOST_IN_SAMPLE = 4000
_VALIDATION_SHARE = 0.2
_MOST_IN_VALIDATION = 4000

FeatureSelector = Callable[[Rows], Mapping[str, np.ndarray]]
"""From the training sample to the sorted columns that some views keep."""


@dataclass
class _Fitted:
    view: PlacedView
    columns: np.ndarray
    preprocessor: Preprocessor
    notes: list[str]


def prepare_cohort(
    raw: RawCohort,
    division: Division,
    settings: Settings,
    select_features: FeatureSelector,
    folder: str | None = None,
    runner: Runner = run_in_turn,
) -> Cohort:
    """A cohort too large to hold is written as shards in `folder`, if there is one."""
    n_training = len(division.training)
    shuffled = np.random.default_rng([settings.seed, 2]).permutation(n_training)
    patients = [division.training[i] for i in shuffled] + division.test
    if len(patients) > MOST_PATIENTS:
        raise UserError(f"{len(patients):,} patients exceed the limit of {MOST_PATIENTS:,}.")
    index = pd.Index(patients)
    views = {name: PlacedView(raw.views[name], index, runner) for name in settings.views}
    present = np.column_stack([view.present for view in views.values()])
    shared = _shared_patients(present[:n_training], settings)

    coding = ConfoundCoding.fit(settings.confounds, raw.clinical, patients[:n_training])
    confounds = coding.encode(raw.clinical, patients)
    places = _sample_places(n_training, list(shared.values()))
    sample = Rows(places, [], present[places], confounds[places])
    fitted = {}
    for name, view in views.items():
        with naming_view(name):
            fitted[name] = _fit_view(view, settings.views[name], n_training, sample)
    for name, kept in select_features(sample).items():
        one, i = fitted[name], list(fitted).index(name)
        one.notes.append(f"Kept the {len(kept):,} features that best follow the linked views")
        one.columns, one.preprocessor = one.columns[kept], one.preprocessor.narrowed(kept)
        sample.views[i] = sample.views[i].take(kept, axis=1)

    layout = _layout(present, n_training, sample, settings.cohort.streaming, folder)
    if layout.streaming:
        shards = Shards(layout, folder=str(folder))
        sources = [(one.view, one.columns, one.preprocessor) for one in fitted.values()]
        write_shuffled(shards, sources, confounds, runner)
    else:
        rows = Rows(np.arange(len(patients)), [], present, confounds)
        for i, (name, one) in enumerate(fitted.items()):
            with naming_view(name):
                rows.views.append(_held_view(one, sample, i))
        shards = Shards(layout, held=rows)
        if len(sample) == n_training:
            sample = rows[:n_training]

    account = {name: raw.notes.get(name, []) + one.notes for name, one in fitted.items()}
    account = {f"View {name}": notes for name, notes in account.items()}
    account["Clinical table"] = raw.notes.get("clinical", [])
    account["Patients"] = division.notes + _describe_patients(layout, present, shared)
    account["Confounds"] = coding.describe(raw.clinical, patients)
    clinical = None if raw.clinical is None else raw.clinical.reindex(patients)
    preprocessors = {name: one.preprocessor for name, one in fitted.items()}
    account = {heading: notes for heading, notes in account.items() if notes}
    return Cohort(patients, preprocessors, coding, shards, sample, clinical, account)


def _shared_patients(present: np.ndarray, settings: Settings) -> dict[str, np.ndarray]:
    """For each edge, the places of the training patients who have both its views."""
    names, needed = list(settings.views), settings.model.n_dlvs + 2
    shared = {}
    for a, b, _ in settings.paths:
        both = np.flatnonzero(present[:, names.index(a)] & present[:, names.index(b)])
        if len(both) < needed:
            raise UserError(
                f"Only {len(both)} training patients have both {a} and {b}, and "
                f"{settings.model.n_dlvs} DLVs need {needed}. Lower n_dlvs, or remove that edge."
            )
        shared[f"{a} and {b}"] = both
    return shared


def _sample_places(n_training: int, shared: list[np.ndarray]) -> np.ndarray:
    """The first training patients of each edge, so that a rare view is sampled too."""
    if n_training <= _MOST_IN_SAMPLE:
        return np.arange(n_training)
    turn = np.full(n_training, n_training)
    for places in shared:
        turn[places] = np.minimum(turn[places], np.arange(len(places)))
    return np.sort(np.argsort(turn, kind="stable")[:_MOST_IN_SAMPLE])


def _fit_view(view: PlacedView, options: Preprocessing, n_training: int, sample: Rows) -> _Fitted:
    """Also appends the view to `sample`."""
    summary = view.summary(n_training, options.log)
    columns = choose_features(view.features, summary, options.top_variance)
    if not len(columns):
        raise UserError("no feature varies between the training patients.")
    if len(columns) > MOST_FEATURES:
        raise UserError(
            f"{len(columns):,} features exceed the limit of {MOST_FEATURES:,}. Set top_variance."
        )
    has_view = view.present[sample.index]
    values = view.raw_rows(sample.index[has_view], columns)
    names = [view.features[i] for i in columns]
    preprocessor = fit_preprocessor(names, summary[columns], values, options)
    sample.views.append(np.zeros((len(sample), len(columns)), np.float32))
    sample.views[-1][has_view] = preprocessor(values)

    notes = []
    varying = int((summary.high > summary.low).sum())
    if constant := len(view.features) - varying:
        notes.append(f"Dropped {constant:,} features that do not vary in training patients")
    if len(columns) < varying:
        notes.append(f"Kept the {len(columns):,} most variable of {varying:,} features")
    n_cells = int(view.present[:n_training].sum()) * len(columns)
    if gaps := n_cells - int(summary.count[columns].sum()):
        notes.append(f"Set {gaps:,} missing training cells ({gaps / n_cells:.2%}) to the mean")
    steps = ("log2(x + 1), then " if options.log else "") + options.transform
    notes.append(f"{view.present.sum():,} patients x {len(columns):,} features; transform: {steps}")
    return _Fitted(view, columns, preprocessor, notes)


def _held_view(one: _Fitted, sample: Rows, i: int) -> np.ndarray:
    values = np.zeros((len(one.view.present), len(one.columns)), np.float32)
    values[sample.index] = sample.views[i]
    one.view.preprocess_into(values, one.columns, one.preprocessor, skip=sample.index)
    return values


def _layout(
    present: np.ndarray, n_training: int, sample: Rows, streaming: bool | None, folder: str | None
) -> Layout:
    widths = tuple(view.shape[1] for view in sample.views)
    if streaming is None:
        streaming = 4 * len(present) * sum(widths) > MOST_BYTES_HELD
    n_inner = n_training - min(round(_VALIDATION_SHARE * n_training), _MOST_IN_VALIDATION)
    return Layout(
        n_inner,
        n_training,
        len(present),
        widths,
        sample.confounds.shape[1],
        complete=bool(present.all()),
        streaming=streaming and folder is not None,
        bounds=shard_bounds([n_inner, n_training, len(present)], sum(widths)),
    )


def _describe_patients(
    layout: Layout, present: np.ndarray, shared: Mapping[str, np.ndarray]
) -> list[str]:
    n_test = layout.n_patients - layout.n_training
    notes = [f"{layout.n_patients:,} patients: {layout.n_training:,} training, {n_test:,} test"]
    notes.append(f"{present.all(1).sum():,} have every view")
    if not layout.complete:
        notes += [f"{len(both):,} training patients have {edge}" for edge, both in shared.items()]
    notes.append("Streamed from shards" if layout.streaming else "Held in memory")
    return notes
