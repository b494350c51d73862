"""Predictions of missing views and of outcomes, beside scikit-learn's and lifelines'.

python benchmarks/prediction.py [protein_from_mirna] [protein_from_rna] [subtypes] [survival]

For a view, the figure is the mean over features of r in test samples. Each peer gets the best of
its settings on those very samples, which flatters it.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from large_cohorts import pancan, pbmc
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index
from measuring import dlvpm, reference_data, run_parts, timed
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import recall_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor

from dlvpm_dist import DLVPM

PEERS = {
    "Ridge": [Ridge(alpha) for alpha in (10, 1000)],
    "Nearest neighbours": [KNeighborsRegressor(count) for count in (10, 30)],
    "MLP": [MLPRegressor(hidden_layer_sizes=256, alpha=1, early_stopping=True, random_state=0)],
}


def compare(cohort, x, y, scale=lambda values: values):
    """`x` and `y` are the two views as the peers take them, and `scale` makes ours like `y`."""
    (source, target), test = cohort.views, cohort.is_test
    model = DLVPM(10, epochs=0).fit(cohort.part(~test))
    seconds, predicted = timed(model.predict, {source: cohort.views[source][test]}, target)
    print(f"Ours: {scale(predicted).corrwith(y[test]).mean():.3f} in {seconds:.0f} s")
    x, known = (table.fillna(table[~test].mean()) for table in (x, y))
    x = PCA(128, random_state=0).fit(x[~test]).transform(x)
    known = ((known - known[~test].mean()) / known[~test].std())[~test]
    for name, peers in PEERS.items():
        guesses = (peer.fit(x[~test], known).predict(x[test]) for peer in peers)
        best = max(pd.DataFrame(g, *y[test].axes).corrwith(y[test]).mean() for g in guesses)
        print(f"{name}: {best:.3f}")


def protein_from_mirna():
    cohort = pancan()
    compare(cohort, *cohort.views.values())


def protein_from_rna():
    """Protein is log(1 + counts), at the median depth."""
    cohort = pbmc()
    tables = [view.to_df().astype(np.float32) for view in cohort.views.values()]
    x, y = (np.log1p(t.div(t.sum(axis=1) / t.sum(axis=1).median(), axis=0)) for t in tables)
    compare(cohort, x, y, np.log1p)


def subtypes():
    """PAM50, learnt in TCGA and called in SCAN-B, which was measured in other units."""
    tcga, scanb = reference_data("tcga_brca_769"), reference_data("scanb_brca_rna")
    truth = pd.read_csv(scanb / "samples.tsv", sep="\t", index_col="title")["pam50_subtype"]

    def accuracy(calls):
        tumours = ["Basal", "Her2", "LumA", "LumB"]
        return recall_score(truth, calls[truth.index], labels=tumours, average="macro")

    def ours(seed):
        job = Path(__file__).parents[1] / "jobs/breast_subtypes.yaml"
        given = [f"--view=rna={scanb}/expression.tsv.gz", f"--clinical={scanb}/samples.tsv"]
        with tempfile.TemporaryDirectory() as folder:
            dlvpm(
                "train", job, "--out", f"{folder}/run", "--set=mlflow=false", f"--set=seed={seed}"
            )
            dlvpm("apply", f"{folder}/run", *given, "--out", f"{folder}/new")
            return accuracy(
                pd.read_parquet(f"{folder}/new/predictions.parquet").set_index("sample")["pam50"]
            )

    each = [ours(seed) for seed in range(5)]
    print(f"Ours, in five splits: {np.round(each, 3)}; mean {np.mean(each):.3f}")
    x = pd.read_csv(tcga / "rna.tsv.gz", sep="\t", index_col=0)
    y = pd.read_csv(tcga / "clinical.tsv", sep="\t", index_col=0)["pam50"].reindex(x.index).dropna()
    new = pd.read_csv(scanb / "expression.tsv.gz", sep="\t", index_col=0).T
    x.columns = x.columns.str.replace(r"[|_]\d+$", "", regex=True)
    genes = x.columns.drop_duplicates(keep=False).intersection(new.columns)
    x, new = ((t[genes] - t[genes].mean()) / t[genes].std() for t in (x.loc[y.index], new))
    peers = [
        LogisticRegression(alpha=alpha, class_weight=w, max_iter=500)
        for alpha in (1000, 100, 10)
        for w in (None, "balanced")
    ]
    best = max(accuracy(pd.Series(peer.fit(x, y).predict(new), new.index)) for peer in peers)
    print(f"Ridge logistic regression on {len(genes):,} shared genes: {best:.3f}")


def survival():
    """Progression in pancan. Only pairs of patients with the same cancer are compared."""
    cohort = pancan()
    table = pd.read_csv(reference_data("tcga_pancan", "clinical.tsv"), sep="\t", index_col=0)
    x = pd.concat(cohort.views, axis=1).set_axis(
        range(sum(v.shape[1] for v in cohort.views.values())), axis=1
    )
    table, is_test = table.loc[x.index], pd.Series(cohort.is_test, x.index)
    y = table[["PFI.time", "PFI"]].set_axis(["time", "event"], axis=1).dropna()

    def within_types(risk, y):
        groups = [
            g for _, g in y[is_test[y.index]].groupby(table["cancer"]) if g["event"].sum() > 1
        ]
        each = [concordance_index(g["time"], -risk[g.index], g["event"]) for g in groups]
        return np.average(each, weights=[g["event"].sum() for g in groups])

    shuffled = y.sample(frac=1, random_state=0).set_axis(y.index)
    for name, outcome in {"Ours": y, "Ours, on shuffled outcomes": shuffled}.items():
        types = {"confounds": table[["cancer"]]}
        seconds, model = timed(DLVPM(10).fit, cohort.part(~cohort.is_test), outcome, **types)
        risk = model.predict(cohort.part(cohort.is_test), **types)["survival"]
        print(f"{name}: {within_types(risk, outcome):.3f}, with a whole fit in {seconds:.0f} s")
    x = ((x - x[~is_test].mean()) / x[~is_test].std()).fillna(0).add_prefix("x")
    training = x[~is_test].join(y, how="inner").join(table["cancer"])
    for penalty in (0.3, 1, 3):
        seconds, fit = timed(
            CoxPHFitter(penalizer=penalty).fit, training, "time", "event", strata="cancer"
        )
        figure = within_types(x @ fit.params_, y)
        print(f"Stratified ridge Cox at {penalty}: {figure:.3f} in {seconds:.0f} s")


if __name__ == "__main__":
    run_parts(protein_from_mirna, protein_from_rna, subtypes, survival)
