"""A view's file or folder, opened only as far as it takes to tell its format."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from dlvpm_dist.config.inputs import MatrixInput
from dlvpm_dist.errors import UserError
from dlvpm_dist.readers.text.content import Kind, files_in, kind_of
from dlvpm_dist.readers.text.grid import Grid, open_grid
from dlvpm_dist.storage import base_name

_PAPERWORK = ("manifest", "annotations.txt", "readme", "gdc_sample_sheet", "metadata.")


@dataclass
class Source:
    view: str
    options: MatrixInput
    wanted: Sequence[str] = ()
    """The features of a trained model."""

    @property
    def location(self) -> str:
        return self.options.path

    @cached_property
    def listing(self) -> list[str]:
        return files_in(self.location)

    @property
    def is_folder(self) -> bool:
        return self.listing != [self.location]

    @cached_property
    def files(self) -> list[str]:
        """The files that hold data, without those that a download puts beside them."""
        files = [
            file
            for file in self.listing
            if not (name := base_name(file).lower()).startswith(_PAPERWORK)
            and not name.endswith((".parcel", ".log"))
            and file != self.options.sample_sheet
        ]
        return files or self.listing

    @cached_property
    def kind(self) -> Kind:
        return kind_of(self.files[0])

    @property
    def is_grid(self) -> bool:
        return self.kind in ("text", "workbook")

    @cached_property
    def grid(self) -> Grid:
        """The first file's header and first rows."""
        if not self.is_grid:
            raise UserError(f"{self.location} is not a text table. Remove its `format` key.")
        return open_grid(self.files[0], self.options.sheet)
