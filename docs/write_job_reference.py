"""Write job.md from the job's schema: python docs/write_job_reference.py"""

import inspect
import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

from dlvpm_dist.analysis.registry import ANALYSES, analysis_class
from dlvpm_dist.config.cohort import Preprocessing
from dlvpm_dist.config.job import HistologyView, View
from dlvpm_dist.config.model import EncoderSettings
from dlvpm_dist.pipeline.job import Job

OPENING = """# Job reference

<!-- Written by write_job_reference.py from the schema in dlvpm_dist/config. -->

A job is a YAML or JSON file. An unknown key is an error. Paths start at the job file's folder, or \
are `s3://` or `gs://` URIs. One that begins with `$DLVPM_REFERENCE_DATA/` starts at the folder of \
[public data](examples.md#public-cohorts). `--set model.n_dlvs=3` changes a key for one command.
"""
VIEWS = {View: "views.NAME", HistologyView: "views.NAME, from slides"}
SHARED = {"preprocessing": Preprocessing, "encoder": EncoderSettings}


def leaves(annotation):
    inner = () if get_origin(annotation) is Literal else get_args(annotation)
    return [leaf for part in inner for leaf in leaves(part)] if inner else [annotation]


def sections_in(field):
    return [t for t in leaves(field.annotation) if inspect.isclass(t) and issubclass(t, BaseModel)]


def one_line(text):
    return " ".join((text or "").split())


def row(key, field):
    default = field.get_default(call_default_factory=True)
    unsaid = default in (None, (), [], {}) or isinstance(default, BaseModel)
    shown = "required" if field.is_required() else "" if unsaid else f"`{json.dumps(default)}`"
    meaning = one_line(field.description or sections_in(field)[0].__doc__.split("\n\n")[0])
    choices = [c for t in leaves(field.annotation) if get_origin(t) is Literal for c in get_args(t)]
    if any(f"`{choice}`" not in meaning for choice in choices):
        meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    return f"| `{key}` | {shown.replace(chr(34), '')} | {meaning} |"


def pages(title, section, path, purpose=None):
    """The section's own table, then those of the sections within it."""
    fields, shared = dict(section.model_fields), []
    for name, base in SHARED.items():
        if section is not base and issubclass(section, base):
            shared.append(f"the [{name} keys](#{name}-keys)")
            for key, field in base.model_fields.items():
                if fields[key].description == field.description:
                    del fields[key]
    also = f" It also takes {' and '.join(shared)}." if shared else ""
    rows = "\n".join(row(key, field) for key, field in fields.items())
    header = "| Key | Default | Meaning |\n| --- | --- | --- |"
    yield f"## {title}\n\n{one_line(purpose or section.__doc__)}{also}\n\n{header}\n{rows}\n"
    for key, field in fields.items():
        for inner in sections_in(field):
            own = f"{path}{key}{'.NAME' if get_origin(field.annotation) is dict else ''}"
            yield from pages(VIEWS.get(inner, own), inner, f"{own}.")


def reference():
    shared = [
        page for name, base in SHARED.items() for page in pages(f"{name.title()} keys", base, "")
    ]
    analyses = [
        page
        for name, purpose in ANALYSES.items()
        for page in pages(f"analyses.{name}", analysis_class(name), "", purpose)
    ]
    return "\n".join([OPENING, *pages("Top level", Job, ""), *analyses, *shared])


if __name__ == "__main__":
    Path(__file__).with_name("job.md").write_text(reference())
