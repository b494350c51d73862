"""The split of a cohort with slides. It is decided once, before any network sees a tile."""

from dataclasses import asdict

import pandas as pd

from dlvpm_dist import formats
from dlvpm_dist.config.histology import FEWEST_IN_TWINS_BATCH
from dlvpm_dist.errors import UserError
from dlvpm_dist.readers import read_cohort
from dlvpm_dist.readers.identifiers import respell
from dlvpm_dist.slides.patients import Patients, list_slides, load_records, with_tiles
from dlvpm_dist.workflows.fingerprints import fingerprint
from dlvpm_dist.workflows.histology_inputs import SPLIT, tiles_folder
from dlvpm_dist.workflows.prepare import divide_cohort
from dlvpm_dist.workflows.session import Session


def training_tiles(session: Session, name: str) -> dict[int, Patients]:
    """The training patients' slides, for each magnification at which enough of them have tiles."""
    view, split = session.job.histology[name], _split(session)
    training = set(split["training_slides"][name])
    records = load_records(tiles_folder(session.run.folder, name))
    records = [record for record in records if record.sample in training]
    found: dict[int, Patients] = {m: with_tiles(records, m) for m in view.magnifications}
    fewest = FEWEST_IN_TWINS_BATCH if view.twins else 1
    if not (enough := {m: patients for m, patients in found.items() if len(patients) >= fewest}):
        remedy = f"Twins needs {fewest}. Add slides, or set views.{name}.twins to false"
        raise UserError(
            f"View '{name}' has tiles for only {max(map(len, found.values()))} training patients. "
            f"{remedy if view.twins else 'Check the split and the filters'}."
        )
    return enough


def _split(session: Session) -> dict:
    job, run = session.job, session.run
    patients = {
        name: sorted(
            {source.sample for source in list_slides(*view.source)}
            if view.features
            else with_tiles(load_records(tiles_folder(run.folder, name)))
        )
        for name, view in job.histology.items()
    }
    key = fingerprint(session.inputs, patients, job.cohort, job.seed)
    if not run.is_done(SPLIT, key):
        # Features do not exist yet, and the split needs only to know who will have them.
        stand_ins = {name: pd.DataFrame({"slides": 1.0}, ids) for name, ids in patients.items()}
        raw = read_cohort(job.views | stand_ins, job.clinical)
        division = divide_cohort(raw, job)
        training, training_slides = set(division.training), {}
        for name, ids in patients.items():
            spelt = zip(ids, respell(ids, raw.views[name].samples), strict=True)
            training_slides[name] = [own for own, common in spelt if common in training]
        with run.stage(SPLIT, key, [f"{SPLIT}.json"]):
            content = {"division": asdict(division), "training_slides": training_slides}
            formats.write_manifest(run.folder, SPLIT, content)
    return formats.read_manifest(run.folder, SPLIT)
