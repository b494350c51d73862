"""What lies among a plain table's data, but is no sample, no feature or no measurement."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

import numpy as np

from dlvpm_dist.data.blocks import Block, dense
from dlvpm_dist.data.matrix import Piece
from dlvpm_dist.errors import some
from dlvpm_dist.readers.draft import Draft
from dlvpm_dist.readers.ids.headings import looks_like_phenotype
from dlvpm_dist.readers.ids.identifiers import loose_key, note_dropped, patient_barcode

_STATISTIC = re.compile(
    r"(^|[\W_])(detection|[pq][\W_]?val(ue)?s?|padj|fdr|log2?fc|log2?foldchange)($|[\W_])"
    r"|^((row|base)?[\W_]?(mean|average|median|sd|stdev|var|variance|min|max|sum|total)s?)$",
    re.IGNORECASE,
)
_FEWEST_MATCHED = 5
_INTENSITY = re.compile(r"\b(intensity|ibaq|maxlfq)\b", re.IGNORECASE)
_CODES = (-9999, -999, -99, 999, 9999)


def set_aside_non_samples(
    draft: Draft, in_views: Collection[str], recorded: Collection[str]
) -> None:
    """Set aside what is named like a statistic, or like none of the IDs that other files share.

    `in_views` and `recorded` hold the loose keys of the other views' IDs, and of the tables'.
    """
    in_rows = draft.samples_in == "rows"
    names = draft.rows if in_rows else draft.columns
    keys = [*map(loose_key, names)]
    unrecorded = [i for i, key in enumerate(keys) if key not in recorded and key]
    strays = {i for i in unrecorded if _STATISTIC.search(names[i])}
    unmatched = {i for i in unrecorded if keys[i] not in in_views}
    # A sample that a sheet lacks is a mistake in the sheet, and is reported as one.
    if unmatched and len(names) - len(unmatched) >= _FEWEST_MATCHED and not draft.sample_sheet:
        doubtful = unmatched | strays
        usual = {_shape(name) for i, name in enumerate(names) if i not in doubtful}
        strays |= {i for i in unmatched if _shape(names[i]) not in usual}
    if len(strays) < len(names):
        (draft.unused_rows if in_rows else draft.unused_columns).update(strays)
        what = f"{'row' if in_rows else 'column'}(s) that are named like no sample"
        note_dropped(draft.notes, [names[i] for i in strays], what)


def _shape(name: str) -> tuple[int, bool]:
    """Describe an ID by its number of parts, and by whether it has a digit."""
    name = patient_barcode(name) or name
    return len(re.findall(r"[^\W_]+", name)), any(map(str.isdigit, name))


def set_aside_phenotypes(draft: Draft, wanted: Collection[str]) -> None:
    """Set aside features that are named like clinical variables, unless the view is of such."""
    assert draft.table_options
    in_rows = draft.samples_in == "rows"
    names = draft.columns if in_rows else draft.rows
    found = [i for i, name in enumerate(names) if looks_like_phenotype(name)]
    if 2 * len(found) >= len(names):
        return
    kept = draft.table_options.keep_columns
    found = [i for i in found if not any(fnmatchcase(names[i], pattern) for pattern in kept)]
    if found := [i for i in found if names[i] not in wanted]:
        (draft.unused_columns if in_rows else draft.unused_rows).update(found)
        draft.notes.append(
            f"Left out {len(found):,} feature(s) that look like phenotypes or covariates: "
            f"{some(sorted(names[i] for i in found), 20)}. `keep_columns` would keep them."
        )


def without_placeholders(draft: Draft) -> Draft:
    """With samples in rows: blank the numbers that only stand for a missing value."""
    assert draft.table_options
    codes = draft.table_options.missing
    if not (codes := _placeholders(draft) if codes is None else codes):
        return draft
    listed = some(f"{code:g}" for code in codes)
    draft.notes.append(f"Took {listed} to stand for a missing value. `missing: []` would keep it.")
    pieces = [Piece(p.samples, partial(_blanked, p.read, codes)) for p in draft.pieces]
    return replace(draft, pieces=pieces, maybe_empty=np.ones_like(draft.maybe_empty))


def _blanked(read: Callable[[], Block], codes: Sequence[float]) -> np.ndarray:
    values = dense(read())
    return np.where(np.isin(values, codes), np.float32(np.nan), values)


def _placeholders(draft: Draft) -> tuple[float, ...]:
    """Find the codes that lie far from all measurements. A large file is judged by its start."""
    blocks, used = [], np.ones(len(draft.columns), bool)
    used[list(draft.unused_columns)] = False
    for piece, start, stop in draft.with_starts()[: 1 if draft.lazy else None]:
        block, rows = dense(piece.read()), ~np.isin(range(start, stop), list(draft.unused_rows))
        blocks.append(block if used.all() and rows.all() else block[rows][:, used])
    low = min(np.fmin.reduce(block, None, initial=np.inf) for block in blocks)
    high = max(np.fmax.reduce(block, None, initial=-np.inf) for block in blocks)
    codes = [code for code in _CODES if code in (low, high)]
    if codes:
        others = (np.abs(block[~np.isin(block, codes)]) for block in blocks)
        reach = max(np.fmax.reduce(each, None, initial=0) for each in others)
        return tuple(float(code) for code in codes if 0 < reach < abs(code) / 5)
    if low != 0 or high < 10:
        return ()
    if 2 * len(_INTENSITY.findall("\n".join(draft.rows))) > len(draft.rows):
        return (0.0,)
    # Intensities, raw or logged, lie far above zero. Counts and their kin come close to it.
    floor = min(1000, max(10, high / 3))
    if any(((block > 0) & (block < floor)).any() for block in blocks):
        return ()
    is_continuous = len(np.unique(blocks[0][:, :1000])) > 10
    is_mostly_zero = sum((block == 0).sum() for block in blocks) > 0.6 * sum(b.size for b in blocks)
    return (0.0,) if is_continuous and not is_mostly_zero else ()
