"""How well one linear layer predicts a sample label from a view's scores or features."""

from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field
from threadpoolctl import threadpool_limits

from dlvpm_dist.analysis.base import Inference, Tables
from dlvpm_dist.analysis.design import clear_confounds
from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.analysis.resampling import percentile_interval, stratified_folds
from dlvpm_dist.analysis.scores import shared_patients, view_scores
from dlvpm_dist.config.comparators import OURS, method_title
from dlvpm_dist.config.section import Names
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import Figure, Part, Section, Table
from dlvpm_dist.report.wording import interval, intervals, number, numbers

PENALTIES = [1000, 100, 10, 1, 0.1]
INNER_FOLDS, OUTER_FOLDS = 3, 5
RESAMPLES = 2_000


class Probe(Inference):
    on_applied = True
    subject = ("label", "view")

    labels: Annotated[Names, Field(min_length=1)]
    """The clinical columns to predict."""
    views: Names = ()
    """The views to predict from, each alone. Default: all."""
    inputs: Literal["dlvs", "features"] = "dlvs"
    """A view's DLVs, or its preprocessed features, such as a slide's embedding."""
    min_cases: Annotated[int, Field(ge=5)] = 30
    """Classes with fewer training cases are left out."""

    def clinical_columns(self) -> list[str]:
        return list(self.labels)

    def chosen_dlvs(self, run: FinishedRun) -> dict[str, list[tuple[str, str]]]:
        """Take all the DLVs: a probe judges the whole model, and speaks of none by itself."""
        return {dlv: [] for dlv in run.dlv_names}

    def check(self, run: FinishedRun) -> None:
        super().check(run)
        if run.applied and self.inputs == "features":
            raise UserError("An applied cohort's folder holds no features. Probe its DLVs instead.")
        labels = run.columns(self.labels)
        if self.uses_test(run):
            labels = labels.loc[run.cohort.patients[: run.cohort.layout.n_training]]
        for _, column in labels.items():
            common_classes(column, self.min_cases)

    def tables(self, run: FinishedRun) -> Tables:
        labels, confounds = run.columns(self.labels), run.confounds(self.confounds)
        rows = []
        for method in [OURS, *(run.comparators if self.inputs == "dlvs" else [])]:
            scores, train = self.for_prediction(run, method)
            for view in run.views(self.views):
                values = view_scores(scores, view)
                if self.inputs == "features":
                    values = run.features(view, values.index)
                source = pd.DataFrame([{"method": method, "view": view, "inputs": self.inputs}])
                for _, label in labels.items():
                    row = probe(values, label, train, confounds, self.min_cases, run.seed)
                    rows.append(source.join(row))
        return {"probe": pd.concat(rows, ignore_index=True).assign(validation=self.validation(run))}

    @staticmethod
    def section(tables: Tables) -> Section:
        table = tables["probe"]
        ours = table[table["method"] == OURS]
        parts: list[Part] = []
        findings = []
        for label, page in ours.groupby("label", sort=False):
            best = page.loc[page["balanced_accuracy"].idxmax()]
            accuracy = interval(*best[["balanced_accuracy", "low", "high"]])
            findings.append(
                f"{label} is predicted best from {best['view']}, with a balanced accuracy of "
                f"{accuracy} where chance is {number(best['chance'])} ({best['validation']})."
            )
            rows = page[["balanced_accuracy", "low", "high"]].to_numpy()
            plot = charts.forest(page["view"], rows, "Balanced accuracy", best["chance"])
            inputs = "DLVs" if best["inputs"] == "dlvs" else "features"
            parts.append(Figure(f"{label}, from each view's {inputs}", plot))
            methods = table[table["label"] == label].assign(
                method=table["method"].map(method_title)
            )
            if len(methods) > len(page):
                grid = methods.pivot(index="method", columns="view", values="balanced_accuracy")
                grid = grid.loc[methods["method"].unique(), page["view"]]
                cells = {f"from {view}": numbers(values) for view, values in grid.items()}
                title = f"{label}: balanced accuracy from each method's scores"
                parts.append(Table({"Method": grid.index, **cells}, title))
        columns = {
            "Label": ours["label"],
            "View": ours["view"],
            "Balanced accuracy": intervals(ours, "balanced_accuracy"),
            "AUC": numbers(ours["auc"]),
            "Tested": ours["test_cases"],
            "Classes": ours["classes"],
            "Too rare": ours["left_out"],
        }
        return Section(
            "Probes",
            " ".join(findings),
            "One linear layer is fitted on other samples and tested on these. Balanced accuracy is "
            "the mean, over classes, of the share predicted rightly; the dashed line is chance.",
            [*parts, Table(columns, "Accuracy, AUC and classes", folded=True)],
        )


