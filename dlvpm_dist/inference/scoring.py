"""Scoring a new cohort's view with a trained model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dlvpm_dist.config.new_cohort import Scoring
from dlvpm_dist.data.blocks import Block, dense
from dlvpm_dist.data.confound_coding import ConfoundCoding
from dlvpm_dist.data.counts import Totals
from dlvpm_dist.data.feature_names import match_features
from dlvpm_dist.data.filled_features import filled_features
from dlvpm_dist.data.leftover_confounds import without_leftovers
from dlvpm_dist.data.matrix import Matrix
from dlvpm_dist.data.new_view import NewView, Survey, normalized, scoring_table
from dlvpm_dist.data.pieces import Runner, run_in_turn
from dlvpm_dist.data.scale_check import ScaleCheck
from dlvpm_dist.data.score_table import dlv_names
from dlvpm_dist.data.shards import view_of
from dlvpm_dist.data.sparse_view import ViewValues
from dlvpm_dist.data.table_streams import Inferrer, infer_here, list_column, matrix_of
from dlvpm_dist.data.technical_depth import TechnicalDepth, depths_and_abundances
from dlvpm_dist.data.transfer import CohortNormalizer, fewest_for_transfer, orthonormalized
from dlvpm_dist.errors import UserError, naming_view, some
from dlvpm_dist.inference.bundle import Bundle
from dlvpm_dist.inference.coverage import Coverage, called_coverage, measured_coverage
from dlvpm_dist.inference.outcome_predictor import Evidence
from dlvpm_dist.maths.agreement import Agreement

_SHARE_OUTSIDE_TO_MENTION = 0.4
_COVERAGE_OF_A_PANEL = 0.6


@dataclass(frozen=True)
class ScoredView:
    scores: pd.DataFrame
    coverage: Coverage
    transferred: bool
    notes: list[str]
    cautions: list[str]
    """What a user must know even if they read no account."""
    components: pd.DataFrame | None = None
    """What the model's predictor reads, if it has one."""
    evidence: dict[str, pd.DataFrame] = field(default_factory=dict)
    """On each of the model's targets."""
    features: Callable[[], Iterable[ViewValues]] = list
    """Reads the preprocessed values again, piece by piece."""

    def as_json(self) -> dict[str, Any]:
        return {
            "samples": len(self.scores),
            "coverage": asdict(self.coverage),
            "transferred": self.transferred,
            "notes": self.notes,
            "cautions": self.cautions,
        }


def score_view(
    bundle: Bundle,
    view: str,
    matrix: Matrix,
    clinical: pd.DataFrame | None,
    options: Scoring,
    runner: Runner = run_in_turn,
    infer: Inferrer = infer_here,
) -> ScoredView:
    """Two passes over the pieces: one to judge the data and one to score them. `clinical` has
    the model's confounds; without it everyone gets their average effect."""
    bundle.view_number(view)
    with naming_view(view):
        return _Scorer(bundle, view, matrix, options, infer).run(clinical, runner)


def evidence_of(targets: Iterable[str], scored: Mapping[str, ScoredView]) -> Evidence:
    return {
        name: {view: one.evidence[name] for view, one in scored.items() if name in one.evidence}
        for name in targets
    }


def agreement_of(
    bundle: Bundle, frames: Mapping[str, pd.DataFrame], clinical: pd.DataFrame | None
) -> Agreement:
    """Over the model's edges between the views that were scored.

    Given their confounds, samples cannot add to it through one that is blank or new to the model.
    """
    edges = [edge for edge in bundle.architecture.edges if {edge.a, edge.b} <= frames.keys()]
    aligned = pd.concat(frames, axis=1)
    scores = np.stack([aligned[view] for view in frames])
    if clinical is not None:
        # A confound that the cohort lacks altogether would leave no one.
        given = clinical.reindex(aligned.index).dropna(axis=1, how="all").columns
        coding = ConfoundCoding(terms=[t for t in bundle.confounds.terms if t.column in given])
        scores = without_leftovers(scores, coding.batches(clinical, list(aligned.index)))
    return Agreement.of(scores, list(frames), edges)


