"""The manual's examples run as they are written, and its links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from dlvpm_dist.analysis.registry import ANALYSES
from dlvpm_dist.cli import make_app
from dlvpm_dist.pipeline.job import load_job

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job.yaml").write_text(blocks("docs/tutorial.md", "yaml")[0])
    for line in "".join(blocks("docs/tutorial.md", "sh")).splitlines():
        done = CliRunner().invoke(make_app(ANALYSES), shlex.split(line)[1:], catch_exceptions=False)
        assert done.exit_code == 0, done.output
    page = Path("first/report.html").read_text()
    assert all(title in page for title in ("Loci", "Survival", "Mediation", "Ridge path CCA"))
    assert Path("applied/scores.parquet").exists() and Path("first/mlflow.db").exists()


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(blocks("docs/python.md", "python")), names)
    assert names["dlvs"].shape == (100, 3) and len(names["comparison"]) == 2


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "yaml")], ids=lambda p: p.name)
def test_every_job_shown_is_valid(page, tmp_path):
    for text in blocks(page, "yaml"):
        views = "" if "views:" in text else "views: {rna: a, snv: b}\n"
        (tmp_path / "job.yaml").write_text(views + text)
        assert load_job(str(tmp_path / "job.yaml")).views


def test_the_job_reference_follows_the_schema():
    reference = runpy.run_path(str(ROOT / "docs/write_job_reference.py"))["reference"]()
    assert (ROOT / "docs/job.md").read_text() == reference, "run docs/write_job_reference.py"


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                assert f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower()
