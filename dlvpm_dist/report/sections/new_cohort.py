"""How a new cohort was scored: what it supplied, whether it was transferred, and every warning."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dlvpm_dist.report.parts import Notes, Part, Section, Table
from dlvpm_dist.report.wording import counted, listing, numbers


def new_cohort(applied: Mapping[str, Any]) -> Section:
    """`applied` is the content of apply.json."""
    views = applied["views"]
    coverages = [view["coverage"] for view in views.values()]
    overview = {
        "View": list(views),
        "Samples": [f"{view['samples']:,}" for view in views.values()],
        "Features found": [f"{own['found']:,} of {own['features']:,}" for own in coverages],
        "Coverage": [f"{own['weight']:.0%}" for own in coverages],
        "Scored": [
            "by transfer" if view["transferred"] else "as trained" for view in views.values()
        ],
    }
    warnings = [f"{name}: {text}" for name, view in views.items() for text in view["cautions"]]
    parts: list[Part] = [Table(overview), *([Notes("Warnings", warnings)] if warnings else [])]
    parts += [Notes(f"View {name}", view["read"] + view["notes"]) for name, view in views.items()]
    if edges := applied["agreement"]["edges"]:
        agreement = {
            "Edge": [" \N{EN DASH} ".join(edge["views"]) for edge in edges],
            "Samples": [f"{edge['patients']:,}" for edge in edges],
            "Mean correlation": numbers(np.mean(edge["correlations"]) for edge in edges),
            "Bits": numbers(edge.get("bits", np.nan) for edge in edges),
        }
        parts.append(Table(agreement, "How well the views agree in this cohort"))
    shares = (f"{share} in {name}" for name, share in zip(views, overview["Coverage"], strict=True))
    finding = f"Coverage is {listing(shares)}."
    if transferred := [name for name, view in views.items() if view["transferred"]]:
        finding += (
            f" The scores of {listing(transferred)} are from a transfer: they compare this "
            "cohort's samples with each other, and not with the training samples."
        )
    return Section(
        "The new cohort",
        finding + (f" Read the {counted(len(warnings), 'warning')} below." if warnings else ""),
        "Coverage is the share of the model's weight that rests on features that this cohort "
        "has. An absent feature is set to its mean, which draws the scores towards 0.",
        parts,
        files=["apply.json"],
    )
