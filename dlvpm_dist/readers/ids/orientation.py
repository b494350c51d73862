"""Whether a table's samples are its rows or its columns. Never judged from its shape."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import product

from dlvpm_dist.data.feature_names import match_features
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers.draft import Axis, Draft
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.ids.identifiers import loose_key

_AXES: tuple[Axis, Axis] = ("rows", "columns")
_OTHER: dict[Axis, Axis] = {"rows": "columns", "columns": "rows"}
_SAMPLE_ID = re.compile(r"^(?:TCGA|TARGET|GTEX|ACH|C3[LN]|MB)[-._]\w|^(?:GSM|[SE]RR)\d{4}", re.M)
_FEATURE_ID = re.compile(r"^(?:ENS[A-Z]*[GT]\d{11}|cg\d{8}|hsa[-_.]|\d+_(?:\w_)?at$)", re.M)
_FAMILIAR_GENE = re.compile(
    r"^(?:TP53|ESR1|EGFR|ERBB2|KRAS|PTEN|MYC|PIK3CA|BRCA1|BRAF|AKT1|CDH1|GATA3|ACTB|GAPDH|A1BG|A2M)"
    r"(?:$|[ |_])",
    re.M | re.I,
)


def _labels(draft: Draft, axis: Axis) -> Sequence[str]:
    return draft.rows if axis == "rows" else draft.columns


def _clear_winner(scores: Mapping[Axis, float]) -> Axis | None:
    """A few chance matches, as between numeric IDs and Entrez IDs, do not make a tie."""
    return next((axis for axis in _AXES if scores[axis] > 4 * scores[_OTHER[axis]]), None)


def _by_look(draft: Draft) -> Axis | None:
    def looks(axis: Axis) -> int:
        labels = _labels(draft, axis)
        text = "\n".join(labels)
        if 2 * len(_SAMPLE_ID.findall(text)) > len(labels):
            return 1
        is_features = 2 * len(_FEATURE_ID.findall(text)) > len(labels)
        return -1 if is_features or len(_FAMILIAR_GENE.findall(text)) > 1 else 0

    rows, columns = map(looks, _AXES)
    return None if rows == columns else "rows" if rows > columns else "columns"


def settle_orientations(
    drafts: Mapping[str, Draft],
    other_ids: Iterable[Sequence[str]],
    known_features: Mapping[str, Sequence[str]],
) -> None:
    """Set each draft's `samples_in` from the strongest evidence there is, and note which.

    `other_ids` are lists that may hold sample IDs, such as the clinical table's columns.
    """
    if all(draft.samples_in for draft in drafts.values()):
        return
    anchors = [set(map(loose_key, ids)) for ids in other_ids]

    @cache
    def keys(name: str, axis: Axis) -> set[str]:
        return set(map(loose_key, _labels(drafts[name], axis))) - {""}

    @cache
    def by_model(name: str) -> Axis | None:
        if name not in known_features:
            return None
        wanted, draft = known_features[name], drafts[name]
        found = {axis: (match_features(wanted, _labels(draft, axis)) >= 0).sum() for axis in _AXES}
        return _clear_winner({axis: int(found[_OTHER[axis]]) for axis in _AXES})

    def by_known_ids(name: str) -> Axis | None:
        settled = [keys(other, d.samples_in) for other, d in drafts.items() if d.samples_in]

        def overlap(axis: Axis) -> float:
            ours = keys(name, axis)
            return max(
                (len(ours & ids) / len(ours | ids) for ids in anchors + settled if ids), default=0
            )

        return _clear_winner({axis: overlap(axis) for axis in _AXES})

    def by_heading(name: str) -> Axis | None:
        corner = headings.fold(drafts[name].corner)
        if corner in headings.FEATURE:
            return "columns"
        return "rows" if corner in headings.PATIENT else None

    def by_other_views(name: str) -> Axis | None:
        others = [other for other, d in drafts.items() if other != name and not d.samples_in]
        shared = {
            ours
            for ours, other, theirs in product(_AXES, others, _AXES)
            if not keys(name, ours).isdisjoint(keys(other, theirs))
        }
        return shared.pop() if len(shared) == 1 else None

    def by_sample_heading(name: str) -> Axis | None:
        # The last resort, because UCSC Xena writes `sample` above a column of genes.
        return "rows" if headings.fold(drafts[name].corner) in (*headings.SAMPLE, "id") else None

    rules: list[tuple[Callable[[str], Axis | None], str]] = [
        (by_model, "the other axis has the model's features"),
        (by_known_ids, "they share IDs with the other files"),
        (cache(lambda name: _by_look(drafts[name])), "the names are of a known kind"),
        (by_heading, "the ID column's heading says so"),
        (by_other_views, "they share IDs with the other files"),
        (by_sample_heading, "the ID column's heading says so"),
    ]
    while waiting := [name for name, draft in drafts.items() if not draft.samples_in]:
        for (rule, reason), name in product(rules, waiting):
            if axis := rule(name):
                drafts[name].samples_in = axis
                drafts[name].notes.append(f"Samples are in {axis}: {reason}.")
                break
        else:
            raise _ambiguous(drafts[waiting[0]], known_features.get(waiting[0]))


def _ambiguous(draft: Draft, wanted: Sequence[str] | None) -> UserError:
    why = "neither or both share IDs with the other files"
    if wanted is not None:
        why = f"neither or both have the model's features ({some(wanted)})"
    return UserError(
        f"{draft.origin}: it is unclear whether the samples are its rows ({some(draft.rows)}) or "
        f"its columns ({some(draft.columns)}): {why}. "
        "Set `samples_in: rows` or `samples_in: columns` beside its path."
    )
