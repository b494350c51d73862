"""Job keys that say where a table lies and how to read it."""

from typing import Annotated, Literal

from pydantic import Field

from dlvpm_dist.config.section import Listed, Location, Names, Section


class _Input(Section):
    samples_in: Literal["rows", "columns"] | None = None
    """Where the samples lie. By default, on the axis that shares IDs with the other files."""
    id_column: str | None = None
    """The column that names the rows. By default it is found by its name or by its IDs."""
    sheet: str | None = None
    """The sheet of an Excel workbook. Needed only when several sheets hold a table."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only when numbers such as 1,234 leave it open."""


class MatrixInput(_Input):
    """A file or folder that holds one view's numbers."""

    path: Location
    """The file or folder: a path relative to the job file, or a URI. With `*` in it, one for each
    section, whose IDs then begin with what `*` stands for."""
    format: str | None = None
    """One of table, gct, long, maf, segments, gdc_star, parquet, 10x and h5ad (for MuData and zarr
    too). By default the content decides, whatever the file's name."""
    values: str | None = None
    """Which numbers to take where the file has several kinds: a column of a STAR file, of
    segments or of a long table, a Parquet list column, or an AnnData layer (also `raw`, or a key
    of `obsm`)."""
    columns: Names = ()
    """Clinical columns to take as the view, with a feature for each level of a category. With no
    `path`, they are in the job's clinical table."""
    feature_column: Names = ()
    """For a long table: the column that names the features, or several that do so together."""
    modality: str | None = None
    """The modality of a MuData file, or the feature type of a 10x one. By default, the one that
    is named as the view is."""
    ignore_columns: tuple[str, ...] = ()
    """Columns to leave out, such as annotations. `*` stands for any text, as in `*_mut`."""
    keep_columns: Names = ()
    """Features to keep although they are named like phenotypes. `*` stands for any text."""
    missing: Annotated[tuple[float, ...], Listed] | None = None
    """Numbers that stand for a missing value in a table. Default: 0 among intensities, and codes
    such as -999 where they lie far outside the data. `[]` takes every number as it is."""
    sample_sheet: Location | None = None
    """A table that gives the patient of each sample, or GDC's sample sheet for STAR files."""
    sequenced: Location | None = None
    """For a MAF: a list of the sequenced samples, one ID a line, or a cBioPortal case list.
    Those with no call in the MAF then count as unmutated, not as missing."""
    gene_panels: Location | None = None
    """For a MAF: cBioPortal's table of each sample's panel, if it does not lie beside the MAF."""
    variant_classes: dict[str, bool] = Field(default_factory=dict)
    """For a MAF: whether a class of variant counts as a mutation, as in `{Splice_Region: true}`."""


class TableInput(_Input):
    """A table with one row for each patient, such as clinical data."""

    path: Location
    """The file: a path relative to the job file, or a URI."""
