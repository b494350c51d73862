"""Every benchmark in turn, which takes about three hours on two cores: make benchmarks

DLVPM_REFERENCE_DATA names the folder of public cohorts and slides. The tiling peers run only if
HISTOLAB_PYTHON or LAZYSLIDE_PYTHON names the Python of an environment that has them.
"""

import os
import subprocess
import sys
from pathlib import Path

from measuring import reference_data

SLIDE, TILES = (
    reference_data("slides_he", "CMU-1-Small-Region.svs"),
    reference_data("tiles_lung_he"),
)
PEERS = [
    f"--{peer}={python}"
    for peer in ("histolab", "lazyslide")
    if (python := os.environ.get(f"{peer.upper()}_PYTHON"))
]
BENCHMARKS = [
    *(
        [name]
        for name in (
            "accuracy",
            "findings",
            "large",
            "ablation",
            "training",
            "sweep",
            "cohorts",
            "analyses",
            "commands",
            "communication",
        )
    ),
    ["slides", "tiling", SLIDE, *PEERS],
    ["slides", "memory", SLIDE],
    ["slides", "augment", TILES],
    ["slides", "embed", TILES],
    ["twins"],
    ["spots"],
    ["prediction"],
]

for name, *arguments in BENCHMARKS:
    print("\n#", name, *arguments[:1], flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *arguments], check=True)
