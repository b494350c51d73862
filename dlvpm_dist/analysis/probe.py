"""How well one linear layer predicts a patient label from a view's scores or features."""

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
INNER_FOLDS = 3
RESAMPLES = 2_000


def probe(
    values: pd.DataFrame,
    labels: pd.Series,
    train: pd.Index,
    confounds: pd.DataFrame | None = None,
    min_cases: int = 30,
    seed: int = 0,
) -> pd.DataFrame:
    """Fit a softmax layer on the patients in `train`, and test it on all the others.

    Only classes with `min_cases` training cases take part. The result is one row: the balanced
    accuracy with its 95% interval, what `chance` would give, and the mean one-against-rest AUC.
    """
    patients = shared_patients({"the scores": values.dropna(), f"'{labels.name}'": labels.dropna()})
    labels = labels.loc[patients].astype(str)
    cases = labels[patients.isin(train)].value_counts()
    classes = sorted(cases.index[cases >= max(min_cases, INNER_FOLDS)])
    labels = labels[labels.isin(classes)]
    fitted = labels.index.isin(train)
    truth = labels[~fitted].to_numpy()
    if len(set(truth)) < 2:
        raise UserError(
            f"A probe for '{labels.name}' needs two classes with at least {min_cases} training "
            f"cases and a test case. The training cases are: "
            f"{some((f'{name} {count}' for name, count in cases.items()), 6) or 'none'}."
        )
    inputs = clear_confounds(values.loc[labels.index], confounds, train).to_numpy(float)
    chances = _predict(inputs[fitted], labels[fitted].to_numpy(), inputs[~fitted], seed)
    right = np.array(classes)[chances.argmax(axis=1)] == truth

    members = {k: truth == name for k, name in enumerate(classes) if name in truth}
    recall = np.array([right[member].mean() for member in members.values()])
    size = np.array([member.sum() for member in members.values()])
    # Resampling test patients within their class draws each recall from a binomial.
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
        "left_out": ", ".join(cases.index.difference(classes)),
        "train_cases": fitted.sum(),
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
