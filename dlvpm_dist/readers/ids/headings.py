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
ID = (*PATIENT, *SAMPLE, "id")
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
DEFAULT_ENTRY = ("isdefaultentryformodel", "isdefaultentrymodel", "isdefaultentry")
UNNAMED = ("", "unnamed0", "index", "indexlevel0")

_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_PHENOTYPE = frozenset(
    """age sex gender female male race ethnicity bmi smoking smoker survival censorship censored
    censor vital status dead death deceased alive event time timepoint visit day days month months
    year years followup relapse recurrence progression os pfs pfi dss dfs dfi rfs stage grade
    cluster purity ploidy subtype phenotype diagnosis outcome response responder label class
    group cohort batch plate site center centre train treatment therapy chemotherapy radiotherapy
    tmb pam50""".split()  # noqa: SIM905
)
# Clinical only beside other words: EFS alone is a gene.
_BESIDE_PHENOTYPE = frozenset(
    """at of to is in from last follow up overall free disease specific initial pathologic clinical
    histologic neoplasm tumor tumour cancer size hormone radio lymph nodes examined positive
    mutation count burden prognostic index birth contact pack id efs
    """.split()  # noqa: SIM905
)
_BATCH = re.compile(
    r"batch|plate|flow.?cell|platform|sentrix|scanner|sequencer|instrument|machine|operator"
    r"|technician|hospital|institut|cent(er|re)|protocol|process|extraction|shipment|librar"
    r"|(?<![a-z])(tss|site|lab|run|lane|chip|array|kit|date|year|source|study|cohort|pool|tmt|plex)"
    r"(id)?(?![a-z])"
)
_CLINICAL_WORDS = _PHENOTYPE | _BESIDE_PHENOTYPE


def fold(heading: str) -> str:
    """Hugo_Symbol, `Hugo Symbol` and HUGO.SYMBOL are one heading."""
    return _NOT_ALPHANUMERIC.sub("", heading).lower()


def words_of(heading: str) -> list[str]:
    return [word for word in _NOT_ALPHANUMERIC.split(heading.lower()) if word]


def looks_like_batch(name: str) -> bool:
    return bool(_BATCH.search(name.lower()))


def looks_like_phenotype(name: str) -> bool:
    """Say whether most of a name's words are clinical ones, as in `age_at_diagnosis`."""
    words = [name.lower()] if name.isalnum() else words_of(name)
    if len(words) == 1:
        return words[0] in _PHENOTYPE
    return 2 * sum(word in _CLINICAL_WORDS for word in words) > len(words)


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


def named_or_found(
    header: Sequence[str], name: str | None, key: str, origin: str, meanings: Iterable[str]
) -> int | None:
    """The column that a job key names or, if it is not set, the one that `find_column` finds."""
    return named_column(header, name, key, origin) if name else find_column(header, meanings)


def ignored_columns(header: Sequence[str], patterns: Sequence[str], origin: str) -> set[int]:
    ignored: set[int] = set()
    for pattern in patterns:
        matches = [index for index, name in enumerate(header) if fnmatchcase(name, pattern)]
        ignored.update(matches or [named_column(header, pattern, "ignore_columns", origin)])
    return ignored


def gene_name(name: str, symbol: str) -> str:
    """An Ensembl ID carries its symbol along, so that it matches a model trained on either."""
    return f"{symbol}|{name}" if name.startswith("ENS") and symbol not in ("", name) else name
