"""Which columns of a matrix name its rows, and which only annotate them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dlvpm_dist.errors import UserError
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.text.numbers import is_missing, is_numeric, matrix_value

ID_HEADINGS = (*headings.SAMPLE, *headings.PATIENT, *headings.FEATURE, "id")


@dataclass(frozen=True)
class Labels:
    main: int
    annotations: frozenset[int] = frozenset()
    symbol: int | None = None
    """A column of symbols that goes with a main column of Ensembl IDs."""
    entrez: int | None = None
    """A column that names the genes that have no symbol."""

    def names(self, column: Callable[[int], list[str]]) -> list[str]:
        names = column(self.main)
        if self.symbol is not None:
            names = list(map(headings.gene_name, names, column(self.symbol), strict=False))
        if self.entrez is not None:
            pairs = zip(names, column(self.entrez), strict=True)
            names = [entrez.removesuffix(".0") if is_missing(n) else n for n, entrez in pairs]
        return ["" if name in ("NA", "NaN", "nan", "#N/A") else name for name in names]


def _is_words(cells: Sequence[str]) -> bool:
    return 2 * sum(matrix_value(c, ".") is None and not is_numeric(c) for c in cells) > len(cells)


def _guess_main(header: Sequence[str], top: Sequence[Sequence[str]], origin: str) -> int:
    """The first column, unless it holds measurements or row numbers and another holds names."""
    first = [row[0].strip() for row in top]
    if not top or _is_words(first):
        return 0
    is_distinct_integers = all(map(str.isdecimal, first)) and len(set(first)) == len(first)
    for index in range(1, len(header)):
        if not is_numeric(top[0][index]):
            cells = [row[index] for row in top]
            if _is_words(cells) and len(set(cells)) > 0.8 * len(cells):
                return index
    if is_distinct_integers or not header[0]:
        return 0
    raise UserError(
        f"{origin} seems to have no column of IDs: the first, '{header[0]}', has cells such "
        f"as '{first[0]}'. Samples are matched by ID, so add one, or name it with `id_column`."
    )


def _refuse_data_as_header(header: Sequence[str], origin: str) -> None:
    cells = [cell for cell in header[1:200] if not is_missing(cell)]
    could_be_ids = len(set(cells)) == len(cells) and all(map(str.isdecimal, cells))
    if header[0] and all(map(is_numeric, cells)) and not could_be_ids:
        raise UserError(
            f"{origin} seems to have no header: its first row is {', '.join(header[:3])}. "
            "Add a row of names. If that row is the header, name its `id_column`."
        )


def find_labels(
    header: Sequence[str], top: Sequence[Sequence[str]], id_column: str | None, origin: str
) -> Labels:
    folded = [headings.fold(heading) for heading in header]
    known = {
        name: folded.index(name) for name in set(folded) & {*ID_HEADINGS, *headings.ANNOTATION}
    }

    def find(meanings: Sequence[str]) -> int | None:
        return next((known[name] for name in meanings if name in known), None)

    main = find(ID_HEADINGS)
    ensembl = find(headings.ENSEMBL)
    if id_column is not None:
        main = headings.named_column(header, id_column, "id_column", origin)
    elif ensembl is not None and any(row[ensembl].startswith("ENS") for row in top):
        main = ensembl if main is not None and folded[main] in headings.SYMBOL else main
    elif main and folded[0] not in known and _is_words([row[0] for row in top]):
        main = 0  # names under an unknown heading come before, say, a column of Entrez IDs
    if main is None:
        _refuse_data_as_header(header, origin)
        main = _guess_main(header, top, origin)
    of_samples = (*headings.SAMPLE, *headings.PATIENT)
    describes_features = find(headings.FEATURE) is not None and folded[main] not in of_samples
    meanings = headings.ANNOTATION if describes_features else of_samples
    annotations = {known[name] for name in meanings if name in known}
    annotations |= {i for i, name in enumerate(folded) if name.startswith("isdefault")}
    if folded[0] in headings.UNNAMED:
        annotations.add(0)  # the row numbers that pandas and R write
    symbol = find(headings.SYMBOL)
    return Labels(
        main,
        frozenset(annotations - {main}),
        symbol=symbol if symbol != main else None,
        entrez=find(headings.ENTREZ) if symbol == main else None,
    )
