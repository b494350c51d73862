"""`dlvpm predict`: a view that a new cohort lacks, with each feature's held-out accuracy."""

import uuid
from collections.abc import Iterator, Mapping
from itertools import chain

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dlvpm_dist import formats, storage
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.new_cohort import NewCohort, Scoring
from dlvpm_dist.console.messages import heartbeat, say
from dlvpm_dist.errors import UserError
from dlvpm_dist.inference.bundle import Bundle
from dlvpm_dist.inference.prediction import predicted_view, with_predictor
from dlvpm_dist.pipeline.apply import score_cohort, show_scoring
from dlvpm_dist.report.table_files import write_table
from dlvpm_dist.runs.folder import Draft, RunFolder

_WORTH_TRUSTING = 0.5


def predict(
    model: str,
    cohort: NewCohort,
    out: str,
    options: Scoring,
    encoders: Mapping[str, str] | None,
    workers: int | None,
    overwrite: bool,
    device: str,
    target: str,
) -> None:
    bundle, path = Bundle.load(model, encoders), storage.absolute(out)
    for view in (*cohort.views, target):
        bundle.view_number(view)
    if target in cohort.views:
        raise UserError(f"{target} is the view to predict, so give only other views.")
    with (
        heartbeat(f"Predicting {target}"),
        RunFolder.for_writing(path) as folder,
        Compute(workers, device, path) as compute,
    ):
        is_other = any(not name.startswith(("predict.", "apply.")) for name in folder.stages)
        if is_other or formats.has_manifest(path, "model"):
            raise UserError(f"{path} holds other results. Give the prediction its own --out.")
        if (stage := f"predict.{target}") in folder.stages and not overwrite:
            raise UserError(f"{path} holds {target} already. Choose another --out, or --overwrite.")
        folder.refuse_clashes([], [view.path for view in cohort.views.values()])
        compute.check(path)
        folder.holds_back = True
        bundle = with_predictor(bundle, [target], model)
        assert bundle.predictor
        accuracy = bundle.predictor.target(target).accuracy
        raw, scored = score_cohort(bundle, cohort, options, folder, compute)

        def build(draft: Draft) -> None:
            _write(draft.location(f"{target}.parquet"), predicted_view(bundle, target, scored))
            write_table(draft.location("accuracy"), target, accuracy.reset_index())

        folder.ensure(stage, uuid.uuid4().hex, build)
        folder.publish()
    show_scoring(scored, raw.notes, None)
    column = f"r_from_{next(iter(scored))}" if len(scored) == 1 else "r"
    r, sources = accuracy[column], "that view" if len(scored) == 1 else "all the other views"
    say(
        f"In held-out samples of the model's own cohort, {target} is predicted from {sources} with "
        f"a mean r of {r.mean():.2f}; {(r > _WORTH_TRUSTING).sum():,} of {len(r):,} features are "
        f"above {_WORTH_TRUSTING}. Each one's is in {storage.join(out, 'accuracy', target)}.csv"
    )
    say(f"The predictions are in {storage.join(out, target)}.parquet")


def _write(location: str, parts: Iterator[pd.DataFrame]) -> None:
    tables = (pa.Table.from_pandas(part.reset_index(), preserve_index=False) for part in parts)
    first = next(tables)
    with storage.create_file(location) as file, pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
