"""What the usual column headings mean."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from dlvpm_dist.errors import UserError, suggestion

PATIENT = (
    *("patientid", "patient", "bcrpatientbarcode", "patientbarcode", "casesubmitterid", "caseid"),
    *("participantid", "participant", "subjectid", "subject", "donorid", "donor"),
)
SAMPLE = (
    *("tumorsamplebarcode", "sampleid", "samplename", "samplebarcode", "sample", "samples"),
    *("modelid", "depmapid", "barcode", "cellid"),
)
SYMBOL = (
    *("hugosymbol", "genesymbol", "genesymbols", "genename", "hgncsymbol", "symbol"),
    "featurename",
)
ENSEMBL = ("geneid", "ensemblid", "ensemblgeneid", "geneids")
ENTREZ = ("entrezgeneid", "entrezid", "entrez")
PROBE = ("compositeelementref", "idref", "probeid", "probe", "entitystableid", "mirnaid")
FEATURE = (
    *PROBE,
    *SYMBOL,
    *ENSEMBL,
    *("gene", "genes", "feature", "featureid", "attribname", "hybridizationref", "mirna"),
    *ENTREZ,
)
ANNOTATION = (
    *FEATURE,
    *("description", "name", "locusid", "cytoband", "chr", "chrom", "chromosome", "start", "end"),
    *("strand", "length", "genetype", "genomiccoordinate"),
)
UNNAMED = ("", "unnamed0", "index", "indexlevel0")

_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


def fold(heading: str) -> str:
    """Hugo_Symbol, `Hugo Symbol` and HUGO.SYMBOL are one heading."""
    return _NOT_ALPHANUMERIC.sub("", heading).lower()


def find_column(header: Sequence[str], meanings: Iterable[str]) -> int | None:
    """The column with the earliest of the folded headings."""
    folded = [fold(heading) for heading in header]
    return next((folded.index(meaning) for meaning in meanings if meaning in folded), None)


def named_column(header: Sequence[str], name: str, key: str, origin: str) -> int:
    """The column that a job key names."""
    index = header.index(name) if name in header else find_column(header, [fold(name)])
    if index is None:
        raise UserError(f"{origin} has no column '{name}' for `{key}`. {suggestion(name, header)}")
    return index


def ignored_columns(header: Sequence[str], patterns: Sequence[str], origin: str) -> set[int]:
    ignored: set[int] = set()
    for pattern in patterns:
        matches = [index for index, name in enumerate(header) if fnmatchcase(name, pattern)]
        ignored.update(matches or [named_column(header, pattern, "ignore_columns", origin)])
    return ignored


def gene_name(name: str, symbol: str) -> str:
    """An Ensembl ID carries its symbol along, so that it matches a model trained on either."""
    return f"{symbol}|{name}" if name.startswith("ENS") and symbol not in ("", name) else name
