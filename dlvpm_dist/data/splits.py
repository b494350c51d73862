"""Choosing samples, and dividing them into training and test sets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist import streams
from dlvpm_dist.config.cohort import CrossValidation, Filter, Selection, Split
from dlvpm_dist.config.job import Settings
from dlvpm_dist.data.clinical import clinical_column, numbers
from dlvpm_dist.data.families import Families, identical_pairs, pairs_of_one_patient
from dlvpm_dist.data.matrix import RawCohort
from dlvpm_dist.data.pieces import Runner, run_in_turn
from dlvpm_dist.errors import UserError, some

# Fewer validation samples than this cannot tell two models apart. More than this add nothing.
FEWEST_IN_VALIDATION, _MOST_IN_VALIDATION = 20, 4000
SPLIT_UNIT = "held_out_with"
"""A clinical column whose levels are held out whole, unless the job says how to split."""


@dataclass(frozen=True)
class Partition:
    training: list[str]
    test: list[str]
    notes: list[str] = field(default_factory=list)
    families: Families = field(default_factory=Families)


def divide(
    raw: RawCohort,
    selection: Selection,
    split: Split,
    seed: int,
    test_ids: Sequence[str] = (),
    runner: Runner = run_in_turn,
) -> Partition:
    """Choose the samples and split them. `test_ids` are those of the file that `split` names."""
    split, notes = _with_default_unit(split, raw.clinical), list[str]()
    have = [set(matrix.samples) for matrix in raw.views.values()]
    everyone = set.union(*have)
    patients = sorted(everyone)

    def keep(kept: Sequence[str], reason: str) -> list[str]:
        if not len(kept):
            raise UserError(f"No sample is left after dropping those {reason}.")
        if len(kept) < len(patients):
            notes.append(f"Dropped {len(patients) - len(kept):,} samples {reason}")
        return list(kept)

    if selection.all_views:
        patients = keep(sorted(set.intersection(*have)), "that lack a view")
    for name, condition in selection.filters.items():
        values = clinical_column(raw.clinical, name, patients)
        passes = _passes(values, condition)
        failing = some(values[~passes].fillna("no value").unique(), 4)
        patients = keep(values.index[passes], f"that fail the filter on {name} ({failing})")

    families = _families(raw, patients, split, runner, notes)
    if split.test_ids:
        test = set(test_ids)
        if not test & everyone:
            raise UserError(
                f"{split.test_ids} names no sample of the cohort: it has "
                f"{some(test_ids) or 'no IDs'}, and the cohort has {some(patients)}."
            )
        if unknown := sorted(test - everyone):
            notes.append(f"{len(unknown):,} test IDs are in no view: {some(unknown)}")
        groups = families.members(patients).values() if families.first else ()
        test.update(*(group for group in groups if not test.isdisjoint(group)))
    elif split.by and split.test_levels:
        levels = clinical_column(raw.clinical, split.by, patients)
        if unknown := sorted(set(split.test_levels) - set(levels)):
            raise UserError(
                f"split.test_levels: no sample's {split.by} is {some(unknown)}. "
                f"It has {some(levels.dropna().unique())}."
            )
        test = set(levels.index[levels.isin(split.test_levels)])
    else:
        test = set(draw_test(patients, raw.clinical, split, seed, families))

    for name, fewest in selection.min_patients.items():
        values = clinical_column(raw.clinical, name, patients)
        # Sites held out whole have no training samples, and answer for themselves.
        counted = values if name == split.by else values[~values.index.isin(test)]
        large = values.map(counted.value_counts()) >= fewest
        patients = keep(values.index[large], f"whose {name} has under {fewest} training samples")
    training = [patient for patient in patients if patient not in test]
    return Partition(training, [p for p in patients if p in test], notes, families)


def _with_default_unit(split: Split, clinical: pd.DataFrame | None) -> Split:
    if split.by or split.stratify or clinical is None or SPLIT_UNIT not in clinical:
        return split
    return split.model_copy(update={"by": SPLIT_UNIT})


def _families(
    raw: RawCohort, samples: list[str], split: Split, runner: Runner, notes: list[str]
) -> Families:
    identical, related = identical_pairs(raw, samples, runner), []
    if identical:
        named = some(f"{a} and {b}" for a, b in sorted(map(sorted, identical)))
        notes.append(
            f"Some samples have the very same values in a view: {named}. They stay on one side of "
            "each split, and count once in held-out figures"
        )
    # A user who chose the split has decided this already.
    if raw.patient_column and not (split.by or split.test_ids):
        related = pairs_of_one_patient(clinical_column(raw.clinical, raw.patient_column, samples))
    if related:
        notes.append(f"The samples of one {raw.patient_column} stay on one side of each split")
    return Families.of(identical, related)


def folds(
    patients: Sequence[str],
    clinical: pd.DataFrame | None,
    split: Split,
    plan: CrossValidation,
    seed: int,
    families: Families,
) -> Iterator[tuple[int, int, Partition]]:
    """Yield each repeat's folds, with their numbers. In a repeat, each sample is tested once."""
    split, members = _with_default_unit(split, clinical), families.members(sorted(patients))
    names = np.array(list(members), dtype=object)
    for repeat in range(plan.repeats):
        units = _shuffled_units(
            names, clinical, split, np.random.default_rng([seed, streams.FOLDS, repeat])
        )
        if len(units) < plan.folds:
            kind = f"levels of {split.by}" if split.by else "samples"
            raise UserError(f"{len(units)} {kind} cannot fill {plan.folds} folds.")
        fold_of, sizes = np.empty(len(names), int), np.zeros(plan.folds, int)
        for unit in sorted(units, key=len, reverse=True):
            fold_of[unit] = smallest = sizes.argmin()
            sizes[smallest] += len(unit)
        for fold in range(plan.folds):
            roles = names[fold_of != fold], names[fold_of == fold]
            training, test = ([s for first in role for s in members[first]] for role in roles)
            yield repeat, fold, Partition(training, test, families=families)


