"""H&E against RNA at the spots of her2st, with the backbone frozen and trained jointly.

python benchmarks/spots.py [frozen] [joint]

Sections C2 to C4 train, and C5 and C6 test. Genes are the 50 that vary most in training among
those seen in over a tenth of the spots, as log(1 + counts per 10,000).
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import dlvpm, reference_data, run_parts

from dlvpm_dist import load
from dlvpm_dist.readers import read_cohort

JOB = Path(__file__).parents[1] / "jobs/her2st.yaml"


def logged(counts):
    return np.log1p(counts.div(counts.sum(axis=1), axis=0) * 1e4)


def figures(run):
    counts = (
        read_cohort({"rna": reference_data("her2st", "*_counts.tsv.gz")}).views["rna"].to_frame()
    )
    truth = logged(counts).loc[:, (counts > 0).mean() > 0.1]
    genes = truth.filter(regex="^C[234]", axis=0).var().nlargest(50).index
    model, features = load(run), pd.read_parquet(run / "features/histology/means.parquet")
    predicted = model.predict({"histology": features}, "rna").filter(regex="^C[56]", axis=0)
    depth = model.bundle_.preprocessors["rna"].depth.depth
    r = np.log1p(predicted.reindex(columns=genes) / depth * 1e4).corrwith(truth[genes]).fillna(0)
    test = json.loads((run / "metrics.json").read_text())["test"]
    print(
        f"DLV1 r {test['edges'][0]['correlations'][0]:.3f}, {test['bits']:.2f} bits; genes r "
        f"{r.mean():.3f};",
        json.loads((run / "embedders/histology/choice.json").read_text()),
    )


def trained(*keys):
    with tempfile.TemporaryDirectory() as out:
        changes = [f"--set={key}" for key in ("mlflow=false", *keys)]
        print(f"{dlvpm('train', JOB, '--out', out, *changes):.0f} s", *keys)
        figures(Path(out))


def frozen():
    trained()


def joint():
    """At one magnification and half the pixels, which a CPU can train."""
    for switch in ("false", "true"):
        keys = "magnifications=[10]", "input_size=112", f"joint={switch}"
        trained(*(f"views.histology.{key}" for key in keys))


if __name__ == "__main__":
    run_parts(frozen, joint)