def common_classes(labels: pd.Series, min_cases: int) -> list[str]:
    """The classes that have enough cases to be fitted."""
    cases = labels.dropna().astype(str).value_counts()
    classes = sorted(cases.index[cases >= max(min_cases, OUTER_FOLDS)])
    if len(classes) < 2:
        raise UserError(
            f"A probe for '{labels.name}' needs two classes with at least {min_cases} training "
            f"cases. The training cases are: "
            f"{some((f'{name} {count}' for name, count in cases.items()), 6) or 'none'}."
        )
    return classes


def probe(
    values: pd.DataFrame,
    labels: pd.Series,
    train: pd.Index | None,
    confounds: pd.DataFrame | None = None,
    min_cases: int = 30,
    seed: int = 0,
) -> pd.DataFrame:
    """Fit a softmax layer on the samples in `train`, and test it on all the others.

    Without `train`, each fifth of the samples is tested on a layer fitted to the rest.
    Only classes with `min_cases` training cases take part. The result is one row: the balanced
    accuracy with its 95% interval, what `chance` would give, and the mean one-against-rest AUC.
    """
    from sklearn.metrics import roc_auc_score

    patients = shared_patients({"the scores": values.dropna(), f"'{labels.name}'": labels.dropna()})
    labels = labels.loc[patients].astype(str)
    known = labels if train is None else labels[patients.isin(train)]
    classes = common_classes(known, min_cases)
    labels = labels[labels.isin(classes)]
    if train is None:
        folds = stratified_folds(labels, OUTER_FOLDS, seed)
        splits = [labels.index.isin(labels.index[rows]) for rows in folds]
    else:
        splits = [labels.index.isin(train)]
    truth = np.concatenate([labels[~fitted] for fitted in splits])
    if len(set(truth)) < 2:
        raise UserError(f"A probe for '{labels.name}' needs test cases of two classes.")
    parts = []
    # In so many small fits, NumPy's and SciPy's idle threads would spin on each other's cores.
    with threadpool_limits(1):
        for fitted in splits:
            inputs = clear_confounds(values.loc[labels.index], confounds, labels.index[fitted])
            ours, others = inputs[fitted].to_numpy(float), inputs[~fitted].to_numpy(float)
            parts.append(_predict(ours, labels[fitted].to_numpy(), others, seed))
    chances = np.vstack(parts)
    right = np.array(classes)[chances.argmax(axis=1)] == truth

    members = {k: truth == name for k, name in enumerate(classes) if name in truth}
    recall = np.array([right[member].mean() for member in members.values()])
    size = np.array([member.sum() for member in members.values()])
    # Resampling test samples within their class draws each recall from a binomial.
    draws = np.random.default_rng(seed).binomial(size, recall, (RESAMPLES, len(size))) / size
    low, high = percentile_interval(draws.mean(axis=1))
    row = {
        "label": labels.name,
        "balanced_accuracy": recall.mean(),
        "low": low,
        "high": high,
        "chance": 1 / len(classes),
        "auc": np.mean([roc_auc_score(member, chances[:, k]) for k, member in members.items()]),
        "classes": ", ".join(classes),
        "left_out": ", ".join(sorted(set(known) - set(classes))),
        "train_cases": splits[0].sum(),
        "test_cases": len(truth),
    }
    return pd.DataFrame([row])


def _predict(train: np.ndarray, labels: np.ndarray, test: np.ndarray, seed: int) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV, StratifiedKFold

    mean, spread = train.mean(axis=0), train.std(axis=0)
    spread[spread < 1e-12] = np.inf
    train, test = (train - mean) / spread, (test - mean) / spread
    if train.shape[1] > len(train):
        # Penalised weights lie in the span of the training rows, so this changes only the cost.
        span = np.linalg.qr(train.T)[0]
        train, test = train @ span, test @ span
    search = GridSearchCV(
        LogisticRegression(class_weight="balanced", max_iter=1_000),
        {"alpha": PENALTIES},
        scoring="neg_log_loss",
        cv=StratifiedKFold(INNER_FOLDS, shuffle=True, random_state=seed),
    )
    return search.fit(train, labels).predict_proba(test)
