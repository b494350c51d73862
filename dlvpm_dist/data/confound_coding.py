"""From clinical columns to the design matrix whose effect is removed from the DLVs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pydantic import BaseModel

from dlvpm_dist.config.cohort import Confound
from dlvpm_dist.data.clinical import clinical_column, numbers
from dlvpm_dist.errors import UserError, some

# The mean of fewer patients than this is mostly their own biology, which must not be removed.
FEWEST_IN_LEVEL = 5
MOST_COLUMNS = 1000
_MOST_NUMBERED_LEVELS = 50


class NumericCoding(BaseModel):
    column: str
    mean: float
    sd: float

    @property
    def width(self) -> int:
        return 1

    def encode(self, values: pd.Series) -> np.ndarray:
        return ((numbers(values) - self.mean) / self.sd).fillna(0).to_numpy()[:, None]

    def describe(self, values: pd.Series) -> str:
        missing = int(values.isna().sum())
        gaps = f"; {missing:,} patients with no value get the mean" if missing else ""
        return f"{self.column}: numeric{gaps}"


class LevelCoding(BaseModel):
    """Centred indicators, so that a row of zeros stands for the average effect."""

    column: str
    groups: dict[str, int]
    shares: list[float]

    @property
    def width(self) -> int:
        return len(self.shares)

    def encode(self, values: pd.Series) -> np.ndarray:
        group = _levels(values).map(self.groups).fillna(self.width).to_numpy(int)
        codes = np.vstack([np.eye(self.width) - self.shares, np.zeros(self.width)])
        return codes.astype(np.float32)[group]

    def describe(self, values: pd.Series) -> str:
        text = f"{self.column}: categorical, {len(self.groups):,} levels"
        if (pooled := len(self.groups) - self.width) > 0:
            text += f", of which the {pooled + 1:,} rarest are pooled"
        levels = _levels(values)
        if len(unknown := levels[~levels.isin(self.groups)]):
            names = some(sorted(set(unknown.fillna("no value"))))
            text += f"; {len(unknown):,} patients of unseen or lone levels ({names})"
            text += " get the average effect"
        return text


class ConfoundCoding(BaseModel):
    """Fitted on training patients. A missing or unseen value gets the average effect."""

    terms: list[NumericCoding | LevelCoding] = []

    @classmethod
    def fit(
        cls, confounds: Sequence[Confound], clinical: pd.DataFrame | None, training: Sequence[str]
    ) -> "ConfoundCoding":
        terms = []
        for confound in confounds:
            terms += _terms(clinical_column(clinical, confound.column, training), confound.type)
        coding = cls(terms=terms)
        if coding.width > min(MOST_COLUMNS, len(training) // 2):
            raise UserError(
                f"The confounds take {coding.width:,} columns, too many for {len(training):,} "
                f"training patients (the limit is half of them, and {MOST_COLUMNS:,})."
            )
        return coding

    @property
    def width(self) -> int:
        return sum(term.width for term in self.terms)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(term.column for term in self.terms))

    def encode(self, clinical: pd.DataFrame | None, patients: Sequence[str]) -> np.ndarray:
        """float32 [patients, width]."""
        parts = [t.encode(clinical_column(clinical, t.column, patients)) for t in self.terms]
        return np.hstack([np.zeros((len(patients), 0)), *parts], dtype=np.float32)

    def describe(self, clinical: pd.DataFrame | None, patients: Sequence[str]) -> list[str]:
        return [t.describe(clinical_column(clinical, t.column, patients)) for t in self.terms]


def _levels(values: pd.Series) -> pd.Series:
    # A column of codes with a gap in it often comes back from pandas as 1.0, 2.0.
    return values.astype("string").str.replace(r"^(-?\d+)\.0$", r"\1", regex=True).astype(object)


def _terms(values: pd.Series, kind: str) -> list[NumericCoding | LevelCoding]:
    known = values.dropna()
    if known.empty:
        raise UserError(f"The confound '{values.name}' has no value for any training patient.")
    if known.nunique() == 1:
        return []
    if kind != "auto":
        return [_numeric(known) if kind == "numeric" else _categorical(known)]
    parsed = pd.to_numeric(known, errors="coerce")
    n_values = parsed.nunique()
    like_codes = (parsed.dropna() % 1 == 0).all() and (
        n_values <= min(_MOST_NUMBERED_LEVELS, len(known) / 10)
    )
    if known.astype(str).str.match(r"0\d").any() or parsed.notna().mean() < 0.5:
        return [_categorical(known)]
    if parsed.isna().any():
        if not like_codes:
            raise UserError(
                f"The confound '{values.name}' mixes numbers with text such as "
                f"'{known[parsed.isna()].iloc[0]}'. Correct the text, or write "
                f"{{column: {values.name}, type: categorical}}."
            )
        return [_categorical(known)]
    if like_codes and n_values > 2:
        return [_numeric(known), _categorical(known)]
    return [_numeric(known)]


def _numeric(known: pd.Series) -> NumericCoding:
    values = numbers(known)
    return NumericCoding(column=str(known.name), mean=values.mean(), sd=values.std(ddof=0) or 1)


def _categorical(known: pd.Series) -> LevelCoding:
    counts = _levels(known).value_counts().sort_index()
    common, rare = counts[counts >= FEWEST_IN_LEVEL], counts[counts < FEWEST_IN_LEVEL]
    if common.empty:
        raise UserError(
            f"The confound '{known.name}' has no level with {FEWEST_IN_LEVEL} or more training "
            "patients, so its effect cannot be told from theirs."
        )
    groups = {str(level): i for i, level in enumerate(common.index)}
    sizes = list(common)
    if rare.sum() >= FEWEST_IN_LEVEL:
        groups |= dict.fromkeys(map(str, rare.index), len(common))
        sizes.append(rare.sum())
    shares = [float(size / sum(sizes)) for size in sizes]
    return LevelCoding(column=str(known.name), groups=groups, shares=shares)