@dataclass
class _Scorer:
    bundle: Bundle
    view: str
    matrix: Matrix
    options: Scoring
    infer: Inferrer
    notes: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)

    def run(self, clinical: pd.DataFrame | None, runner: Runner, hint: str = "") -> ScoredView:
        bundle, trained = self.bundle, self.bundle.preprocessors[self.view]
        matrix, units_fault = self._at_training_depth()
        new = NewView(matrix, match_features(trained.features, matrix.features), runner)
        found = new.columns >= 0
        coverage = self._covered(
            found, hint or f"Its own features include {some(matrix.features)}."
        )
        usable = np.flatnonzero(found | matrix.absent_is_zero)
        check = ScaleCheck.of(trained, usable, bundle.n_training(self.view))
        survey = new.survey(check)
        if self.options.check_scale and not (matrix.absent_is_zero or hint):
            filled = [
                matrix.features[i] for i in new.columns[filled_features(trained, survey.sample)]
            ]
            if filled:
                return self._run_without(filled, clinical, runner)
        if (found & ~survey.measured).any():
            coverage = self._covered(found & survey.measured, "A column of blanks is absent.")

        normalize = bundle.normalizer(self.view)
        if transferred := self._transfers(check, survey, units_fault):
            normalize = normalizer = CohortNormalizer.fit(trained, survey.sample)
            if not matrix.absent_is_zero and len(normalizer.columns) < coverage.found:
                varies = np.isin(np.arange(len(found)), normalizer.columns)
                coverage = self._covered(varies, "In a transfer, a constant feature is absent.")
            clinical = None
        self._describe(coverage, survey, transferred, clinical)
        del survey

        depths = None if transferred or units_fault else self._technical_depths(runner)
        coded = None if clinical is None else bundle.confounds.encode(clinical, matrix.samples)
        confounds = bundle.confound_columns(self.view, coded, depths)
        maps = bundle.outcomes.of_view(self.view) if bundle.outcomes else {}
        ends = np.cumsum([bundle.architecture.n_dlvs, *(len(m.offset) for m in maps.values())])
        scores, *linear, reduced = np.split(self._scores(new, normalize, confounds), ends, axis=1)
        index = pd.Index(matrix.samples, name="sample")
        if not (finite := np.isfinite(scores).all(1)).all():
            raise UserError(f"the values of {some(index[~finite])} are too large to score.")
        scores = orthonormalized(scores) if transferred else scores
        frame = pd.DataFrame(scores, index, dlv_names(scores.shape[1]))
        components = pd.DataFrame(reduced, index) if reduced.size else None
        evidence = {
            name: pd.DataFrame(own.transferred(values) if transferred else values, index)
            for (name, own), values in zip(maps.items(), linear, strict=True)
        }
        further = components, evidence, partial(new.map, partial(normalized, normalize))
        return ScoredView(frame, coverage, transferred, self.notes, self.cautions, *further)

    def _scores(
        self, new: NewView, normalize: Callable[[Block], ViewValues], confounds: np.ndarray | None
    ) -> np.ndarray:
        ends = np.cumsum([len(piece.samples) for piece in new.matrix.pieces])
        parts = [None] * len(ends) if confounds is None else np.split(confounds, ends[:-1])
        pieces = zip(new.reads(partial(normalized, normalize)), parts, strict=True)
        model = partial(_scoring_model, self.bundle, self.view)
        tables = self.infer([partial(scoring_table, *piece) for piece in pieces], model)
        return np.concatenate([matrix_of(table["scores"]) for table in tables])

    def _run_without(
        self, filled: list[str], clinical: pd.DataFrame | None, runner: Runner
    ) -> ScoredView:
        text = (
            f"{len(filled):,} feature(s) are constant in this cohort, as they never were in "
            f"training, so they count as absent: {some(filled)}."
        )
        again = replace(self, matrix=self.matrix.without(set(filled)), notes=[], cautions=[text])
        return again.run(clinical, runner, text)

    def _at_training_depth(self) -> tuple[Matrix, str | None]:
        """Counts are scaled as in training. Other values are left, with the reason."""
        depth = self.bundle.preprocessors[self.view].depth
        if depth is None:
            return self.matrix, None
        is_checked = self.options.check_scale or self.options.transfer
        first = self.matrix.pieces[0].read()
        if is_checked and (first.min() < 0 or (depth.whole and not Totals.of(first).are_whole)):
            return self.matrix, "the model takes raw counts, and these values are not such"
        self.notes.append(
            f"Counts: each sample is scaled to the training depth, {depth.depth:,.0f}"
        )
        return depth.applied_to(self.matrix), None

    def _technical_depths(self, runner: Runner) -> np.ndarray | None:
        """Coded, for a view whose model removes it."""
        trained = self.bundle.preprocessors[self.view]
        if not (trained.depth and (technical := trained.technical_depth)):
            return None
        matrix = depths_and_abundances(self.matrix, trained.depth, technical.features)
        new = NewView(matrix, np.arange(len(matrix.features)), runner)
        return np.vstack([*new.map(partial(_coded_depths, technical))])

    def _covered(self, found: np.ndarray, hint: str) -> Coverage:
        if self.matrix.absent_is_zero:
            coverage = called_coverage(self.bundle, self.view, found, self.matrix.shape[0])
            hint += " So few mutated genes suggest a targeted panel, or other names."
        else:
            coverage = measured_coverage(self.bundle, self.view, found)
        coverage.require(self.options.min_coverage, hint)
        return coverage

    def _transfers(self, check: ScaleCheck, survey: Survey, units_fault: str | None) -> bool:
        n_samples, needed = len(survey.strays), fewest_for_transfer(self.bundle.architecture.n_dlvs)
        too_few = f"A transfer needs {needed} or more samples, and there are {n_samples}."
        if self.options.transfer:
            if n_samples < needed:
                raise UserError(too_few)
            return True
        if not self.options.check_scale:
            return False
        if (fault := units_fault or _scale_fault(check, survey)) is None:
            self._mention_extremes(check, survey)
            return False
        trained = self.bundle.preprocessors[self.view]
        usual = np.exp2(check.mean) - 1 if trained.log else check.mean
        means = _span(_column_means(survey.sample[:, check.columns]))
        found = (
            f"the scale differs from training: {fault}. Most features average {means} here, and "
            f"{_span(usual)} in training."
        )
        if self.options.transfer is None and n_samples >= needed:
            self.cautions.append(
                f"{found} So it was normalised within this cohort (the transfer), and "
                "its scores compare its samples with each other, not with the training samples."
            )
            return True
        remedy = too_few if n_samples < needed else "Or use --transfer (transfer=True in Python)."
        raise UserError(
            f"{found} Scores would be saturated. Give it in the units of training. {remedy} If the "
            "units are the same, use --no-check-scale (check_scale=False in Python)."
        )

    def _mention_extremes(self, check: ScaleCheck, survey: Survey) -> None:
        if survey.strays.any():
            self.cautions.append(
                f"{survey.strays.sum():,} sample(s) are on another scale than the rest and "
                f"training, so their scores are saturated: {self._named(survey.strays)}."
            )
        outside = check.share_outside(survey.sample)
        text = f"{outside:.1%} of the values are outside the usual range of training"
        if outside > _SHARE_OUTSIDE_TO_MENTION and len(survey.sample) > 1:
            self.cautions.append(
                f"{text}, some above and some below. If that is a batch effect and not biology, "
                "the scores are saturated: use the transfer."
            )
        else:
            self.notes.append(f"On the training scale: {text}")

    def _describe(
        self, coverage: Coverage, survey: Survey, transferred: bool, clinical: pd.DataFrame | None
    ) -> None:
        absent, notes = coverage.features - coverage.found, self.notes
        if self.matrix.absent_is_zero:
            notes.append(f"{absent:,} of the model's {coverage.features:,} genes have no call: 0")
            has_few = coverage.found < _COVERAGE_OF_A_PANEL * coverage.expected
            if has_few or coverage.weight < _COVERAGE_OF_A_PANEL:
                self.cautions.append(
                    f"{coverage.found:,} of the model's genes are mutated, where so many samples "
                    f"should show {coverage.expected:,}, and they carry {coverage.weight:.0%} of "
                    "the usual weight. If they come from a targeted panel, the rest are wrongly "
                    "taken as unmutated: name its genes with `gene_panels`."
                )
        else:
            notes.append(f"Coverage: {coverage}")
            if absent:
                shrinks = "" if transferred else ", which draws the scores towards 0"
                notes.append(f"Set {absent:,} absent features to their mean{shrinks}")
        if gaps := int(survey.measured.sum()) * len(survey.filled) - int(survey.filled.sum()):
            notes.append(f"Set {gaps:,} missing cells to the mean")
        if (thin := survey.filled < self.options.min_coverage * survey.measured.sum()).any():
            self.cautions.append(
                f"{thin.sum():,} sample(s) have under {self.options.min_coverage:.0%} of the "
                f"cohort's features, so their scores say little: {self._named(thin)}."
            )
        if transferred:
            notes.append("Transfer: rank-normalised and made orthogonal here, without confounds")
        elif clinical is not None:
            described = self.bundle.confounds.describe(clinical, self.matrix.samples)
            notes += [f"Confound {text}" for text in described]
        elif self.bundle.confounds.columns:
            notes.append(
                f"Everyone gets the average effect of {some(self.bundle.confounds.columns)}"
            )

    def _named(self, marked: np.ndarray) -> str:
        return some(sorted(np.array(self.matrix.samples, object)[marked]), 5)


