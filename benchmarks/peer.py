"""deep-lvpm 0.2.0, the DLVPM authors' toolbox, set up as its own tutorials set it up."""

import time
from importlib.resources import files

import numpy as np
import torch
from deep_lvpm import regularizers
from deep_lvpm.model import StructuralModel

HEADS = ("zca", "Moore-Penrose")


def path_matrix(views, edges):
    matrix = np.zeros((len(views), len(views)), "float32")
    for a, b, *_ in edges:
        matrix[views.index(a), views.index(b)] = matrix[views.index(b), views.index(a)] = 1
    return matrix


def peer_model(encoders, paths, n_patients, head, penalty, rate, n_dlvs=5):
    for encoder in encoders:
        encoder.n_inputs = 1
    penalties = [regularizers.l1_l2(penalty, penalty) if penalty else None for _ in encoders]
    model = StructuralModel(
        paths, encoders, penalties, n_patients, n_dlvs, orthogonalization=head, device="cpu"
    )
    model.compile([torch.optim.Adam(view.parameters(), lr=rate) for view in model.model_list])
    return model


def _tutorial_source():
    return (files("deep_lvpm") / "tutorial" / "tutorial_tcga.py").read_text()


def tutorial_encoder():
    """The tutorial's residual block, without running the training that follows it in the file."""
    names = {"__name__": "tutorial"}
    exec(_tutorial_source().split("model_list = [")[0], names)
    return names["residual_block"]


def run_tutorial():
    """Seconds to fit, and test DLVs [patients, dlvs, views], with the views in the order
    histology, RNA, methylation, miRNA, SNV."""
    source, names = _tutorial_source(), {"__name__": "tutorial"}
    set_up, rest = source.split("DLVPM_Structural_instance.fit(")
    exec(set_up, names)
    started = time.perf_counter()
    exec("DLVPM_Structural_instance.fit(" + rest.splitlines()[0].replace("True", "False"), names)
    seconds = time.perf_counter() - started
    test = np.load(files("deep_lvpm") / "data" / "Lung_multiomics_sample_test.npz")
    views = [test[name] for name in ("histo20", "rnaseq", "methylation", "mirna", "snv")]
    return seconds, np.asarray(names["DLVPM_Structural_instance"].predict(views))
