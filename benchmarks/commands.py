"""Each command from start to exit, on a usual cohort and on one that is larger in each way.

python benchmarks/commands.py [usual] [patients] [features] [views] [dlvs]
"""

import tempfile

from measuring import dlvpm, run_parts

from dlvpm_dist.examples.simulation import Simulation


def time_commands(name, samples=600, features=2000, views=2, dlvs=5):
    with tempfile.TemporaryDirectory() as folder:
        job = Simulation(samples, features, views).write(f"{folder}/in")
        run, rna = f"{folder}/run", "rna" if samples * features > 2**23 else "rna.tsv"
        of_job = [job, "--out", run, f"--set=model.n_dlvs={dlvs}", "--set=mlflow=false"]
        commands = {
            "prepare": of_job,
            "train": of_job,
            "report": [run],
            "loci": [run],
            "survival": [run, "--time=time", "--event=event"],
            "association": [run],
            "probe": [run, "--labels=subtype"],
            "attributions": [run],
            "apply": [run, f"--view=rna={folder}/in/{rna}", "--out", f"{folder}/new"],
        }
        if dlvs > 50:  # A Cox model of so many terms needs more events than the test patients have.
            del commands["survival"]
        times = (f"{command} {dlvpm(command, *rest):.1f}" for command, rest in commands.items())
        print(f"{name}, in seconds: {', '.join(times)}")


def usual():
    print(f"--help: {dlvpm('--help'):.2f} s")
    time_commands("600 patients, 2 views of 2,000 features, 5 DLVs")


def patients():
    time_commands("6,000 patients", samples=6000)


def features():
    time_commands("20,000 features", features=20_000)


def views():
    time_commands("10 views", views=10)


def dlvs():
    time_commands("128 DLVs and 1,000 patients", samples=1000, dlvs=128)


if __name__ == "__main__":
    run_parts(usual, patients, features, views, dlvs)
