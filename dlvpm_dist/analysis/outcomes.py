"""How well a model's frozen predictors do on samples that they never saw."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.stats import binomtest

from dlvpm_dist.analysis.base import stacked
from dlvpm_dist.analysis.concordance import concordance
from dlvpm_dist.analysis.resampling import bootstrap, paired_summary
from dlvpm_dist.data.outcomes import Outcome
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.inference.outcome_model import OutcomeModel
from dlvpm_dist.maths.glm import pooled
from dlvpm_dist.report import charts
from dlvpm_dist.report.chart import Chart
from dlvpm_dist.report.parts import Figure, Part, Section, Table
from dlvpm_dist.report.wording import interval, intervals, number, numbers

MEASURES = {"label": "balanced accuracy", "number": "correlation", "time": "C-index"}
_MODEL, _COVARIATES = "The model", "Covariates alone"
_FEWEST_JUDGED, _MOST_JUDGED, _RESAMPLES = 10, 5000, 1000
_SAMPLES_IN_BIN, _MOST_BINS = 30, 8


def validation_tables(
    models: Mapping[str, OutcomeModel],
    evidence: Mapping[str, Mapping[str, pd.DataFrame]],
    clinical: pd.DataFrame | None,
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """Give `accuracy` and `calibration` where a target can be judged, and say why others cannot."""
    accuracy, calibration, notes = {}, {}, []
    for name, model in models.items():
        try:
            if not evidence[name]:
                raise UserError("None of these views predicts it.")
            overall = model.pooled(evidence[name])
            outcome, note = known_outcome(name, model, clinical, overall.index)
            sources = dict(_sources(model, overall, evidence[name], clinical, outcome.values.index))
            accuracy[name] = accuracy_table(model, outcome, sources).assign(note=note)
            calibration[name] = _calibration(model, outcome, sources[_MODEL])
        except UserError as error:
            notes.append(f"{name} is not validated. {error}")
    pages = {"accuracy": accuracy, "calibration": calibration} if calibration else {}
    return {key: stacked(page, "target") for key, page in pages.items()}, notes


def known_outcome(
    name: str, model: OutcomeModel, clinical: pd.DataFrame | None, samples: pd.Index
) -> tuple[Outcome, str]:
    """Read a target where it is known, and say which classes or coding that took."""
    target = model.target.model_copy(update={"type": model.kind})
    kind, values = Outcome.read(name, target, clinical, sorted(samples))
    note = values.attrs.get("coding", "")
    if kind == "label":
        is_learnt = values["value"].isin(model.classes)
        others, values = sorted(set(values["value"][~is_learnt])), values[is_learnt]
        note = f"Left out, as the model never learnt them: {some(others)}." if others else ""
    if len(values) < _FEWEST_JUDGED or values.iloc[:, 0].nunique() < 2:
        raise UserError(f"It must be known, and vary, in {_FEWEST_JUDGED} samples. {note}".strip())
    return Outcome(kind, values[:: len(values) // _MOST_JUDGED + 1]), note


def accuracy_table(
    model: OutcomeModel, outcome: Outcome, sources: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """Give a row for each source's evidence, paired with the first on the samples that it has."""
    first, rows = next(iter(sources.values())), []
    for source, own in sources.items():
        if (has := ~np.isnan(own[:, 0])).sum() < _FEWEST_JUDGED:
            continue
        some_known = Outcome(outcome.kind, outcome.values[has])
        pair = [own[has]] if own is first else [first[has], own[has]]
        row = _paired(model, some_known, pair).iloc[-1].drop("p").to_dict()
        slope = _calibration_slope(model, some_known, own[has])
        rows.append({"source": source, **row, "calibration_slope": slope, "samples": has.sum()})
    chance = {"number": 0, "time": 0.5}.get(model.kind, 1 / outcome.values.iloc[:, 0].nunique())
    return pd.DataFrame(rows).assign(measure=MEASURES[model.kind], chance=chance)


def _sources(
    model: OutcomeModel,
    overall: pd.DataFrame,
    by_view: Mapping[str, pd.DataFrame],
    clinical: pd.DataFrame | None,
    samples: pd.Index,
) -> Iterator[tuple[str, np.ndarray]]:
    yield _MODEL, (ours := overall.loc[samples].to_numpy(float))
    for view, own in by_view.items() if len(by_view) > 1 else ():
        yield f"{view} alone", own.reindex(samples).to_numpy(float)
    if (
        model.covariates
        and clinical is not None
        and set(model.covariates.coding.columns) <= set(clinical)
    ):
        yield _COVARIATES, (theirs := model.covariates.evidence(clinical, samples))
        yield (
            "With the covariates",
            pooled(np.stack([ours, theirs]), np.array(model.covariates.pooling)),
        )


