"""Migrating a run of format version 1, whose manifest listed whole folders and no checksums."""

from dlvpm_dist import formats, storage
from dlvpm_dist.runs.names import is_written_by

_OF_THE_JOB = ("job", "split", "twins", "embed", "prepare", "tune", "train", "apply")


def run_from_version_1(folder: str, run: formats.Manifest) -> formats.Manifest:
    """List the files that each stage wrote. A user's files in the same folders are left out."""
    files, page = storage.file_infos(folder), storage.join(folder, "report.html")
    report = storage.read_bytes(page) if storage.exists(page) else b""
    stages = {}
    for name, stage in run["stages"].items():
        kind = "embed" if name.startswith("apply/") else name.replace(".", "/").partition("/")[0]
        if kind == "tile":
            continue
        folders = tuple(f"{output}/" for output in stage["outputs"])
        own = {
            file: str(info.size)
            for file, info in files.items()
            if f"{file}/".startswith(folders)
            and (is_written_by(kind, file) or f'href="{file}">SVG'.encode() in report)
        }
        # An unfinished stage owns what it left, so that a rerun may replace that.
        stages[name if stage["finished"] else f"unfinished {name}"] = {
            "key": stage["key"],
            "files": own,
            "reads": [] if kind in _OF_THE_JOB and stage["finished"] else ["scores.parquet"],
            "by_job": kind not in ("analyze", "compare"),
        }
    return {"stages": stages}
