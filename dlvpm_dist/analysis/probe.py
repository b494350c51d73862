"""How well one linear layer predicts a sample label from a view's scores or features."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold

from dlvpm_dist.analysis.design import clear_confounds
from dlvpm_dist.analysis.inference import percentile_interval
from dlvpm_dist.analysis.scores import shared_patients
from dlvpm_dist.errors import UserError, some

INVERSE_PENALTIES = [1e-3, 1e-2, 1e-1, 1, 10]
INNER_FOLDS, OUTER_FOLDS = 3, 5
RESAMPLES = 2_000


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
    patients = shared_patients({"the scores": values.dropna(), f"'{labels.name}'": labels.dropna()})
    labels = labels.loc[patients].astype(str)
    known = labels if train is None else labels[patients.isin(train)]
    classes = common_classes(known, min_cases)
    labels = labels[labels.isin(classes)]
    if train is None:
        folds = StratifiedKFold(OUTER_FOLDS, shuffle=True, random_state=seed).split(labels, labels)
        splits = [labels.index.isin(labels.index[rows]) for rows, _ in folds]
    else:
        splits = [labels.index.isin(train)]
    truth = np.concatenate([labels[~fitted] for fitted in splits])
    if len(set(truth)) < 2:
        raise UserError(f"A probe for '{labels.name}' needs test cases of two classes.")
    parts = []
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
    mean, spread = train.mean(axis=0), train.std(axis=0)
    spread[spread < 1e-12] = np.inf
    train, test = (train - mean) / spread, (test - mean) / spread
    if train.shape[1] > len(train):
        # Penalised weights lie in the span of the training rows, so this changes only the cost.
        span = np.linalg.qr(train.T)[0]
        train, test = train @ span, test @ span
    search = GridSearchCV(
        LogisticRegression(class_weight="balanced", max_iter=1_000),
        {"C": INVERSE_PENALTIES},
        scoring="neg_log_loss",
        cv=StratifiedKFold(INNER_FOLDS, shuffle=True, random_state=seed),
    )
    return search.fit(train, labels).predict_proba(test)
