"""Whole jobs from their files, beside the first release.

python benchmarks/jobs.py [breast] [patients] [cells] [methylation] [epic] [model_size] [dlvs]

MLflow is off on both sides, since the first release cannot write to today's.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from large_cohorts import cortex
from measuring import (
    FIRST_RELEASE,
    PROJECT,
    Usage,
    first_release,
    measured_dlvpm,
    reference_data,
    run_parts,
)

from dlvpm_dist.examples.simulation import Simulation

_PROBES_AT_ONCE = 5000


def show(name, ours, old):
    each = zip(Usage._fields, ours, old, strict=True)
    figures = (
        f"{unit} {now:.2f} against {then:.2f}, {then / now:.1f}x" for unit, now, then in each
    )
    print(f"{name}, beside {FIRST_RELEASE}: {'; '.join(figures)}")


def run(command, job, out, *keys, source=PROJECT):
    changes = [f"--set={key}" for key in ("mlflow=false", *keys)]
    return measured_dlvpm(command, job, "--out", out, *changes, source=source)


def run_both(name, job, folder, command="run"):
    with first_release() as old:
        ours = run(command, job, f"{folder}/now")
        show(name, ours, run(command, job, f"{folder}/then", source=old))


def breast():
    """Each release's own jobs/breast.yaml, with nine comparators, five folds and the analyses."""
    with first_release() as old:
        job = old / "jobs/breast.yaml"
        job.write_text(job.read_text().replace("../../shared/data", str(reference_data())))
        ours = run("run", PROJECT / "jobs/breast.yaml", old / "now")
        show("The breast job", ours, run("run", job, old / "then", source=old))
        for row in (old / "now/comparison/comparison.csv").read_text().splitlines():
            print(row)


def patients():
    with tempfile.TemporaryDirectory() as folder:
        job = Simulation(10_000, 3000, views=3, factors=5).write(f"{folder}/in")
        run_both("10,000 patients, three views of 3,000", job, folder)


def cells():
    with tempfile.TemporaryDirectory() as name:
        folder, cohort = Path(name), cortex()
        (folder / "test.txt").write_text("\n".join(cohort.labels.index[cohort.is_test]))
        views = dict.fromkeys(cohort.views, str(reference_data("snare_cortex", "cortex.h5mu")))
        job = {"views": views, "split": {"test_ids": "test.txt"}, "model": {"n_dlvs": 10}}
        (folder / "job.yaml").write_text(json.dumps(job))
        run_both("Cortex", folder / "job.yaml", folder)


def array_job(folder, n_patients, n_probes):
    """A job of 2,000 genes and an array's beta values, as text with a row for each probe."""
    cohort, random = Simulation(n_patients, 2000, views=1, factors=5), np.random.default_rng(0)
    cohort.write(folder)
    texts = np.array([f"\t{value / 1e4:.4f}" for value in range(10_001)], "S7")
    with open(f"{folder}/array.tsv", "wb") as file:
        file.write("\t".join(["probe", *cohort.truth.index]).encode())
        for start in range(0, n_probes, _PROBES_AT_ONCE):
            shape = _PROBES_AT_ONCE, cohort.factors
            loadings = random.standard_normal(shape) * (random.random(shape) < 0.05)
            logits = loadings @ cohort.truth.to_numpy().T + random.normal(0, 2, (len(loadings), 1))
            logits += random.standard_normal(logits.shape, np.float32)
            for probe, row in enumerate(texts[(1e4 / (1 + np.exp(-logits))).astype(int)], start):
                file.write(b"\ncg%08d%b" % (probe, row.tobytes()))
    job = {"views": {"rna": "rna.tsv", "methylation": "array.tsv"}, "clinical": "clinical.tsv"}
    Path(folder, "array.yaml").write_text(json.dumps(job | {"confounds": ["site"]}))
    return f"{folder}/array.yaml"


def methylation():
    with tempfile.TemporaryDirectory() as folder:
        run_both("900 x 485,000", array_job(f"{folder}/in", 900, 485_000), folder)


def epic():
    """The first release refuses so many features."""
    with tempfile.TemporaryDirectory() as folder:
        print(
            "900 x 940,000:", run("run", array_job(f"{folder}/in", 900, 940_000), f"{folder}/run")
        )


def model_size():
    with tempfile.TemporaryDirectory() as folder:
        run_both("300 x 200,000", array_job(f"{folder}/in", 300, 200_000), folder, "train")
        now, then = (
            sum(file.stat().st_size for file in Path(folder, run, "model").iterdir()) / 1e6
            for run in ("now", "then")
        )
    print(f"Its saved model: {now:.1f} MB against {then:.1f} MB, {then / now:.1f}x")


def dlvs():
    """Analyses of 128 DLVs in 1,000 patients. The first release always tests all of them."""
    with tempfile.TemporaryDirectory() as folder, first_release() as old:
        job = Simulation(1000, 2000, views=2).write(f"{folder}/in")
        for name, source in (("now", PROJECT), ("then", old)):
            run("train", job, f"{folder}/{name}", "model.n_dlvs=128", source=source)
        for analysis in ("loci", "attributions"):
            then = measured_dlvpm(analysis, f"{folder}/then", source=old)
            for which in ([], ["--dlvs=all"]):
                ours = measured_dlvpm(analysis, f"{folder}/now", *which)
                show(" ".join([analysis, *which]), ours, then)


if __name__ == "__main__":
    run_parts(breast, patients, cells, methylation, epic, model_size, dlvs)