def _passes(values: pd.Series, condition: Filter) -> pd.Series:
    passes = values.notna()
    if condition.one_of is not None:
        as_numbers = pd.to_numeric(pd.Series(condition.one_of), errors="coerce").dropna()
        as_text = values.astype(str).str.casefold().isin([v.casefold() for v in condition.one_of])
        passes &= as_text | pd.to_numeric(values, errors="coerce").isin(as_numbers)
    if condition.min is not None:
        passes &= numbers(values) >= condition.min
    if condition.max is not None:
        passes &= numbers(values) <= condition.max
    return passes


def draw_test(
    samples: Sequence[str],
    clinical: pd.DataFrame | None,
    split: Split,
    seed: int,
    families: Families,
) -> list[str]:
    """Draw whole families, each of which goes by its first sample's clinical values."""
    members = families.members(samples)
    drawn = _draw(list(members), clinical, split, seed)
    return [sample for first in drawn for sample in members[first]]


def _draw(patients: list[str], clinical: pd.DataFrame | None, split: Split, seed: int) -> list[str]:
    units = _shuffled_units(
        patients, clinical, split, np.random.default_rng([seed, streams.TEST_SPLIT])
    )
    if not split.by:
        # Evenly spaced picks from samples lined up by level keep each level's share.
        count = round(split.test * len(units))
        picks = ((np.arange(count) + 0.5) * len(units) / max(count, 1)).astype(int)
        return [patients[units[pick][0]] for pick in picks]
    if split.test and len(units) < 2:
        raise UserError(f"split.by needs two or more levels of '{split.by}'.")
    wanted, test = split.test * len(patients), list[int]()
    for unit in units:
        if len(test) + len(unit) / 2 < wanted and len(test) + len(unit) < len(patients):
            test.extend(unit)
    if split.test and not test:
        test.extend(sorted(units, key=len)[0])
    return [patients[i] for i in test]


def draw_validation(
    raw: RawCohort, training: Sequence[str], settings: Settings, families: Families
) -> set[str]:
    """The training samples on which every choice is judged, drawn as the test samples were.

    There are none if they would be too few, or would leave an edge too few to fit.
    """
    split, needed = (
        _with_default_unit(settings.inner_split, raw.clinical),
        settings.model.n_dlvs + 2,
    )
    changes: dict[str, Any] = {"test": min(split.test, _MOST_IN_VALIDATION / max(len(training), 1))}
    if split.by and clinical_column(raw.clinical, split.by, training).nunique(dropna=False) < 2:
        changes["by"] = None
    split = split.model_copy(update=changes)
    validation = set(draw_test(training, raw.clinical, split, settings.seed + 1, families))
    inner = set(training) - validation
    have = {name: inner.intersection(raw.views[name].samples) for name in settings.views}
    leaves_enough = all(len(have[a] & have[b]) >= needed for a, b, _ in settings.paths)
    # A sweep cannot do without, so it takes whatever can give a score.
    fewest = needed if settings.needs_validation else max(FEWEST_IN_VALIDATION, 2 * needed)
    return validation if leaves_enough and len(validation) >= fewest else set()


def _shuffled_units(
    patients: Sequence[str] | np.ndarray,
    clinical: pd.DataFrame | None,
    split: Split,
    random: np.random.Generator,
) -> list[np.ndarray]:
    """Positions that stay together, in random order but lined up by stratum."""
    order = random.permutation(len(patients))
    if not (name := split.by or split.stratify):
        return list(order[:, None])
    level = pd.factorize(clinical_column(clinical, name, list(patients)), sort=True)[0] + 1
    level = random.permutation(level.max() + 1)[level]
    order = order[np.argsort(level[order], kind="stable")]
    if split.stratify:
        return list(order[:, None])
    return np.split(order, np.flatnonzero(np.diff(level[order])) + 1)
