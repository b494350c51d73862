import subprocess
import sys

import pytest

from dlvpm_dist.config.loading import dump_job
from dlvpm_dist.errors import UserError
from dlvpm_dist.pipeline.job import load_job

VIEWS = "views: {rna: rna.tsv, snv: {path: calls/snv.maf}}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *changes):
        (tmp_path / "job.yaml").write_bytes(text.encode())
        return load_job(str(tmp_path / "job.yaml"), changes)

    return load


def test_paths_start_at_the_job_file_and_a_dumped_job_loads_from_anywhere(load, tmp_path):
    job = load(VIEWS, "model.n_dlvs=3", "views.rna.log=true")
    assert job.views["snv"].path == str(tmp_path / "calls/snv.maf")
    assert (job.model.n_dlvs, job.views["rna"].log) == (3, True)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/job.yaml").write_text(dump_job(job))
    assert load_job(str(tmp_path / "elsewhere/job.yaml")) == job


def test_yaml_does_not_turn_users_words_into_other_things(load):
    filters = "cohort: {filters: {smoker: no, site: [007, 2020-01-01]}}"
    job = load(f"\ufeff{VIEWS}clinical: c.tsv\r\ntrain: {{learning_rate: 1e-4}}\r\n{filters}")
    assert job.train.learning_rate == 0.0001
    assert [f.one_of for f in job.cohort.filters.values()] == [["no"], ["007", "2020-01-01"]]


def test_the_paper_preset_lies_beneath_the_jobs_own_keys(load):
    job = load(VIEWS + "preset: paper\ntrain: {batch_size: 64}\nmodel: {l1: 0}")
    assert (job.model.encoder, job.model.l1, job.model.l2) == ("attention", 0, 0.01)
    assert job.train.epochs == 300 and list(job.tune.space) == ["train.learning_rate"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: {n_dlv: 3}", "model: unknown key 'n_dlv'. Did you mean 'n_dlvs'?"),
        ("model: {orthogonalization: whiten}", "Did you mean 'whitening'?"),
        ("model: {encoder: mpl}", "Did you mean 'mlp'?"),
        ("seed: 1\nseed: 2", "line 3: this is not valid YAML: 'seed' is repeated"),
        ("edges: [[rna, snw]]", "Did you mean 'snv'?"),
        ("edges: [[rna, rna]]", "itself"),
        ("confounds: [site]", "needs a clinical table"),
        ("train: {batch_size: 6}", "5 DLVs cannot be made orthogonal in a batch of 6"),
        ("train: {learning_rate: .nan}", "train.learning_rate"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_remedy(load, text, message):
    with pytest.raises(UserError) as error:
        load(VIEWS + text)
    assert "job.yaml" in str(error.value) and message in str(error.value)


@pytest.mark.parametrize(("arguments", "status"), [("--help", 0), ("run job.yaml --out run", 2)])
def test_help_and_a_mistake_import_nothing_heavy(tmp_path, arguments, status):
    (tmp_path / "job.yaml").write_text(VIEWS + "sead: 1")
    command = [sys.executable, "-X", "importtime", "-m", "dlvpm_dist", *arguments.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == status and "typer" in imported and "Traceback" not in done.stderr
    assert not imported & {"torch", "ray", "mlflow", "pandas", "numpy", "pyarrow"}


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("/data/", "/data/a/rna.tsv"),
        ("s3://bucket/data?region=x", "s3://bucket/data/a/rna.tsv?region=x"),
        ("", "/home/user/dlvpm_data/a/rna.tsv"),
    ],
)
def test_only_the_variable_of_public_data_is_expanded(load, monkeypatch, folder, expected):
    monkeypatch.setenv("HOME", "/home/user")
    monkeypatch.setenv("DLVPM_REFERENCE_DATA", folder)
    job = load("views: {rna: $DLVPM_REFERENCE_DATA/a/rna.tsv, snv: $HOME/snv.maf}")
    assert job.views["rna"].path == expected
    assert job.views["snv"].path.endswith("/$HOME/snv.maf")
