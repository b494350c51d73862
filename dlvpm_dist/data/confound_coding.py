"""From clinical columns to the design matrix whose effect is removed from the DLVs."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pydantic import BaseModel

from dlvpm_dist.config.cohort import Confound
from dlvpm_dist.data.clinical import clinical_column, numbers
from dlvpm_dist.data.leftover_confounds import REMOVED, UNKNOWN
from dlvpm_dist.errors import UserError, some

# The mean of fewer samples than this is mostly their own biology, which must not be removed.
FEWEST_IN_LEVEL = 5
MOST_COLUMNS = 1000
_MOST_NUMBERED_LEVELS = 50
_MOST_KNOTS = 20
# A new sample may lie a little beyond those of training. Further out, a cubic would run wild.
_EXTRAPOLATION = 0.1


class NumericCoding(BaseModel):
    """A straight line and a cubic spline, since a network can follow any smooth effect."""

    column: str
    mean: float
    sd: float
    knots: list[float] = []
    centres: list[float] = []
    """The training mean of each spline column."""

    @classmethod
    def fit(cls, column: str, values: np.ndarray, most_knots: int = _MOST_KNOTS) -> NumericCoding:
        knots = spline_knots(values, most_knots)
        centres = spline_basis(values, knots).mean(0).tolist()
        return cls(
            column=column, mean=values.mean(), sd=values.std() or 1, knots=knots, centres=centres
        )

    @property
    def width(self) -> int:
        return 1 + len(self.centres)

    def encode(self, values: pd.Series) -> np.ndarray:
        return self.coded(numbers(values).to_numpy())

    def coded(self, values: np.ndarray) -> np.ndarray:
        curves = spline_basis(values, self.knots) - self.centres
        return np.nan_to_num(np.column_stack([(values - self.mean) / self.sd, curves]))

    def describe(self, values: pd.Series) -> str:
        shape = f", as a spline with {len(self.knots)} knots" if self.centres else ""
        missing = int(values.isna().sum())
        gaps = f"; {missing:,} samples with no value get the average effect" if missing else ""
        return f"{self.column}: numeric{shape}{gaps}"


class LevelCoding(BaseModel):
    """Centred indicators, so that a row of zeros stands for the average effect."""

    column: str
    groups: dict[str, int]
    shares: list[float]

    @property
    def width(self) -> int:
        return len(self.shares)

    @property
    def unpooled_levels(self) -> list[str]:
        sizes = Counter(self.groups.values())
        return [level for level, group in self.groups.items() if sizes[group] == 1]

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
            text += f"; {len(unknown):,} samples of unseen or lone levels ({names})"
            text += " get the average effect"
        return text


class ConfoundCoding(BaseModel):
    """Fitted on training samples. A missing or unseen value gets the average effect."""

    terms: list[NumericCoding | LevelCoding] = []

    @classmethod
    def fit(
        cls, confounds: Sequence[Confound], clinical: pd.DataFrame | None, training: Sequence[str]
    ) -> ConfoundCoding:
        terms = []
        for confound in confounds:
            terms += _terms(clinical_column(clinical, confound.column, training), confound.type)
        coding = cls(terms=terms)
        if coding.width > min(MOST_COLUMNS, len(training) // 2):
            raise UserError(
                f"The confounds take {coding.width:,} columns, too many for {len(training):,} "
                f"training samples (the limit is half of them, and {MOST_COLUMNS:,})."
            )
        return coding

    @property
    def width(self) -> int:
        return sum(term.width for term in self.terms)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(term.column for term in self.terms))

    def encode(self, clinical: pd.DataFrame | None, patients: Sequence[str]) -> np.ndarray:
        """float32 [samples, width]."""
        parts = [t.encode(clinical_column(clinical, t.column, patients)) for t in self.terms]
        return np.hstack([np.zeros((len(patients), 0)), *parts], dtype=np.float32)

    def describe(self, clinical: pd.DataFrame | None, patients: Sequence[str]) -> list[str]:
        return [t.describe(clinical_column(clinical, t.column, patients)) for t in self.terms]

    def batches(
        self, clinical: pd.DataFrame | None, samples: Sequence[str], fitted: Sequence[str] = ()
    ) -> np.ndarray:
        """For each held-out sample, what the model has left in it of the confounds.

        That is REMOVED; UNKNOWN if a value is blank; or a number that it shares with the others
        whose level had too few samples, among `fitted` or else in training, for its own effect.
        """
        codes = np.full(len(samples), REMOVED)
        leftover = pd.DataFrame(index=range(len(samples)))
        for term in self.terms:
            if isinstance(term, LevelCoding):
                levels = _levels(clinical_column(clinical, term.column, samples))
                estimated = term.unpooled_levels
                if fitted:
                    counts = _levels(clinical_column(clinical, term.column, fitted)).value_counts()
                    estimated = counts.index[counts >= FEWEST_IN_LEVEL]
                leftover[term.column] = levels.mask(levels.isin(estimated)).to_numpy()
        if (has_any := leftover.notna().any(axis=1).to_numpy()).any():
            codes[has_any] = leftover[has_any].groupby(list(leftover), dropna=False).ngroup()
        codes[blank_confounds(clinical, self.columns, samples).any(axis=1)] = UNKNOWN
        return codes


def blank_confounds(
    clinical: pd.DataFrame | None, columns: Sequence[str], samples: Sequence[str]
) -> pd.DataFrame:
    """Samples by confounds: whether the value is missing."""
    blank = {name: clinical_column(clinical, name, samples).isna().to_numpy() for name in columns}
    return pd.DataFrame(blank, pd.Index(samples, object), dtype=bool)


def has_confounds(confounds: pd.DataFrame) -> np.ndarray:
    """Mark the rows with no blank. A confound that no row has is ignored, or none would be left."""
    return confounds.dropna(axis=1, how="all").notna().all(axis=1).to_numpy()


def spline_knots(values: np.ndarray, most: int = _MOST_KNOTS) -> list[float]:
    """Knots at quantiles. They grow as the cube root of the samples, as does what can be fitted."""
    count = np.clip(round(len(values) ** (1 / 3)) - 1, 2, most)
    # Evenly spaced quantiles would leave the tails, where a curve is steepest, to one piece.
    shares = (1 - np.cos(np.linspace(0, np.pi, count))) / 2
    return np.unique(np.quantile(values, shares, method="nearest")).tolist()


def spline_basis(values: np.ndarray, knots: Sequence[float]) -> np.ndarray:
    """[values, knots - 2]. With a constant and a line, it spans the cubic splines."""
    if len(knots) < 3:
        return np.zeros((len(values), 0))
    from scipy.interpolate import CubicSpline

    through_each = CubicSpline(knots, np.eye(len(knots))[:, 1:-1])
    margin = _EXTRAPOLATION * (knots[-1] - knots[0])
    return through_each(values.clip(knots[0] - margin, knots[-1] + margin))


def _levels(values: pd.Series) -> pd.Series:
    # A column of codes with a gap in it often comes back from pandas as 1.0, 2.0.
    return values.astype("string").str.replace(r"^(-?\d+)\.0$", r"\1", regex=True).astype(object)


def _terms(values: pd.Series, kind: str) -> list[NumericCoding | LevelCoding]:
    known = values.dropna()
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
        return [_numeric(known, most_knots=2), _categorical(known)]
    return [_numeric(known)]


def _numeric(known: pd.Series, most_knots: int = _MOST_KNOTS) -> NumericCoding:
    return NumericCoding.fit(str(known.name), numbers(known).to_numpy(), most_knots)


def _categorical(known: pd.Series) -> LevelCoding:
    counts = _levels(known).value_counts().sort_index()
    common, rare = counts[counts >= FEWEST_IN_LEVEL], counts[counts < FEWEST_IN_LEVEL]
    if common.empty:
        raise UserError(
            f"The confound '{known.name}' has no level with {FEWEST_IN_LEVEL} or more training "
            "samples, so its effect cannot be told from theirs."
        )
    groups = {str(level): i for i, level in enumerate(common.index)}
    sizes = list(common)
    if rare.sum() >= FEWEST_IN_LEVEL:
        groups |= dict.fromkeys(map(str, rare.index), len(common))
        sizes.append(rare.sum())
    shares = [float(size / sum(sizes)) for size in sizes]
    return LevelCoding(column=str(known.name), groups=groups, shares=shares)
