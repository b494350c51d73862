"""Follow-up times and event codings, as clinical files write them."""

import re
from collections.abc import Sequence

import pandas as pd

from dlvpm_dist.errors import UserError, some, suggestion

EVENT_WORDS = frozenset(
    {"1", "true", "yes", "event", "dead", "deceased", "died", "death", "dead with tumor"}
    | {"progressed", "progression", "recurred", "recurrence", "recurred/progressed"}
    | {"relapse", "relapsed"}
)
CENSORED_WORDS = frozenset(
    {"0", "false", "no", "no event", "censored", "alive", "living"}
    | {"diseasefree", "disease free", "progression free", "not recurred", "no recurrence"}
    | {"no relapse"}
)
# In these columns 1 means that the event was NOT seen, in some files and not in others.
REVERSIBLE_NAME = re.compile(r"censor|^cnsr$|alive|living|survived", re.IGNORECASE)
NEUTRAL_WORDS = frozenset({"0", "1", "true", "false", "yes", "no"})


def survival_outcome(
    clinical: pd.DataFrame, time: str, event: str, event_values: Sequence[str] | None = None
) -> pd.DataFrame:
    """Columns `time` and `event` (boolean) for the patients who have both.

    `event_values` lists the values that mean the event happened; all others are then censored.
    """
    for name in (time, event):
        if name not in clinical:
            hint = suggestion(name, clinical.columns)
            raise UserError(f"The clinical table has no column '{name}'. {hint}")
    known = clinical[clinical[time].notna() & clinical[event].notna()]
    if known.empty:
        raise UserError(f"No patient has a value for both '{time}' and '{event}'.")
    times = pd.to_numeric(known[time], errors="coerce").astype(float)
    wrong = known.loc[~times.between(0, float("inf"), inclusive="left"), time]
    if len(wrong):
        cells = some(f"'{value}' for {patient}" for patient, value in wrong.items())
        raise UserError(
            f"'{time}' must hold follow-up times of 0 or more, but has {cells}. "
            "Correct those cells or leave them empty."
        )
    return pd.DataFrame({"time": times, "event": _events(known[event], event_values)})


def _plain(value: object) -> str:
    text = re.sub(r"[\s_-]+", " ", str(value).strip().lower())
    return re.sub(r"^(\d+)\.0+$", r"\1", text)


def _events(column: pd.Series, event_values: Sequence[str] | None) -> pd.Series:
    codes = column.astype(str).map(_plain)
    seen = sorted(column.astype(str).unique())
    if event_values is not None:
        for value in event_values:
            if not (codes == _plain(value)).any():
                hint = suggestion(str(value), seen)
                raise UserError(f"'{column.name}' never has the event value '{value}'. {hint}")
        return codes.isin([_plain(value) for value in event_values])

    # cBioPortal writes the code, a colon and a label.
    codes = codes.str.replace(r"^([01]) ?:.*", r"\1", regex=True)
    bare = {_plain(value) for value in seen} <= NEUTRAL_WORDS
    reversible = bare and REVERSIBLE_NAME.search(str(column.name))
    if reversible or not codes.isin(EVENT_WORDS | CENSORED_WORDS).all():
        raise UserError(
            f"It is unclear which values of '{column.name}' mean that the event happened: "
            f"it has {some(seen, 8)}. List them as event_values."
        )
    return codes.isin(EVENT_WORDS)
