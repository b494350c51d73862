"""Gene sets in GMT format: on each line a name, a description and the genes, between tabs."""

from dlvpm_dist.errors import UserError
from dlvpm_dist.readers.text.content import read_text


def read_gene_sets(location: str) -> dict[str, list[str]]:
    sets: dict[str, list[str]] = {}
    for number, line in enumerate(read_text(location).splitlines(), start=1):
        cells = [cell.strip(' "') for cell in line.split("\t")]
        if not any(cells):
            continue
        if len(cells) < 2:
            raise UserError(
                f"{location}, line {number}: expected a name, a description and genes, "
                "separated by tabs. Save the gene sets in GMT format."
            )
        if cells[0] in sets:
            raise UserError(
                f"{location}, line {number}: a second set is named '{cells[0]}'. Rename it."
            )
        # Enrichr's libraries may follow each gene with a comma and a weight.
        sets[cells[0]] = list(dict.fromkeys(cell.split(",")[0] for cell in cells[2:] if cell))
    if not any(sets.values()):
        raise UserError(
            f"{location} lists no genes. Each line needs a name, a description and genes."
        )
    return sets
