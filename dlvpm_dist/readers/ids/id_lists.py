"""Files that list IDs."""

import re

from dlvpm_dist.errors import UserError
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.text.content import read_text
from dlvpm_dist.readers.text.words import tidy

_CASE_LIST = re.compile(r"^case_list_ids:(.*)", re.MULTILINE)


def listed_ids(location: str) -> list[str]:
    """One ID a line, perhaps under a heading such as `sample`; or a cBioPortal case list."""
    text = read_text(location)
    if case_list := _CASE_LIST.search(text):
        return case_list[1].split()
    lines = [tidy(line).rstrip(",;").strip("\"'") for line in text.splitlines()]
    ids = [line for line in lines if line and not line.startswith("#")]
    if ids and headings.fold(ids[0]) in headings.ID:
        del ids[0]
    if not ids:
        raise UserError(f"{location} lists no IDs. Write one on each line.")
    return ids
