"""Each command from start to exit, and each call from Python, at a usual size and ten times it.

python benchmarks/commands.py [usual] [patients] [features] [views]
"""

import tempfile
from pathlib import Path

import numpy as np
from measuring import dlvpm, run_parts, timed

from dlvpm_dist import DLVPM, analyze, load
from dlvpm_dist.examples.simulation import Simulation


def write_gene_sets(path, features):
    random = np.random.default_rng(0)
    genes = [f"rna{j:0{len(str(features))}d}" for j in range(features)]
    sets = ([f"set{k}", "", *random.choice(genes, 100, replace=False)] for k in range(50))
    Path(path).write_text("\n".join(map("\t".join, sets)))


def command_times(cohort, folder):
    job, run = cohort.write(f"{folder}/in"), f"{folder}/run"
    write_gene_sets(f"{folder}/sets.gmt", cohort.features)
    rna = f"--view=rna={next(Path(folder, 'in').glob('rna*'))}"
    of_job = [job, "--out", run, "--set=model.n_dlvs=5", "--set=mlflow=false"]
    commands = {
        "prepare": of_job,
        "train": of_job,
        "report": [run],
        "loci": [run],
        "gsea": [run, "--view=rna", f"--gene-sets={folder}/sets.gmt"],
        "mediation": [run, "--mediator=methylation", "--outcome=mirna"],
        "survival": [run, "--time=time", "--event=event"],
        "association": [run],
        "probe": [run, "--labels=subtype"],
        "predictability": [run],
        "attributions": [run],
        "apply": [run, rna, "--out", f"{folder}/scored"],
        "predict": [run, rna, "--target=mirna", "--out", f"{folder}/predicted"],
    }
    return {command: dlvpm(command, *rest) for command, rest in commands.items()}


def call_times(cohort, folder):
    views, clinical = cohort.tables(), cohort.clinical
    is_test = np.arange(cohort.samples) % 5 == 0
    training, test = ({n: t[rows] for n, t in views.items()} for rows in (~is_test, is_test))
    model = DLVPM(device="cpu")
    calls = {
        "fit": lambda: model.fit(training, clinical[["subtype"]]),
        "transform": lambda: model.transform(test),
        "bits": lambda: model.bits(test),
        "loadings": lambda: model.loadings(test),
        "predict, outcomes": lambda: model.predict(test),
        "predict, a view": lambda: model.predict({"rna": test["rna"]}, "mirna"),
        "analyze.loci": lambda: analyze.loci(model, test, views="rna"),
        "save": lambda: model.save(f"{folder}/model"),
        "load": lambda: load(f"{folder}/model"),
    }
    return {name: timed(call)[0] for name, call in calls.items()}


def time_everything(samples=600, features=2000, views=3):
    cohort = Simulation(samples, features, views)
    print(f"{samples:,} patients, {views} views of {features:,} features")
    with tempfile.TemporaryDirectory() as folder:
        for times in (command_times, call_times):
            print("; ".join(f"{name} {s:.2f}" for name, s in times(cohort, folder).items()))


def usual():
    print(f"--help: {dlvpm('--help'):.2f} s")
    time_everything()


def patients():
    time_everything(samples=6000)


def features():
    time_everything(features=20_000)


def views():
    time_everything(views=10)


if __name__ == "__main__":
    run_parts(usual, patients, features, views)
