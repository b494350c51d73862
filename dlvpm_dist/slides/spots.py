"""Spots as samples: where each lies on its image, from a table, Space Ranger or AnnData."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from dlvpm_dist import storage
from dlvpm_dist.config.histology import Source
from dlvpm_dist.config.locations import advising_download, resolve_location
from dlvpm_dist.data.score_table import read_parquet
from dlvpm_dist.errors import UserError, import_extra, some, suggestion
from dlvpm_dist.readers import read_cells
from dlvpm_dist.readers.clinical_values import regular_cells
from dlvpm_dist.readers.formats.h5ad import open_container
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.sections import in_section
from dlvpm_dist.slides.sources import SlideSource, Spot, checked_mpp

_VISIUM_SPACING_MICRONS = 100
_SPACE_RANGER_COLUMNS = ["sample", "in_tissue", "row", "column", "y", "x"]


def list_sections(source: Source) -> list[SlideSource]:
    sections: list[SlideSource] = []
    with advising_download(source.location):
        files = storage.matching(source.location)
    for name, location in files.items():
        image = source.image and (source.image.replace("*", name) if name else source.image)
        is_anndata = storage.base_name(location).endswith((".h5ad", ".zarr"))
        is_folder = storage.is_folder(location)
        read = _from_anndata if is_anndata else _from_space_ranger if is_folder else _from_table
        table = read(location, image, source.mpp)
        table["sample"] = [in_section(name, sample) for sample in table["sample"]]
        sections += _sections(table, name, location)
    names = Counter(spot.sample for section in sections for spot in section.spots)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise UserError(
            f"{source.location}: the spots {some(repeated)} are listed twice. Give each its own "
            "ID, or give one file for each section, with * for the section's name in the path."
        )
    return sections


def _sections(table: pd.DataFrame, name: str, location: str) -> Iterator[SlideSource]:
    """Make a section of each image. `table` has sample, path, x and y, and may have more."""
    if table.empty:
        raise UserError(f"{location} lists no spots.")
    defaults = {"image_key": "", "mpp": "", "patient": "", "section": ""}
    table = table.assign(**{k: v for k, v in defaults.items() if k not in table}).fillna(defaults)
    images = table.sort_values("sample").groupby(["path", "image_key"])
    stems = {path: posixpath.splitext(storage.base_name(path))[0] for path in set(table["path"])}
    is_unique = len(set(stems.values())) == len(stems)
    for number, ((path, key), rows) in enumerate(images, start=1):
        if not storage.exists(path):
            raise UserError(f"{location}: the image {path} does not exist.")
        own = rows["section"].iloc[0] or f"{stems[path]}{'' if is_unique else f' {number}'}"
        yield SlideSource(
            name if name and len(images) == 1 else in_section(name, own),
            path,
            checked_mpp(str(rows["mpp"].iloc[0]), location),
            spots=tuple(map(Spot._make, rows[[*Spot._fields]].itertuples(index=False))),
            image_key=key,
        )


def _from_table(location: str, image: str | None, mpp: float | None) -> pd.DataFrame:
    table = read_cells(location).rename(columns=lambda name: str(name).strip().lower())
    numeric = list(table.columns.intersection(["x", "y", "pixel_x", "pixel_y", "mpp"]))
    table[numeric] = regular_cells(table[numeric], None, location, [])
    if {"pixel_x", "pixel_y"} <= set(table):
        # Spatial Transcriptomics arrays name a spot by its column and row.
        if "sample" not in table and {"x", "y"} <= set(table):
            table["sample"] = table["x"] + "x" + table["y"]
        table = table.assign(x=table["pixel_x"], y=table["pixel_y"])
    given = {"path": image, "mpp": mpp}
    table = table.assign(**{k: v for k, v in given.items() if v and k not in table})
    for column in ("sample", "path", "x", "y"):
        if column not in table:
            remedy = "Or give the view an `image`." if column == "path" else ""
            hint = remedy or suggestion(column, table.columns)
            raise UserError(f"{location} needs a column named '{column}'. {hint}")
        if is_number := column in ("x", "y"):
            table[column] = pd.to_numeric(table[column], errors="coerce")
        if (blank := table[column].isna()).any():
            fault = "is not a number" if is_number else "is blank"
            raise UserError(f"{location}, row {blank.argmax() + 2}: {column} {fault}.")
    paths = {path: resolve_location(path, storage.parent(location)) for path in set(table["path"])}
    return table.assign(path=table["path"].map(paths))


def _from_space_ranger(folder: str, image: str | None, mpp: float | None) -> pd.DataFrame:
    places = (storage.join(folder, *within) for within in (["outs", "spatial"], ["spatial"], []))
    spatial = next(place for place in places if storage.is_folder(place))
    names = sorted(n for n in storage.list_folder(spatial) if n.startswith("tissue_positions"))
    if not names:
        raise UserError(f"{folder} is no Space Ranger folder: it has no spatial/tissue_positions.")
    if names[0].endswith(".parquet"):
        table = read_parquet(storage.join(spatial, names[0]))
    else:  # Releases before 2.0 write no header.
        with storage.open_file(storage.join(spatial, names[0])) as file:
            table = pd.read_csv(file, header=None if "_list" in names[0] else 0)
    table = table.set_axis(_SPACE_RANGER_COLUMNS, axis=1).query("in_tissue == 1")
    factors = storage.read_json(storage.join(spatial, "scalefactors_json.json"))
    small = {"path": storage.join(spatial, "tissue_hires_image.png")}
    return _on_image(table.assign(section=storage.base_name(folder)), factors, small, image, mpp)


def _from_anndata(location: str, image: str | None, mpp: float | None) -> pd.DataFrame:
    read = import_extra("anndata", "anndata").io.read_elem
    with open_container(location) as file:
        if "obsm/spatial" not in file:
            raise UserError(f"{location} has no obsm['spatial'], which gives the spots' centres.")
        obs, centres = read(file["obs"]), np.asarray(read(file["obsm/spatial"]), float)
        stored = dict(file["uns/spatial"].items()) if "uns/spatial" in file else {}
        libraries = {
            name: read(group["scalefactors"])
            for name, group in stored.items()
            if hasattr(group, "keys") and "images/hires" in group
        }
    table = pd.DataFrame({"sample": obs.index, "x": centres[:, 0], "y": centres[:, 1]})
    if (patient := headings.find_column(list(obs), headings.PATIENT)) is not None:
        table["patient"] = obs.iloc[:, patient].astype(str).to_numpy()
    if not libraries and image:
        return table.assign(path=image, mpp=mpp or "")
    owners = [obs[name].astype(str) for name in obs] + [pd.Series([*libraries][:1] * len(obs))]
    owners = owners[: len(owners) - (len(libraries) != 1)]
    library_of = next((column for column in owners if column.isin(libraries).all()), None)
    if library_of is None:
        raise UserError(
            f"{location} needs images in uns['spatial'] and, if there are several, a column of "
            "obs that names each spot's. Or give the view an `image`."
        )
    parts = []
    for name, rows in table.groupby(library_of.to_numpy()):
        small = {"path": location, "image_key": f"uns/spatial/{name}/images/hires"}
        own = image and image.replace("*", name)
        parts.append(_on_image(rows.assign(section=name), libraries[name], small, own, mpp))
    return pd.concat(parts)


def _on_image(
    spots: pd.DataFrame,
    factors: dict[str, Any],
    small: dict[str, str],
    image: str | None,
    mpp: float | None,
) -> pd.DataFrame:
    """Place Visium's spots on the full image if there is one, and else on its small copy."""
    centres = spots[["x", "y"]].to_numpy(float)
    if not (mpp := mpp or factors.get("microns_per_pixel")):
        mpp = _VISIUM_SPACING_MICRONS / np.median(KDTree(centres).query(centres, 2)[0][:, 1])
    scale = 1 if image else factors["tissue_hires_scalef"]
    where = {"path": image} if image else small
    return spots.assign(x=scale * spots["x"], y=scale * spots["y"], mpp=mpp / scale, **where)