def _scale_fault(check: ScaleCheck, survey: Survey) -> str | None:
    if check.log and survey.lowest < 0:
        return f"the model takes counts, and there are values down to {survey.lowest:g}"
    if survey.strays.mean() > 0.5:
        return f"{survey.strays.sum():,} of {len(survey.strays):,} sample(s) are far out of range"
    return check.cohort_fault(survey.sample)


def _column_means(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.nanmean(values[:, ~np.isnan(values).all(0)], 0, np.float64))


def _span(values: np.ndarray) -> str:
    return "{:.3g} to {:.3g}".format(*np.quantile(values, [0.1, 0.9]))


def _scoring_model(bundle: Bundle, view: str, device: str) -> Callable[[pa.Table], pa.Table]:
    placed = bundle.on(device)

    def score(table: pa.Table) -> pa.Table:
        confounds = matrix_of(table["confounds"]) if "confounds" in table.column_names else None
        outputs = [placed.scores(view, values := view_of(table, "view"), confounds)]
        if bundle.outcomes:
            outputs += [own(values, confounds) for own in bundle.outcomes.of_view(view).values()]
        if bundle.predictor:
            outputs.append(bundle.predictor.components[view].of(values))
        return pa.table({"scores": list_column(np.hstack(outputs, dtype=np.float32))})

    return score


def _coded_depths(technical: TechnicalDepth, samples: Sequence[str], rows: Block) -> np.ndarray:
    return technical.coded(dense(rows))
