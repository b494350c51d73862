"""Which classes of variant change a protein, as MAFs, VEP, SnpEff, Funcotator and ANNOVAR say."""

import re
from collections.abc import Mapping

from dlvpm_dist.errors import UserError
from dlvpm_dist.readers.ids.headings import fold
from dlvpm_dist.readers.text.numbers import is_missing

_NON_SILENT = re.compile(
    "missense|nonsense|nonstop|(non)?frameshift|(disruptive|conservative)?inframe|nonsynonymous"
    "|splicesite(?!region|branch)|splice(acceptor|donor)(variant)?$|splicing$|proteinaltering"
    "|translationstartsite|denovostart|(start|stop|initiator)codon|stopgain|(stop|start)los[st]"
    "|(transcript|feature)ablation|featuretruncation|exon(loss|deleted)|largedeletion|indel"
    "|codon(change|insertion|deletion)|rareaminoacid|(bidirectional)?(gene)?fusion"
    "|[ip]td$|(internal|partial)?tandemdup|duplication|inversion|insertion|deletion"
    "|structuralinteraction|proteinproteincontact"
)
_SILENT = re.compile(
    "silent|synonymous|(conserved)?(intron|intergenic)|igr|intragenic|(linc|nc|mi)?rna|noncoding"
    "|(3|5|three|five)(prime)?(utr|flank)|utr|(up|down)stream|targetedregion|maturemirna"
    "|splice(site)?(region|branch)|splice(donorregion|donor5th|polypyrimidine)|regulatory|tfb"
    "|(stop|start)retained|startgained|noncanonicalstart|coding(sequence|transcript)|nmdtranscript"
    "|incomplete|unknown|couldnotdetermine|sequence(variant|feature)|(gene|exon|transcript)variant"
    "|exon(ic)?$|transcript(amplification)?$|featureelongation|chromosomenumber"
)


def changes_protein(effect: str, given: Mapping[str, bool], origin: str) -> bool:
    """Say whether a call of this class counts. `given` holds the user's own verdicts."""
    own = {fold(name): counts for name, counts in given.items()}
    verdicts = []
    for term in [fold(effect)] if fold(effect) in own else map(fold, re.split("[&,;+|]", effect)):
        if term in own or _NON_SILENT.match(term) or _SILENT.match(term):
            verdicts.append(own.get(term, bool(_NON_SILENT.match(term))))
    if not verdicts and not is_missing(effect):
        raise UserError(
            f"{origin}: '{effect}' is not a known class of variant, so it is unclear whether it "
            f"counts as a mutation. Say so beside its path: `variant_classes: {{{effect}: true}}`."
        )
    return any(verdicts)
