"""Every analysis, the comparators and the report, on a cohort whose truth is known."""

import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from dlvpm_dist import UserError, analyze
from dlvpm_dist.analysis.registry import ANALYSES
from dlvpm_dist.cli import make_app
from dlvpm_dist.config.comparators import METHODS
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.pipeline.run import run_job

HOSTILE = {"rna00": "<script>alert(1)</script>", "rna02": "=1+1"}
KEYS = """
mlflow: false
train: {epochs: 5}
compare: {epochs: 8, resamples: 200}
analyses:
  loci: {permutations: 500}
  gsea: {view: rna, gene_sets: sets.gmt, min_size: 5, permutations: 500}
  mediation: {mediator: rna, outcome: mirna, resamples: 200}
  survival: {time: time, event: event, covariates: age}
  association:
  probe: {labels: subtype, views: rna}
  attributions: {max_patients: 10}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("analyses")
    job = Simulation(400, 60, factors=2, missing=0.1).write(str(folder))
    rna = pd.read_csv(folder / "rna.tsv", sep="\t").rename(columns=HOSTILE)
    rna.to_csv(folder / "rna.tsv", sep="\t", index=False)
    followers = rna.columns[1:49:2]
    rising = followers[rna[followers].corrwith(rna[followers[0]]) > 0]
    sets = {"<b>planted": rising, "noise": rna.columns[49:]}
    (folder / "sets.gmt").write_text(
        "".join("\t".join([n, "", *g]) + "\n" for n, g in sets.items())
    )
    with open(job, "a") as file:
        file.write(KEYS)
    run_job(load_job(job), str(folder / "run"))
    return folder / "run"


def kept(run, analysis, table=None):
    return pd.read_parquet(run / "analyses" / analysis / f"{table or analysis}.parquet")


def test_the_analyses_find_what_was_planted(run):
    loci = kept(run, "loci").query("view == 'mirna' and dlv == 'dlv1' and p_adjusted < 0.05")
    numbers = loci["feature"].str[-2:].astype(int)
    assert len(numbers) >= 18 and (numbers % 2 == 0).all() and numbers.max() < 48
    assert kept(run, "gsea").query("dlv == 'dlv1' and fdr < 0.05")["gene_set"].tolist() == [
        "<b>planted"
    ]
    assert kept(run, "survival", "hazard_ratios").query("term == 'dlv1'")["p"].iloc[0] < 0.01
    assert kept(run, "association").sort_values("p")["variable"].iloc[0] == "subtype"
    assert kept(run, "probe")["balanced_accuracy"].iloc[0] > 0.8


def test_every_comparator_is_scored_on_the_same_patients_and_finds_the_factors(run):
    table = pd.read_parquet(run / "comparison/comparison.parquet").set_index("method")
    assert list(table.index) == ["dlvpm", *METHODS] and table["score"].min() > 0.3
    ours = pd.read_parquet(run / "scores.parquet")[["sample", "view", "split"]]
    for method in METHODS:
        assert pd.read_parquet(run / "comparison" / method / "scores.parquet")[list(ours)].equals(
            ours
        )


def test_the_report_is_whole_offline_and_keeps_users_text_as_text(run):
    page = (run / "report.html").read_text()
    assert {"loci", "gsea", "mediation", "survival", "probe"} <= set(
        re.findall(r'id="(\w+)"', page)
    )
    assert "&lt;script&gt;" in page and "<script" not in page and "<b>planted" not in page
    assert not re.search(r'(src|href)="(https?:)?//', page)
    for figure in (run / "report/figures").iterdir():
        assert not ElementTree.parse(figure).findall(".//{*}script")
    features = set(pd.read_csv(run / "analyses/loci/loci.csv")["feature"])
    assert "'=1+1" in features and "=1+1" in set(kept(run, "loci")["feature"]) - features


def test_functions_and_commands_need_only_the_runs_folder(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    pd.testing.assert_frame_equal(analyze.mediation(copy), kept(run, "mediation"))
    done = CliRunner().invoke(make_app(ANALYSES), ["probe", str(copy), "--views", "mirna"])
    assert done.exit_code == 0
    assert set(kept(copy, "probe")["view"]) == set(kept(run, "probe")["view"]) | {"mirna"}
    with pytest.raises(UserError, match="Did you mean 'mirna'"):
        analyze.loci(copy, views="mirnas")


def test_survival_works_on_a_cohort_that_the_model_was_applied_to(run, tmp_path):
    files = ["--view", f"rna={run.parent}/rna.tsv", "--clinical", f"{run.parent}/clinical.tsv"]
    assert (
        CliRunner()
        .invoke(make_app(ANALYSES), ["apply", str(run), *files, "--out", str(tmp_path)])
        .exit_code
        == 0
    )
    ratios = analyze.survival(tmp_path, time="time", event="event").set_index("term")
    assert ratios["patients"].iloc[0] == 400 and abs(np.log(ratios["hazard_ratio"]["dlv1"])) > 0.4


def test_spatial_finds_the_gene_that_follows_a_heat_map(run, tmp_path):
    random = np.random.default_rng(0)
    tiles = pd.DataFrame(np.indices((12, 12)).reshape(2, -1).T * 200, columns=["x", "y"])
    tiles = tiles.assign(extent=200, dlv1=random.normal(size=144))
    tiles.to_csv(tmp_path / "tile_scores.csv", index=False)
    spots = tiles.loc[tiles.index.repeat(100)]
    genes = np.where(random.normal(size=len(spots)) < spots["dlv1"], "ESR1", "ACTB")
    places = {f"{axis}_location": (spots[axis] + 100) * 0.2125 for axis in "xy"}
    pd.DataFrame({"feature_name": genes, "qv": 40, **places}).to_csv(tmp_path / "transcripts.csv")
    (tmp_path / "matrix.csv").write_text("1,0,0\n0,1,0\n0,0,1\n")
    copy, names = (
        shutil.copytree(run, tmp_path / "copy"),
        {"transcripts": "transcripts", "alignment": "matrix", "tile-scores": "tile_scores"},
    )
    options = [f"--{option}={tmp_path / name}.csv" for option, name in names.items()]
    assert CliRunner().invoke(make_app(ANALYSES), ["spatial", str(copy), *options]).exit_code == 0
    assert kept(copy, "spatial").set_index("gene")["r"]["ESR1"] > 0.9
