"""Input that would hang or eat the memory is refused with a short message.

Each runs in a process of its own, with a limit on its memory and time.
"""

import gzip
import resource
import subprocess
import sys

import pytest

from tests.processes import environment, running

VIEWS = "views: {rna: cohort/rna.tsv, mirna: cohort/mirna.tsv}\nmlflow: false\n"
ALIASES = "".join(f"  - &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(9))
MLP = VIEWS + "model: {encoder: mlp, encoder_options: {hidden: %s}}"


def refusal(folder, job):
    (folder / "job.yaml").write_text(job)
    done = subprocess.run(
        [sys.executable, "-m", "dlvpm_dist", "train", "job.yaml", "--out", "new"],
        env=environment(),
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2),
    )
    assert done.returncode == 2 and len(done.stderr) < 1000, done.stderr[-1000:]
    return done.stderr


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (f"{VIEWS}edges:\n  - &a0 [rna]\n{ALIASES}", "aliases make it larger than 1 MiB"),
        (f"{VIEWS}edges: {'[' * 2000}{']' * 2000}", "nested over 32 deep"),
        (MLP % [100_000, 100_000], "65536"),
        (MLP % [60_000, 60_000], "limit"),
    ],
    ids=["aliases", "nesting", "width", "weights"],
)
def test_a_job_beyond_the_limits(here, job, message):
    assert message in refusal(here, job)


def test_a_small_file_that_unpacks_to_gigabytes(here):
    head, rows = gzip.compress(b"sample\ta\tb\n"), gzip.compress(b"0" * 2**24)
    (here / "bomb.tsv.gz").write_bytes(head + rows * 400)
    assert "unpacks" in refusal(here, VIEWS.replace("cohort/rna.tsv", "bomb.tsv.gz"))


def test_a_run_goes_on_when_the_reader_of_its_output_leaves(here):
    arguments = [sys.executable, "-m", "dlvpm_dist", "prepare", "cohort/quick.yaml", "--out", "new"]
    with running(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert (here / "new/cohort").is_dir()
