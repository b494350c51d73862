"""Tables inside R's .rds and .RData files, read without R.

`rdata` converts a whole file or nothing, and Bioconductor's containers hold code that it cannot
convert. So only the slots that are asked for are converted here.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist.errors import UserError, import_extra

# The slots that lead to an experiment's matrix, in old and new SummarizedExperiments.
_TOWARDS_MATRIX = ("assays", ".xData", ".->data", "data", "listData", "assayData", "exprs")


@dataclass(frozen=True)
class RObject:
    """An R value, whose slots, attributes and named elements are found by `value[name]`."""

    node: Any

    @classmethod
    def parse(cls, content: bytes, extension: str) -> RObject:
        """Read a file: the value in an `.rds`, or the named values in an `.rda`."""
        parser = import_extra("rdata", "download").parser
        try:
            with warnings.catch_warnings(action="ignore"):
                return cls(parser.parse_data(content, extension=extension).object)
        except (ValueError, NotImplementedError, EOFError) as error:
            raise UserError(f"The download is not an R data file: {error}") from None

    def __getitem__(self, name: str) -> RObject:
        if name not in (parts := self._parts()):
            raise UserError(f"The downloaded R object has no part '{name}'.")
        return parts[name]

    def elements(self) -> dict[str, RObject]:
        """Give the elements of a named list."""
        return dict(zip(self["names"].vector(), map(_resolved, self.node.value), strict=True))

    def vector(self) -> pd.Series:
        """Give a vector's values, or a factor's labels. NA becomes a missing value."""
        values = self.node.value
        if self.node.info.type.name == "STR":
            texts = [None if one.value is None else one.value.decode() for one in values]
            return pd.Series(texts, dtype=object)
        numbers = pd.Series(np.ma.filled(np.ma.asarray(values).astype(float), np.nan))
        if levels := self._attributes().get("levels"):
            return (numbers - 1).map(levels.vector())
        return numbers if self.node.info.type.name == "REAL" else numbers.astype("Int64")

    def table(self) -> pd.DataFrame:
        """Give a data.frame, a data.table or an S4Vectors DataFrame, with any row names."""
        attributes = self._attributes()
        columns = attributes.get("listData", self).elements()
        table = pd.DataFrame({name: column.vector() for name, column in columns.items()})
        rows = attributes.get("rownames") or attributes.get("row.names")
        is_named = rows and rows.node.info.type.name == "STR"
        return table.set_axis(rows.vector()) if rows and is_named else table

    def matrix(self) -> pd.DataFrame:
        """Give a matrix, or the first assay of a SummarizedExperiment, with its names."""
        if (matrix := next(self._matrices(), None)) is None:
            raise UserError("The downloaded R object holds no matrix.")
        if "NAMES" in self._attributes():
            rows, columns = self["NAMES"], self["colData"]["rownames"]
        else:
            rows, columns = map(_resolved, matrix["dimnames"].node.value)
        values = (
            matrix.vector().astype(float).to_numpy().reshape(list(matrix["dim"].vector())[::-1])
        )
        return pd.DataFrame(values.T, rows.vector(), columns.vector())

    def _matrices(self) -> Iterator[RObject]:
        if "dim" in (parts := self._parts()):
            yield self
        elif self.node.info.type.name == "VEC":
            yield from _resolved(self.node.value[0])._matrices()
        for name in _TOWARDS_MATRIX:
            if name in parts:
                yield from parts[name]._matrices()

    def _attributes(self) -> dict[str, RObject]:
        return dict(_pairs(self.node.attributes))

    def _parts(self) -> dict[str, RObject]:
        lists = [self.node, self.node.attributes]
        if self.node.info.type.name == "ENV":
            lists += [self.node.value.frame, *(self.node.value.hash_table.value or ())]
        return {name: part for one in lists for name, part in _pairs(one)}


def _resolved(node: Any) -> RObject:
    return RObject(node.referenced_object or node)


def _pairs(node: Any) -> Iterator[tuple[str, RObject]]:
    """Walk a pairlist, which is how R stores attributes, slots and variables."""
    while node is not None and node.info.type.name == "LIST":
        first, rest = node.value
        yield _resolved(node.tag).node.value.value.decode(), _resolved(first)
        node = rest
