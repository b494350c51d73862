"""From aligned raw views to a prepared cohort.

The training samples are split once, into inner samples and validation samples. Whatever is
learnt from the views here is learnt from the inner samples, so validation is as clean as the test.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from dlvpm_dist import streams
from dlvpm_dist.config.job import HistologyView, Settings
from dlvpm_dist.data.cohort import Cohort, Layout, Shards, shard_bounds
from dlvpm_dist.data.confound_coding import ConfoundCoding, blank_confounds
from dlvpm_dist.data.copied_features import clinical_copies, refuse_copied_views, some_rows
from dlvpm_dist.data.depth_confounds import remove_shared_depths
from dlvpm_dist.data.matrix import RawCohort
from dlvpm_dist.data.outcomes import GuideColumns, describe_targets, guide_columns
from dlvpm_dist.data.pieces import Runner, run_in_turn
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.shuffle import write_shuffled
from dlvpm_dist.data.splits import Partition, draw_validation
from dlvpm_dist.data.view_fitting import FittedView, fit_view
from dlvpm_dist.errors import UserError, naming_view, some

MOST_BYTES_HELD = 2 * 2**30
# Sparse rows are copied, not sliced in place, so they take several times their size.
SPARSE_OVERHEAD = 4
MOST_PATIENTS = 20_000_000
_MOST_IN_SAMPLE = 4000

FeatureSelector = Callable[[Rows, GuideColumns | None], Mapping[str, np.ndarray]]
"""From a sample of the inner rows to the sorted columns that some views keep."""


def prepare_cohort(
    raw: RawCohort,
    partition: Partition,
    settings: Settings,
    select_features: FeatureSelector,
    folder: str | None = None,
    runner: Runner = run_in_turn,
) -> Cohort:
    """Split, preprocess and lay out a cohort. One too large to hold is written in `folder`."""
    roles, notes = _roles(raw, partition, settings)
    samples = [sample for role in roles for sample in role]
    n_inner, n_training, n_judged, n_samples = np.cumsum([len(role) for role in roles]).tolist()
    index = pd.Index(samples)
    present = np.column_stack([index.isin(raw.views[name].samples) for name in settings.views])
    shared = _shared_samples(present[:n_training], settings)

    coding = ConfoundCoding.fit(settings.confounds, raw.clinical, samples[:n_training])
    confounds = coding.encode(raw.clinical, samples)
    guides = guide_columns(settings.targets, raw.clinical, samples[:n_inner], n_inner)
    sampled = _sample_indices(n_training, list(shared.values()))
    fitted: dict[str, FittedView] = {}
    raw = _without_clinical_copies(raw, settings, index[:n_inner])
    for name, options in settings.views.items():
        with naming_view(name):
            as_paper = settings.preset == "paper" and not isinstance(options, HistologyView)
            fitted[name] = fit_view(
                name,
                raw.views[name],
                options,
                index,
                n_inner,
                sampled,
                runner,
                as_paper,
                not folder,
            )

    def sample() -> Rows:
        views = [one.sample(sampled) for one in fitted.values()]
        return Rows(sampled, views, present[sampled], confounds[sampled])

    refuse_copied_views(sample().before(n_inner), list(fitted), settings.paths)
    depths = remove_shared_depths(
        fitted, raw.views, settings.paths, index, sample().before(n_inner), runner
    )
    confounds = np.hstack([confounds, *depths])
    for name, kept in select_features(sample().before(n_inner), guides).items():
        fitted[name].keep(kept)

    row_bytes = sum(one.row_bytes for one in fitted.values())
    streaming = settings.cohort.streaming
    if streaming is None:
        held = sum(
            v.row_bytes * (SPARSE_OVERHEAD if v.recipe.sparse else 1) for v in fitted.values()
        )
        streaming = n_samples * held > MOST_BYTES_HELD
    layout = Layout(
        n_inner,
        n_training,
        n_judged,
        n_samples,
        widths=tuple(len(one.recipe.columns) for one in fitted.values()),
        sparse=tuple(one.recipe.sparse for one in fitted.values()),
        n_confounds=confounds.shape[1],
        complete=bool(present.all()),
        streaming=streaming and folder is not None,
        bounds=shard_bounds([n_inner, n_training, n_judged, n_samples], row_bytes),
    )
    preprocessors = {name: one.recipe.preprocessor for name, one in fitted.items()}
    shards, in_sample = Shards.of(layout, preprocessors, folder or ""), sample()
    if layout.streaming:
        write_shuffled(shards, [(v.view, v.recipe) for v in fitted.values()], confounds, runner)
    else:
        rows = Rows(np.arange(n_samples), [], present, confounds)
        for name, one in fitted.items():
            with naming_view(name):
                rows.views.append(one.everyone(n_samples))
        shards = Shards.of(layout, preprocessors, held=rows)
        in_sample = rows[:n_training] if len(sampled) == n_training else in_sample

    account = {f"View {name}": raw.notes.get(name, []) + v.notes for name, v in fitted.items()}
    account["Clinical table"] = raw.notes.get("clinical", [])
    account["Samples"] = partition.notes + notes + _describe_samples(layout, present, shared)
    account["Confounds"] = coding.describe(raw.clinical, samples[:n_judged])
    account["Targets"] = describe_targets(settings.targets, raw.clinical, samples[:n_training])
    account = {heading: lines for heading, lines in account.items() if lines}
    clinical = None if raw.clinical is None else raw.clinical.reindex(samples)
    families = partition.families
    return Cohort(samples, preprocessors, coding, shards, in_sample, clinical, account, families)


def _without_clinical_copies(raw: RawCohort, settings: Settings, inner: pd.Index) -> RawCohort:
    """Leave out of each view the features that are the job's outcomes, labels or confounds."""
    if raw.clinical is None or (used := raw.clinical.filter(settings.clinical_columns)).empty:
        return raw
    views, notes = dict(raw.views), dict(raw.notes)
    for name, matrix in raw.views.items():
        if copies := clinical_copies(some_rows(matrix, inner), used):
            named = (f if f == column else f"{f} ({column})" for f, column in copies.items())
            note = (
                f"Left out the job's own clinical columns, which are no features: {some(named, 9)}"
            )
            views[name], notes[name] = matrix.without(copies), [*notes.get(name, []), note]
    return replace(raw, views=views, notes=notes)


