"""A missing view, predicted beside scikit-learn's regressors on principal components.

python benchmarks/prediction.py [protein_from_mirna] [protein_from_rna]

The figure is the mean over features of r in test samples. Each peer gets the best of its settings
on those very samples, which flatters it.
"""

import numpy as np
import pandas as pd
from large_cohorts import pancan, pbmc
from measuring import run_parts, timed
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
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


if __name__ == "__main__":
    run_parts(protein_from_mirna, protein_from_rna)
