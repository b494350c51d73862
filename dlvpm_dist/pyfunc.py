"""The loader that MLflow calls for a logged model."""

from typing import Any

from dlvpm_dist.estimator import load


class _Model:
    def __init__(self, folder: str) -> None:
        self.estimator = load(folder)

    def predict(self, views: Any, params: Any = None) -> Any:
        return self.estimator.transform(views)


def _load_pyfunc(folder: str) -> _Model:
    return _Model(folder)
