"""The jobs in jobs/, on the cohorts as they were downloaded."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from dlvpm_dist import UserError, analyze, load
from dlvpm_dist.config.new_cohort import NewCohort, Scoring
from dlvpm_dist.pipeline.apply import apply
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.pipeline.run import run_job
from dlvpm_dist.readers import read_cohort

JOBS = Path(__file__).parents[2] / "jobs"
METABRIC = "cbioportal_metabric"


def run(name, data, out):
    """Runs a job as far as its model, on the files of the same names in `data`."""
    job = load_job(str(JOBS / name))
    files = {f"views.{view}": source.path for view, source in job.views.items()}
    files["clinical"] = job.clinical.path
    keys = [f"{key}.path={data / Path(path).name}" for key, path in files.items()]
    job = load_job(str(JOBS / name), [*keys, "mlflow=false", "workers=0", "cross_validation=null"])
    run_job(job, str(out), last_stage="train")
    return pd.read_parquet(out / "scores.parquet")


def applied(model, view, file, out, clinical=None, **options):
    cohort = NewCohort.of([f"{view}={file}"], clinical and str(clinical), [])
    apply(str(model), cohort, str(out), Scoring(**options), workers=0)
    described = json.loads((out / "apply.json").read_text())["views"][view]
    return pd.read_parquet(out / "scores.parquet").set_index("sample").filter(like="dlv"), described


@pytest.fixture(scope="module")
def breast(reference_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("breast")
    run("breast.yaml", reference_data / "tcga_brca_769", out)
    return out


@pytest.fixture(scope="module")
def acc(reference_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("acc")
    return run("acc.yaml", reference_data / "tcga_acc_mini", out), out


def test_breast_job_scores_all_patients_in_four_views(breast):
    counts = pd.read_parquet(breast / "scores.parquet")["view"].value_counts().to_dict()
    assert counts == {"rna": 769, "methylation": 769, "mirna": 769, "snv": 656}
    assert load(breast).bundle_.confounds.columns == ["tss"]


def test_breast_model_finds_the_oestrogen_programme(breast, reference_data):
    loci = analyze.loci(breast, views="rna", permutations=500).query("p_all_dlvs < 0.05")
    assert {"ESR1_2099", "GATA3_2625", "FOXA1_3169", "CAV1_857"} <= set(loci["feature"])
    hallmarks = reference_data / "genesets_gsea/h.all.v7.0.symbols.gmt"
    sets = analyze.gsea(breast, gene_sets=hallmarks, permutations=1000)
    enriched = set(sets.query("dlv == 'dlv1' and p_all_dlvs < 0.05")["gene_set"])
    assert {"HALLMARK_ESTROGEN_RESPONSE_EARLY", "HALLMARK_G2M_CHECKPOINT"} <= enriched


def basal_auc(scores, subtype):
    subtype = subtype.reindex(scores.index)
    kept = subtype.isin(["Basal", "LumA", "LumB"])
    return scores[kept].apply(lambda dlv: roc_auc_score(subtype[kept] == "Basal", dlv))


def test_breast_model_tells_basal_from_luminal_in_scanb(breast, reference_data, tmp_path):
    training = pd.read_parquet(breast / "scores.parquet").query("view == 'rna' & split == 'train'")
    pam50 = pd.read_csv(reference_data / "tcga_brca_769/clinical.tsv", sep="\t", index_col=0).pam50
    in_training = basal_auc(training.set_index("sample").filter(like="dlv"), pam50) - 0.5
    dlv = in_training.abs().idxmax()

    scanb = reference_data / "scanb_brca_rna"
    scores, described = applied(
        breast, "rna", scanb / "expression.tsv.gz", tmp_path, scanb / "samples.tsv"
    )
    subtype = pd.read_parquet(tmp_path / "clinical.parquet").set_index("sample")["pam50_subtype"]
    auc = basal_auc(scores * np.sign(in_training), subtype)[dlv]
    print(f"AUC in SCAN-B: {auc:.4f} on {dlv}")
    assert auc >= 0.95
    assert described["transferred"] and described["coverage"]["found"] == 3377


@pytest.mark.parametrize(
    ("file", "samples", "found"),
    [
        (f"{METABRIC}/expression_subset/METABRIC_RNA_Mutation_first237.csv", 237, "159"),
        ("depmap/OmicsExpressionProteinCodingGenesTPMLogp1.csv", 55, r"\d+"),
        ("single_cell/10x_pbmc68k_reduced.h5ad", 700, "184"),
        ("single_cell/wu2020_200_v0_6.h5ad", 200, "1,015"),
    ],
)
def test_thin_cohorts_are_scored_only_when_asked(
    breast, reference_data, tmp_path, file, samples, found
):
    with pytest.raises(UserError, match=rf"coverage is too low. It has {found} of the model's"):
        applied(breast, "rna", reference_data / file, tmp_path)
    scores, described = applied(breast, "rna", reference_data / file, tmp_path, min_coverage=0)
    assert scores.shape == (samples, 5) and scores.std().min() > 0.1
    assert described["transferred"]


def test_another_studys_exomes_are_scored_as_they_are_and_a_panel_is_noticed(
    breast, reference_data, tmp_path
):
    file = reference_data / "cbioportal_cptac_brca/data_mutations.maf"
    scores, described = applied(breast, "snv", file, tmp_path)
    assert len(scores) == 122 and not described["transferred"] and not described["cautions"]
    file = shutil.copy(reference_data / METABRIC / "data_mutations_extended.txt", tmp_path)
    _, described = applied(breast, "snv", file, tmp_path / "panel", min_coverage=0)
    assert "targeted panel" in described["cautions"][0]


@pytest.mark.filterwarnings("error:View '")
def test_no_patient_of_the_same_platform_raises_an_alarm(breast, reference_data):
    files = {v: reference_data / f"tcga_brca_769/{v}.tsv.gz" for v in ("methylation", "mirna")}
    assert [len(scores) for scores in load(breast).transform(files).values()] == [769, 769]


def test_acc_is_the_same_from_tables_and_mudata(acc, reference_data, tmp_path):
    assert acc[0]["sample"].nunique() == 92
    assert run("acc_h5mu.yaml", reference_data / "tcga_acc_mini", tmp_path).equals(acc[0])


def rewritten(source, folder, change):
    folder.mkdir()
    for file in source.glob("*.tsv.gz"):
        table = pd.read_csv(file, sep="\t", index_col=0, dtype=str, keep_default_na=False)
        change(file.name, table).to_csv(folder / file.name, sep="\t")
    return folder


def test_shuffling_rows_and_columns_changes_no_score(acc, reference_data, tmp_path):
    def shuffled(_, table):
        return table.sample(frac=1, random_state=0).sample(frac=1, random_state=1, axis=1)

    data = rewritten(reference_data / "tcga_acc_mini", tmp_path / "data", shuffled)
    assert run("acc.yaml", data, tmp_path / "run").equals(acc[0])


def test_shuffling_a_new_cohort_changes_no_score(breast, reference_data):
    file, model = reference_data / "single_cell/wu2020_200_v0_6.h5ad", load(breast)
    cells = read_cohort({"rna": file}).views["rna"].to_frame()
    one, other = (
        model.transform({"rna": table}, transfer=True, min_coverage=0.05)["rna"]
        for table in (cells, cells.iloc[::-1, ::-1])
    )
    np.testing.assert_allclose(one, other[::-1], atol=1e-5)


def test_changing_test_patients_changes_no_weight(acc, reference_data, tmp_path):
    scores, out = acc
    held_out = set(scores.query("split == 'test'")["sample"])

    def changed(name, table):
        if not name.startswith(("clinical", "sample_map")):
            # Not all alike, since identical samples would be kept on one side of a new split.
            theirs = table.columns.str[:12].isin(held_out)
            values = np.random.default_rng(0).integers(99, 12345, (len(table), theirs.sum()))
            table.loc[:, theirs] = values.astype(str)
        return table

    data = rewritten(reference_data / "tcga_acc_mini", tmp_path / "data", changed)
    differs = (run("acc.yaml", data, tmp_path / "run") != scores).any(axis=1)
    assert differs.equals(scores["split"] == "test")
    for name in ("weights.safetensors", "preprocessing.safetensors"):
        assert (tmp_path / "run/model" / name).read_bytes() == (out / "model" / name).read_bytes()
