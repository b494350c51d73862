"""Follow-up times and event codings, as clinical files write them."""

import re
from collections.abc import Sequence

import pandas as pd
import scipy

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
FOLLOW_UP = re.compile(r"follow.?up|last.?(contact|known.?alive)", re.IGNORECASE)
_TOLERATED_GAP = 0.05


def survival_outcome(
    clinical: pd.DataFrame,
    time: str,
    event: str,
    event_values: Sequence[str] | None = None,
    follow_up: str | None = None,
) -> pd.DataFrame:
    """Give the columns `time` and `event` (boolean) for the patients who have both.

    `event_values` lists the values that mean the event happened; all others are then censored.
    A censored patient with no `time` takes that of `follow_up`, which by default is found by its
    name. `attrs["coding"]` says how the columns were read.
    """
    for name in filter(None, (time, event, follow_up)):
        if name not in clinical:
            hint = suggestion(name, clinical.columns)
            raise UserError(f"The clinical table has no column '{name}'. {hint}")
    known = clinical[clinical[event].notna()]
    if known[time].isna().all():
        raise UserError(f"No patient has a value for both '{time}' and '{event}'.")
    events, times = _events(known[event], event_values), _times(known[time])
    counted = some(sorted(known.loc[events, event].astype(str).unique()), 6) or "nothing"
    coding = f"The event is {event} = {counted}."
    if (lacking := times.isna() & ~events).any():
        names = [follow_up] if follow_up else _follow_up_columns(time, known.columns)
        if names := [name for name in names if known.loc[lacking, name].notna().any()]:
            latest = pd.concat([_times(known.loc[lacking, name]) for name in names], axis=1)
            times = times.fillna(latest.max(axis=1))
            coding += f" Patients without it take their time from {some(names)}."
    _refuse_loss_by_event(times.isna(), events, time)
    outcome = pd.DataFrame({"time": times, "event": events})[times.notna()]
    outcome.attrs["coding"] = coding
    return outcome


def _follow_up_columns(time: str, columns: Sequence[str]) -> list[str]:
    """Find the columns of follow-up that are in the same unit as `time`."""
    unit = re.search(r"day|month|year", time.lower())
    names = [name for name in columns if name != time and FOLLOW_UP.search(name)]
    return [name for name in names if unit and unit[0] in name.lower()]


def _refuse_loss_by_event(lost: pd.Series, events: pd.Series, time: str) -> None:
    counts = [
        [int((group & lost).sum()), int((group & ~lost).sum())] for group in (events, ~events)
    ]
    shares = [gone / (gone + kept) for gone, kept in counts if gone + kept]
    is_whole_group = max(shares) == 1
    if is_whole_group or (
        max(shares) - min(shares) > _TOLERATED_GAP
        and scipy.stats.fisher_exact(counts).pvalue < 0.01
    ):
        raise UserError(
            f"'{time}' is empty for {shares[0]:.0%} of the patients with the event and "
            f"{shares[1]:.0%} of those without, so leaving them out would bias every result. Name "
            "the column that has the censored patients' times as `follow_up`, and the column of "
            "times to the event as `time`."
        )


def _times(column: pd.Series) -> pd.Series:
    times = pd.to_numeric(column, errors="coerce").astype(float)
    wrong = column[column.notna() & ~times.between(0, float("inf"), inclusive="left")]
    if len(wrong):
        cells = some(f"'{value}' for {patient}" for patient, value in wrong.items())
        raise UserError(
            f"'{column.name}' must hold follow-up times of 0 or more, but has {cells}. "
            "Correct those cells or leave them empty."
        )
    return times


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
