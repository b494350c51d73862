"""Deep latent variable path modelling, in one process or on a Ray cluster."""

import pkgutil
from typing import TYPE_CHECKING, Any

from dlvpm_dist.version import __version__ as __version__

if TYPE_CHECKING:
    from dlvpm_dist.errors import UserError as UserError
    from dlvpm_dist.estimator import DLVPM as DLVPM
    from dlvpm_dist.estimator import load as load
    from dlvpm_dist.maths.confounds import ConfoundRemoval as ConfoundRemoval
    from dlvpm_dist.pipeline.run import run as run

# Imported on first use, so that the command line starts without torch.
_MODULES = {
    "DLVPM": "estimator",
    "load": "estimator",
    "run": "pipeline.run",
    "ConfoundRemoval": "maths.confounds",
    "UserError": "errors",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_MODULES[name]}:{name}")
