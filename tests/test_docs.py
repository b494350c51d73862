"""The manual's examples run as they are written, and its links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from dlvpm_dist import DLVPM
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


@pytest.mark.parametrize("name", ["job", "api"])
def test_a_generated_reference_follows_the_code(name):
    script = f"docs/write_{name}_reference.py"
    reference = runpy.run_path(str(ROOT / script))["reference"]()
    assert (ROOT / f"docs/{name}.md").read_text() == reference, f"run {script}"


def test_the_estimators_docstring_names_every_parameter():
    assert [name for name in DLVPM().get_params() if f"`{name}`" not in DLVPM.__doc__] == []


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
