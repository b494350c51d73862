"""Real cohorts of 7,000 to 70,000 samples beside peers, and 200,000 sparse cells.

python benchmarks/large.py [ours] [peers] [totalvi] [many_cells]

Peers get what their users would give them: counts scaled to the median depth and logged, all
features scaled, and each view cut to 100 principal components. Their times include that.
"""

import json
import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from large_cohorts import LARGE_COHORTS, pbmc
from measuring import measured_dlvpm, run_parts, timed
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.utils import _array_api
from torch import nn

from dlvpm_dist import DLVPM
from dlvpm_dist.config.edges import Edge
from dlvpm_dist.maths.agreement import Agreement

# cca-zoo 4.0.1 imports a private function that scikit-learn 1.10 renamed.
_array_api.device = _array_api.array_device

N_DLVS, COMPONENTS = 10, 100
PEER_STEPS, PEER_BATCH = 1500, 256


def figures(cohort, first, second):
    """From both views' scores of all samples. `transfer` is the accuracy with which the first
    view's training samples label the second view's test samples."""
    test, known = cohort.is_test, cohort.labels.notna().to_numpy()
    agreement = Agreement.of(np.stack([first[test], second[test]]), "ab", [Edge("a", "b", 1)])
    neighbours = KNeighborsClassifier(15).fit(first[known & ~test], cohort.labels[known & ~test])
    transfer = neighbours.score(second[known & test], cohort.labels[known & test])
    return [agreement.score, agreement.bits, agreement.foscttm, transfer]


def show(cohort_name, method, values, seconds):
    text = "r {:.2f}, bits {:.2f}, FOSCTTM {:.4f}, transfer {:.3f}".format(*values)
    print(f"{cohort_name}, {method}: {text}; {seconds:.0f} s")


def dlvpm_scores(cohort, **parameters):
    model = DLVPM(N_DLVS, device="cpu", **parameters)
    seconds = timed(model.fit, cohort.part(~cohort.is_test))[0]
    return seconds, [*map(np.asarray, model.transform(cohort.views, check_scale=False).values())]


def ours():
    for make in LARGE_COHORTS:
        cohort = make()
        for name, parameters in {"default": {}, "its closed form": {"epochs": 0}}.items():
            seconds, scores = dlvpm_scores(cohort, **parameters)
            show(make.__name__, name, figures(cohort, *scores), seconds)


def components(view, training):
    if isinstance(view, AnnData):
        counts = sparse.csr_array(view.X)
        depths = counts.sum(1)
        values = (sparse.diags_array(np.median(depths[training]) / depths) @ counts).log1p()
    else:
        values = view.fillna(view[training].mean()).to_numpy()
    scaler = StandardScaler(with_mean=False).fit(values[training])
    # Pareto scaling of counts helps the peers as much as it helps us.
    scaler.scale_ **= 0.5 if isinstance(view, AnnData) else 1
    values = scaler.transform(values)
    size = min(COMPONENTS, values.shape[1] - 1)
    scores = PCA(size, random_state=0).fit(values[training]).transform(values)
    return np.float32(scores / scores[training].std())


def linear_cca(views, training, shrinkage=0.01):
    from cca_zoo.linear import MCCA

    return MCCA(N_DLVS, shrinkage=shrinkage).fit([v[training] for v in views]).transform(views)


def kernel_cca(views, training):
    """An RBF kernel on 1,000 landmarks, as the exact one cannot hold 60,000 samples."""
    maps = [Nystroem(gamma=0.5 / v.shape[1], n_components=1000, random_state=0) for v in views]
    features = [m.fit(v[training]).transform(v) for m, v in zip(maps, views, strict=True)]
    return linear_cca([f / f.std() for f in features], training, shrinkage=0.1)


def mlp(width, *last):
    return nn.Sequential(nn.Linear(width, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), *last)


def peer_epochs(training):
    return max(6, round(PEER_STEPS * PEER_BATCH / training.sum()))


def deep_cca(views, training):
    from cca_zoo.deep import DCCA, MultiviewDataset
    from lightning.pytorch import Trainer

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    encoders = [mlp(view.shape[1], nn.Linear(128, N_DLVS)) for view in views]
    data = MultiviewDataset([view[training] for view in views])
    loader = torch.utils.data.DataLoader(data, PEER_BATCH, shuffle=True, drop_last=True)
    quiet = ("logger", "enable_progress_bar", "enable_checkpointing", "enable_model_summary")
    trainer = Trainer(
        max_epochs=peer_epochs(training), accelerator="cpu", **dict.fromkeys(quiet, False)
    )
    trainer.fit(DCCA(N_DLVS, encoders), loader)
    outputs = [e(torch.tensor(v)).detach().numpy() for e, v in zip(encoders, views, strict=True)]
    return linear_cca(outputs, training, shrinkage=0)


