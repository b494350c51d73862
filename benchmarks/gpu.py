"""A GPU beside the same machine's cores. `make test-gpu` runs this after its checks.

python benchmarks/gpu.py [fits] [backbone]
"""

import numpy as np
import torch
from measuring import run_parts, timed

from dlvpm_dist import DLVPM
from dlvpm_dist.config.backbones import BackboneSettings
from dlvpm_dist.config.histology import Twins
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.maths.devices import in_full_precision
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.backbone import Backbone
from dlvpm_dist.models.twins.network import TilePairs, TwinNetwork
from dlvpm_dist.training.loop import Loop, Schedule

FITS = [(600, 2000, "default"), (20_000, 2000, "default"), (5000, 10_000, "mlp")]
PAIRS = 64


def fits():
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    DLVPM(2, epochs=1, device="cuda").fit(Simulation(200, 20).tables())
    for samples, features, encoder in FITS:
        views = Simulation(samples, features, site_effect=0, nonlinear=True).tables()
        options = {"encoder": encoder} | ({"epochs": 10} if encoder == "mlp" else {})
        (slow, on_cpu), (quick, on_gpu) = (
            timed(DLVPM(3, device=device, **options).fit, views) for device in ("cpu", "cuda")
        )
        ours, theirs = (np.asarray(model.transform(views)["rna"]) for model in (on_cpu, on_gpu))
        least = min(np.corrcoef(a, b)[0, 1] for a, b in zip(ours.T, theirs.T, strict=True))
        print(
            f"{samples} x {features}, {encoder}: CPU {slow:.1f} s, GPU {quick:.1f} s, "
            f"{slow / quick:.1f}x; their DLVs correlate at {least:.4f} or more"
        )


def backbone():
    """Pairs of 224-pixel tiles a second, in Twins steps of EfficientNet-B0."""
    for device, half, steps in [("cpu", False, 1), ("cuda", False, 10), ("cuda", True, 10)]:
        network = Backbone(BackboneSettings(), pretrained=False, half_precision=half)
        network = TwinNetwork(network, Twins(), PAIRS // 4, 0, Reducer())
        network = network.to(device, memory_format=torch.channels_last).train()
        tiles = torch.randint(256, (2, PAIRS, 224, 224, 3), dtype=torch.uint8, device=device)
        pairs = TilePairs(tiles, torch.arange(PAIRS, device=device), PAIRS)
        loop = Loop(network, Schedule(2, 1e-5), Reducer(), 0)
        with in_full_precision():
            *_, last = loop.run(lambda epoch, batches=[pairs] * steps: batches, until=2)
        kind = "bfloat16" if half else "float32"
        print(f"Twins on {device} in {kind}: {steps * PAIRS / last.seconds:.0f} pairs a second")


if __name__ == "__main__":
    run_parts(fits, backbone)
