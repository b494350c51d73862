"""Write api.md from the docstrings: python docs/write_api_reference.py"""

import inspect
import pkgutil
import re
import textwrap
from annotationlib import Format
from pathlib import Path

import dlvpm_dist
from dlvpm_dist import analyze, plot
from dlvpm_dist.analysis.registry import ANALYSES

OPENING = """# API reference

<!-- Written by write_api_reference.py from the docstrings. -->

[From Python](python.md) shows these in use, and the [job reference](job.md) explains each key.
"""
STATISTICS = """
association.associate attribution.integrated_gradients concordance.concordance
events.survival_outcome
gsea.correlate_gene_sets gsea.enrich gsea.enrich_loci kaplan_meier.kaplan_meier loci.find_loci
mediation.mediate probe.probe spatial.bin_transcripts spatial.spatial_association
survival.cross_validated_risk survival.hazard_ratios survival.risk_scores
"""
EXAMPLES = "simulation.Simulation counts.simulate_cells counts.simulate_sections"
LINE_LENGTH = 100


def signature(name, thing):
    """Show the call without annotations, which say less than the docstring."""
    given = inspect.signature(thing, annotation_format=Format.STRING).parameters
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in given.values()
        if parameter.name != "self"
    ]
    call = f"{name}{inspect.Signature(parameters)}"
    call = textwrap.fill(call, LINE_LENGTH, subsequent_indent="    ")
    return f"```text\n{call}\n```"


def description(thing):
    """Give the docstring, with each paragraph and list item on one line."""
    assert thing.__doc__, f"{thing} has no docstring"
    parts = inspect.cleandoc(thing.__doc__).split("\n\n")
    return "\n\n".join(
        part if part.startswith("    ") else re.sub(r"\n(?!- ) *", " ", part) for part in parts
    )


def entry(name, thing):
    yield f"### {name}"
    if thing is not dlvpm_dist.UserError:
        yield signature(name, thing)
    yield description(thing)
    for member, value in vars(thing).items() if inspect.isclass(thing) else ():
        if inspect.isfunction(value) and member[0] != "_" and member != "forward":
            yield from entry(f"{name}.{member}", value)


def section(title, about, things):
    yield f"## {title}\n\n{about}"
    for name, thing in things.items():
        yield from entry(name, thing)


def functions_of(module):
    prefix = module.__name__.rpartition(".")[2]
    return {
        f"{prefix}.{name}": value
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__ and name[0] != "_"
    }


def found_in(package, names):
    return {name: pkgutil.resolve_name(f"dlvpm_dist.{package}.{name}") for name in names.split()}


def reference():
    analyses = "\n".join(
        f"| [`analyze.{name}`](job.md#analyses{name}) | {purpose} |"
        for name, purpose in ANALYSES.items()
    )
    parts = [
        *section(
            "dlvpm_dist",
            "Import these from the package itself, as in `from dlvpm_dist import DLVPM`.",
            {name: getattr(dlvpm_dist, name) for name in dlvpm_dist.__all__},
        ),
        *section(
            "dlvpm_dist.analyze",
            f"{description(analyze)}\n\n| Function | Purpose |\n| --- | --- |\n{analyses}",
            functions_of(analyze),
        ),
        *section("dlvpm_dist.plot", description(plot), functions_of(plot)),
        *section(
            "dlvpm_dist.analysis",
            "The statistics behind the [analyses](analyses.md). They take scores from any method.",
            found_in("analysis", STATISTICS),
        ),
        *section(
            "dlvpm_dist.examples",
            "Simulated data with known answers, as in the [examples](examples.md).",
            found_in("examples", EXAMPLES),
        ),
    ]
    return OPENING + "\n" + "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference())