def _paired(model: OutcomeModel, outcome: Outcome, evidence: list[np.ndarray]) -> pd.DataFrame:
    if model.kind == "time":
        risks = pd.DataFrame(np.hstack(evidence), outcome.values.index)
        table = concordance(risks, outcome.values, _RESAMPLES).rename(columns={"c_index": "value"})
        return table.drop(columns=["model", "patients"])
    truth = model.likelihood(outcome).values

    def measure(counts: np.ndarray, own: np.ndarray) -> np.ndarray:
        if model.kind == "label":
            cases, right = counts @ truth, counts @ (truth * np.eye(own.shape[1])[model.calls(own)])
            return np.asarray((right / cases.clip(1)).sum(1) / (cases > 0).sum(1))
        x, y, xx, yy, xy = (
            counts @ np.hstack([own, truth, own**2, truth**2, own * truth])
        ).T / len(own)
        return np.asarray((xy - x * y) / np.sqrt(((xx - x**2) * (yy - y**2)).clip(1e-30)))

    def of_each(counts: np.ndarray) -> np.ndarray:
        return np.column_stack([measure(counts, own) for own in evidence])

    return paired_summary("value", *bootstrap(of_each, len(truth), _RESAMPLES, seed=0))


def _calibration_slope(model: OutcomeModel, outcome: Outcome, evidence: np.ndarray) -> float:
    """Find the multiple of the evidence that fits best: under 1 if it is too sure of itself."""
    likelihood, centre = model.likelihood(outcome), evidence.mean(0)
    level = model.base + centre if model.kind == "label" else likelihood.values.mean()
    fit = minimize_scalar(
        lambda slope: likelihood(level + slope * (evidence - centre))[0], bounds=(-10, 10)
    )
    return float(fit.x)


def _calibration(model: OutcomeModel, outcome: Outcome, evidence: np.ndarray) -> pd.DataFrame:
    """Set what was observed beside what was predicted, in equal groups of the samples."""
    expected, truth = model.expected(evidence), model.likelihood(outcome).values
    what = {"number": "value", "time": f"chance of the event by {model.horizon:g}"}.get(model.kind)
    predicted, column = expected[:, 0], np.zeros(len(expected), int)
    if model.kind == "label":
        is_binary = len(model.classes) == 2
        column = column + 1 if is_binary else model.calls(evidence)
        what = f"chance of {model.classes[1] if is_binary else 'the class called'}"
        predicted = expected[np.arange(len(column)), column]
    count, rows = int(np.clip(len(predicted) // _SAMPLES_IN_BIN, 2, _MOST_BINS)), []
    for group in np.array_split(np.argsort(predicted, kind="stable"), count):
        if model.kind == "number":
            values = outcome.values["value"].iloc[group]
            observed = values.mean() + 1.96 * values.sem() * np.array([0, -1, 1])
        else:
            share, cases = (
                (truth[group, column[group]].mean(), len(group))
                if model.kind == "label"
                else _incidence(outcome.values.iloc[group], model.horizon)
            )
            observed = [
                share,
                *binomtest(round(share * cases), cases).proportion_ci(method="wilson"),
            ]
        rows.append([predicted[group].mean(), *observed, len(group)])
    return pd.DataFrame(rows, columns=["predicted", "observed", "low", "high", "samples"]).assign(
        what=what
    )


def _incidence(outcome: pd.DataFrame, horizon: float) -> tuple[float, int]:
    """Give Kaplan and Meier's chance of the event by then, and Peto's effective sample size."""
    ordered = outcome.sort_values(["time", "event"], ascending=[True, False])
    is_early = ordered["time"] <= horizon
    survival = float(np.prod(1 - (ordered["event"] & is_early) / np.arange(len(ordered), 0, -1)))
    return 1 - survival, max(1, round((~is_early).sum() / survival)) if survival else len(ordered)


def accuracy_chart(page: pd.DataFrame) -> Chart:
    measure, chance = page[["measure", "chance"]].iloc[0]
    rows = page[["value", "low", "high"]].to_numpy()
    return charts.forest(page["source"], rows, measure[0].upper() + measure[1:], chance)


def outcome_section(tables: Mapping[str, pd.DataFrame], is_external: bool) -> Section:
    findings = []
    parts: list[Part] = []
    for name, page in tables["accuracy"].groupby("target", sort=False):
        ours, theirs = page.iloc[0], page[page["source"] == _COVARIATES]
        beside = "".join(
            f" The covariates alone give {text}." for text in intervals(theirs, "value")
        )
        findings.append(
            f"{name} is predicted in {ours['samples']:,} samples with a {ours['measure']} of "
            f"{interval(*ours[['value', 'low', 'high']])}, where {number(ours['chance'])} is "
            f"chance, and a calibration slope of {number(ours['calibration_slope'])}.{beside} "
            f"{ours['note']}"
        )
        bins = tables["calibration"][tables["calibration"]["target"] == name]
        parts.append(Figure(f"{name}: accuracy", accuracy_chart(page)))
        parts.append(Figure(f"{name}: calibration", charts.calibration(bins)))
    table = tables["accuracy"]
    columns = {
        "Target": table["target"],
        "From": table["source"],
        "Accuracy": intervals(table, "value"),
        "Difference from the model": intervals(table, "difference", "difference_"),
        "Calibration slope": numbers(table["calibration_slope"]),
        "Samples": table["samples"],
    }
    who = "this cohort, so this is an external validation" if is_external else "the test samples"
    return Section(
        "External validation" if is_external else "Predicted outcomes",
        " ".join(finding.strip() for finding in findings),
        f"The predictors were frozen in training, and never saw the outcomes of {who}. A "
        "calibration slope of 1 is ideal, and a lower one means that they are too sure. Points on "
        "the dashed diagonal came true as often as predicted.",
        [*parts, Table(columns, "Each source, paired with the model", folded=True)],
        files=["predictions.parquet", "outcomes/accuracy.csv", "outcomes/calibration.csv"],
    )
