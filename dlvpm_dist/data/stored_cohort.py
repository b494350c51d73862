"""A prepared cohort as a folder."""

from dataclasses import asdict, replace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dlvpm_dist import formats, storage
from dlvpm_dist.data.cohort import Cohort, Layout, Shards
from dlvpm_dist.data.families import Families
from dlvpm_dist.data.shards import read_shard, write_shard
from dlvpm_dist.data.stored_preprocessing import load_preprocessing, save_preprocessing
from dlvpm_dist.threads import on_threads


def save_cohort(cohort: Cohort, folder: str) -> Cohort:
    """Write a cohort, and return it with that folder. A streamed one's shards are there already."""
    shards, layout = replace(cohort.shards, folder=folder), cohort.layout
    if shards.held is not None:
        numbers = layout.shards_within(layout.everyone)
        on_threads(lambda n: write_shard(shards.location(n), next(shards.read([n]))), numbers)
    if len(cohort.sample) < layout.n_training:
        write_shard(storage.join(folder, "sample.parquet"), cohort.sample)
    save_preprocessing(folder, cohort.preprocessors, cohort.confounds)
    clinical = pd.DataFrame(index=cohort.patients) if cohort.clinical is None else cohort.clinical
    columns = [
        pa.array(cohort.patients),
        *(pa.array(c, from_pandas=True) for _, c in clinical.items()),
    ]
    with storage.create_file(storage.join(folder, "patients.parquet")) as file:
        pq.write_table(pa.table(columns, names=["", *map(str, clinical.columns)]), file)
    content = {"account": cohort.account, "families": cohort.families.model_dump()}
    formats.write_manifest(folder, "cohort", {"layout": asdict(layout)} | content)
    return replace(cohort, shards=shards)


def load_cohort(folder: str) -> Cohort:
    manifest = formats.read_manifest(folder, "cohort")
    fields = {k: tuple(v) if isinstance(v, list) else v for k, v in manifest["layout"].items()}
    layout = Layout(**fields)  # type: ignore[arg-type]
    preprocessors, confounds = load_preprocessing(folder)
    shards = Shards.of(layout, preprocessors, folder)
    if not layout.streaming:
        shards = replace(shards, held=shards.load(layout.everyone))
    sample_location = storage.join(folder, "sample.parquet")
    if storage.exists(sample_location):
        sample = read_shard(sample_location).writable()
    else:
        sample = shards.load(layout.training)
    with storage.open_file(storage.join(folder, "patients.parquet")) as file:
        table = pq.ParquetFile(file).read()
    patients = table.column(0).to_pylist()
    clinical = None
    if table.num_columns > 1:
        clinical = table.remove_column(0).to_pandas().set_axis(patients)
        clinical = clinical.where(clinical.notna())
    account, families = manifest["account"], Families(**manifest["families"])
    return Cohort(patients, preprocessors, confounds, shards, sample, clinical, account, families)