def deep_lvpm(views, training):
    """With its ZCA head, since the iterative one does not converge on these cohorts."""
    from peer import path_matrix, peer_model

    encoders, paths = [mlp(view.shape[1]) for view in views], path_matrix("ab", ["ab"])
    model = peer_model(encoders, paths, int(training.sum()), "zca", 0, 1e-3, N_DLVS)
    data = [view[training] for view in views]
    model.fit(data, batch_size=PEER_BATCH, epochs=peer_epochs(training), verbose=False)
    return np.moveaxis(np.asarray(model.predict(views)), 2, 0)


def peers():
    warnings.simplefilter("ignore")
    for make in LARGE_COHORTS:
        cohort = make()
        training = ~cohort.is_test
        reducing, views = timed(list, (components(v, training) for v in cohort.views.values()))
        for method in (linear_cca, kernel_cca, deep_cca, deep_lvpm):
            torch.manual_seed(0)
            seconds, scores = timed(method, views, training)
            show(make.__name__, method.__name__, figures(cohort, *scores), reducing + seconds)


def totalvi(epochs=46):
    """totalVI trains for up to 400 epochs, and its patience of 45 means that it never stops before
    the 46th. So this is the least that it can take. Its latent space needs both views, so both
    methods are judged by how well test cells' neighbours in a joint space give their type."""
    import scvi

    warnings.simplefilter("ignore")
    cohort = pbmc()
    cells, test = cohort.views["rna"].copy(), cohort.is_test
    cells.obsm["protein"] = cohort.views["protein"].to_df()

    def fit():
        scvi.settings.seed, training = 0, cells[~test].copy()
        scvi.model.TOTALVI.setup_anndata(training, "protein")
        model = scvi.model.TOTALVI(training)
        model.train(epochs, accelerator="cpu", enable_progress_bar=False)
        return model

    (theirs, model), (seconds, scores) = timed(fit), dlvpm_scores(cohort)
    spaces = np.mean(scores, 0), model.get_latent_representation(cells)
    own, other = (figures(cohort, space, space)[-1] for space in spaces)
    print(
        f"pbmc: ours {seconds:.0f} s, accuracy {own:.3f}; {epochs} epochs of totalVI "
        f"{theirs:.0f} s, accuracy {other:.3f}; {theirs / seconds:.0f}x"
    )


def write_cells(path, states, width, per_cell, random):
    """Counts of about `per_cell` reads, from one of 12 profiles, at varying depths."""
    profiles = random.lognormal(0, 1, width) * random.lognormal(0, 0.7, (12, width))
    reads = random.poisson(per_cell * random.lognormal(0, 0.3, len(states)))
    blocks = []
    for part in np.array_split(np.arange(len(states)), max(1, len(states) // 10_000)):
        cells = np.repeat(np.arange(len(part)), reads[part])
        features = np.empty(len(cells), np.int32)
        for state, profile in enumerate(profiles):
            own = states[part][cells] == state
            features[own] = random.choice(width, own.sum(), p=profile / profile.sum())
        ones = np.ones(len(cells), np.float32)
        blocks.append(sparse.csr_matrix((ones, (cells, features)), (len(part), width)))
    names = (pd.DataFrame(index=np.arange(n).astype(str)) for n in (len(states), width))
    AnnData(sparse.vstack(blocks, "csr"), *names).write_h5ad(path)


def many_cells():
    """Two views of 20,000 features, of which about 5% and 1% are nonzero."""
    for n_cells in (20_000, 200_000):
        with tempfile.TemporaryDirectory() as name:
            folder, random = Path(name), np.random.default_rng(0)
            states = random.integers(12, size=n_cells)
            for view, per_cell in (("rna", 1100), ("atac", 200)):
                write_cells(folder / f"{view}.h5ad", states, 20_000, per_cell, random)
            job = {"views": {v: f"{v}.h5ad" for v in ("rna", "atac")}, "model": {"n_dlvs": N_DLVS}}
            (folder / "job.yaml").write_text(json.dumps(job))
            _, seconds, gigabytes = measured_dlvpm(
                "run", folder / "job.yaml", "--out", folder / "run"
            )
            bits = json.loads((folder / "run/metrics.json").read_text())["test"]["bits"]
        print(f"{n_cells:,} cells: {seconds:.0f} CPU-seconds, {gigabytes:.2f} GB, {bits:.2f} bits")


if __name__ == "__main__":
    run_parts(ours, peers, totalvi, many_cells)
