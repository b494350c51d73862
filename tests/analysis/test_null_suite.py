"""Every analysis on the breast cohort's real features, with its patients shuffled.

Shuffling keeps each view's co-expression, its gaps and its sparsity, and removes every link.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats

from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.analysis.novelty import LEVEL, judge_dlvs
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.runs.folder import RunFolder
from tests.commands import command

VIEWS = ("rna", "methylation", "mirna")


def run_breast(data, folder, shuffled):
    """Run a job with every analysis, on every third feature of the wide views."""
    cohort, random = data / "tcga_brca_769", np.random.default_rng(0)
    for name in (*VIEWS, "clinical"):
        file = cohort / ("clinical.tsv" if name == "clinical" else f"{name}.tsv.gz")
        table = pd.read_csv(file, sep="\t", index_col=0)
        table = table.iloc[:, :: 3 if table.shape[1] > 1000 else 1]
        table.index = random.permutation(table.index) if shuffled else table.index
        table.rename_axis("patient").to_parquet(folder / f"{name}.parquet")
    hallmarks = str(data / "genesets_gsea/h.all.v7.0.symbols.gmt")
    job = {
        "views": {view: f"{view}.parquet" for view in VIEWS},
        "clinical": "clinical.parquet",
        "confounds": ["tss"],
        "model": {"n_dlvs": 3},
        "train": {"epochs": 0},
        "cross_validation": {},
        "mlflow": False,
        "analyses": {
            "loci": {"views": "mirna", "permutations": 199},
            "gsea": {"view": "rna", "gene_sets": hallmarks, "permutations": 199},
            "mediation": {"mediator": "rna", "outcome": "mirna", "resamples": 199},
            "survival": {"time": "PFI.time", "event": "PFI"},
            "association": {"columns": ["pam50", "age_at_initial_pathologic_diagnosis"]},
            "probe": {"labels": "histological_type", "views": "rna"},
            "attributions": {"max_patients": 2},
        },
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return command("run", folder / "job.yaml", "--out", folder / "run").text


def test_a_job_on_shuffled_patients_claims_nothing(reference_data, tmp_path):
    assert "No DLV holds up" in run_breast(reference_data, tmp_path, shuffled=True)

    def table(name):
        return pd.read_parquet(next(tmp_path.glob(f"run/**/{name}.parquet")))

    for name in ("loci", "gsea", "mediation", "association", "hazard_ratios", "attributions"):
        assert table(name).empty, name
    for name, chance in {"overall": 0, "concordance": 0.5, "probe": 1 / 3}.items():
        assert table(name)["low"][0] < chance, name


@dataclass
class Shuffled(FinishedRun):
    """A real model's scores, given to other patients: for all views alike, or for each apart."""

    draw: int = 0
    apart: bool = False
    read_features: dict = field(default_factory=dict)

    def features(self, view, patients):
        key = view, frozenset(patients)
        if key not in self.read_features:
            self.read_features[key] = super().features(view, patients)
        return self.read_features[key]

    def out_of_fold(self, most=None):
        scores = self.cached(FinishedRun.out_of_fold)
        seeds = ([self.draw, view * self.apart] for view in range(len(scores)))
        return {
            view: table.sort_index().pipe(lambda t, s=seed: t.set_axis(shuffle(t.index, s)))
            for (view, table), seed in zip(scores.items(), seeds, strict=True)
        }


def shuffle(index, seed):
    return index[np.random.default_rng(seed).permutation(len(index))]


@pytest.fixture(scope="module")
def real(reference_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    run_breast(reference_data, folder, shuffled=False)
    job = load_job(str(folder / "run/job.yaml"))
    return Shuffled(RunFolder(str(folder / "run")), job)


def found(run, name):
    """Say whether an analysis's headline claims anything, at its stated level."""
    tables = run.job.analyses[name].tables(run)
    assert all(len(table) for table in tables.values())
    return HEADLINES[name](**tables)


HEADLINES = {
    "loci": lambda loci: [loci["p_all_dlvs"].min() <= 0.05],
    "gsea": lambda gsea: [gsea["p_all_dlvs"].min() <= 0.05],
    "association": lambda association: [association["fdr"].min() <= 0.05],
    "mediation": lambda mediation: [mediation["singled_out"].any()],
    "probe": lambda probe: [probe["low"][0] > probe["chance"][0]],
    "survival": lambda hazard_ratios, concordance, **_: [
        hazard_ratios["joint_p"][0] <= 0.05,
        hazard_ratios["fdr"].min() <= 0.05,
        concordance["low"][0] > 0.5,
    ],
}
SHUFFLES = {"loci": 60, "gsea": 25, "association": 40, "mediation": 40, "probe": 10, "survival": 15}


@pytest.mark.parametrize("name", HEADLINES)
def test_a_headline_is_false_no_more_often_than_it_states(real, name):
    real.apart, claims = name == "mediation", []
    for real.draw in range(SHUFFLES[name]):
        claims.append(found(real, name))
    print(name, np.mean(claims, axis=0))
    assert (np.sum(claims, axis=0) <= stats.binom.ppf(0.99, SHUFFLES[name], 0.05)).all()


@pytest.mark.parametrize("name", ["loci", "gsea", "association", "probe"])
def test_the_same_headline_is_found_without_the_shuffle(real, name):
    assert all(found(FinishedRun(real.folder, real.job), name))


def test_dlvs_hold_up_falsely_no_more_often_than_stated(real):
    real.apart, training, claims = True, real.stacked(real.cohort.layout.training), 0
    for real.draw in range(100):
        scores = np.stack([table.sort_index() for table in real.out_of_fold().values()])
        claims += judge_dlvs(training, scores, VIEWS, real.job.paths)["holds_up"].any()
    assert claims <= stats.binom.ppf(0.99, 100, LEVEL)