def _roles(
    raw: RawCohort, partition: Partition, settings: Settings
) -> tuple[list[list[str]], list[str]]:
    """The inner, validation, test and unadjusted samples, and notes on them."""
    everyone = partition.training + partition.test
    if len(everyone) > MOST_PATIENTS:
        raise UserError(f"{len(everyone):,} samples exceed the limit of {MOST_PATIENTS:,}.")
    columns = [confound.column for confound in settings.confounds]
    blank = blank_confounds(raw.clinical, columns, everyone)
    unadjusted, notes = set(blank.index[blank.any(axis=1)]), []
    training, test = (
        [sample for sample in role if sample not in unadjusted]
        for role in (partition.training, partition.test)
    )
    if unadjusted:
        lacking = f"{len(unadjusted):,} samples have no value of {some(blank.columns[blank.any()])}"
        if len(training) < settings.model.n_dlvs + 2:
            raise UserError(
                f"{lacking}, which leaves {len(training)} to train on. Fill in the confound, or "
                "remove it from the job."
            )
        notes.append(
            f"{lacking}, so its effect cannot be removed from them. They are scored as "
            f"`unadjusted`, and neither train nor test the model: {some(sorted(unadjusted))}"
        )
    validation = draw_validation(raw, training, settings, partition.families)
    order = np.random.default_rng([settings.seed, streams.SAMPLE_ORDER]).permutation(len(training))
    shuffled = [training[i] for i in order]
    inner = [sample for sample in shuffled if sample not in validation]
    return [inner, [s for s in shuffled if s in validation], test, sorted(unadjusted)], notes


def _shared_samples(present: np.ndarray, settings: Settings) -> dict[str, np.ndarray]:
    """For each edge, the indices of the training samples that have both its views."""
    names, needed = list(settings.views), settings.model.n_dlvs + 2
    shared = {}
    for a, b, _ in settings.paths:
        both = np.flatnonzero(present[:, names.index(a)] & present[:, names.index(b)])
        if len(both) < needed:
            raise UserError(
                f"Only {len(both)} training samples have both {a} and {b}, and "
                f"{settings.model.n_dlvs} DLVs need {needed}. Lower n_dlvs, or remove that edge."
            )
        shared[f"{a} and {b}"] = both
    return shared


def _sample_indices(n_training: int, shared: list[np.ndarray]) -> np.ndarray:
    """The first training samples of each edge, so that a rare view is sampled too."""
    if n_training <= _MOST_IN_SAMPLE:
        return np.arange(n_training)
    turn = np.full(n_training, n_training)
    for indices in shared:
        turn[indices] = np.minimum(turn[indices], np.arange(len(indices)))
    return np.sort(np.argsort(turn, kind="stable")[:_MOST_IN_SAMPLE])


def _describe_samples(
    layout: Layout, present: np.ndarray, shared: Mapping[str, np.ndarray]
) -> list[str]:
    notes = [
        f"{layout.n_patients:,} samples: {layout.n_training:,} training, {len(layout.test):,} test",
        f"{len(layout.validation):,} of the training samples are for validation"
        if layout.validation
        else "The training samples are too few to spare any for validation",
        f"{present.all(1).sum():,} have every view",
    ]
    if not layout.complete:
        notes += [f"{len(both):,} training samples have {edge}" for edge, both in shared.items()]
    notes.append("Streamed from shards" if layout.streaming else "Held in memory")
    return notes
