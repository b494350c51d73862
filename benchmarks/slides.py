"""Tiling, augmentation and embedding against their peers, on one core.

    python benchmarks/slides.py tiling CMU-1-Small-Region.svs --histolab PYTHON --lazyslide PYTHON
    python benchmarks/slides.py memory CMU-1-Small-Region.svs
    python benchmarks/slides.py augment FOLDER_OF_224_PIXEL_JPEGS
    python benchmarks/slides.py embed FOLDER_OF_224_PIXEL_JPEGS

The tiling peers pin old libraries, so each runs from the Python of its own environment.
Times are CPU seconds after a warm-up, which other work on the machine disturbs least.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def timed(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def tile_with_dlvpm(slide, out, magnifications=(20,)):
    from dlvpm_dist.config.slides import Tiling
    from dlvpm_dist.slides.sources import SlideSource
    from dlvpm_dist.slides.tiling import tile_slide

    record = tile_slide(SlideSource("patient", slide), out, Tiling(magnifications=magnifications))
    return sum(shard.n_tiles for shard in record.shards)


def tile_with_histolab(slide, out):
    from histolab.masks import TissueMask
    from histolab.slide import Slide
    from histolab.tiler import GridTiler

    # It cannot write JPEG. Uncompressed TIFF costs it less than its default, PNG.
    tiler = GridTiler((224, 224), level=0, tissue_percent=50, suffix=".tiff")
    tiler.extract(Slide(slide, out), TissueMask(), log_level="ERROR")
    return len(os.listdir(out))


def tile_with_lazyslide(slide, out):
    import cv2
    import lazyslide
    from wsidata import open_wsi

    wsi = open_wsi(slide, reader="openslide", attach_thumbnail=False)
    lazyslide.pp.find_tissues(wsi)
    lazyslide.pp.tile_tissues(wsi, 224, mpp=0.5, background_fraction=0.5)
    for tile in wsi.iter.tile_images("tiles"):
        pixels = cv2.cvtColor(tile.image, cv2.COLOR_RGB2BGR)
        cv2.imwrite(f"{out}/{tile.x}-{tile.y}.jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])
    return len(os.listdir(out))


TILERS = {
    "dlvpm": tile_with_dlvpm,
    "dlvpm, x5 x10 x20": lambda slide, out: tile_with_dlvpm(slide, out, (5, 10, 20)),
    "histolab": tile_with_histolab,
    "lazyslide": tile_with_lazyslide,
}


def run_one_tiler(arguments):
    """Runs in a process of its own, so that the peak memory is the tiler's."""
    for slide in (arguments.warm_up, arguments.path):
        with tempfile.TemporaryDirectory() as out:
            seconds, tiles = timed(lambda slide=slide: TILERS[arguments.tiler](slide, out))
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(json.dumps({"seconds": seconds, "tiles": tiles, "peak_mb": int(peak) // 1024}))


def mosaic(small_slide, side, folder):
    """A real slide repeated to `side` pixels a side, as a x20 pyramid."""
    import numpy as np
    import openslide

    from dlvpm_dist.slides.pyramid import write_pyramid

    with openslide.OpenSlide(small_slide) as slide:
        patch = np.asarray(slide.read_region((0, 0), 0, slide.dimensions).convert("RGB"))
    growth = [(0, max(0, side - size)) for size in patch.shape[:2]]
    pixels = np.pad(patch, [*growth, (0, 0)], "wrap")[:side, :side]
    write_pyramid(f"{folder}/{side}.tif", pixels, 0.5, (1, 4, 16))
    return f"{folder}/{side}.tif"


def measure_tiler(python, tiler, slide, warm_up):
    command = [python, __file__, "one-tiler", slide, "--tiler", tiler, "--warm-up", warm_up]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    result = json.loads(output.splitlines()[-1])
    rate = result["tiles"] / result["seconds"]
    print(
        f"{tiler:18} {Path(slide).stem} px: {result['tiles']} tiles in {result['seconds']:.1f} s, "
        f"{rate:.0f} a second, peak {result['peak_mb']} MB",
        flush=True,
    )
    return rate


def tiling(arguments):
    with tempfile.TemporaryDirectory() as folder:
        slides = [mosaic(arguments.path, side, folder) for side in (20_000, 2_000)]
        ours = measure_tiler(sys.executable, "dlvpm", *slides)
        for peer in ("lazyslide", "histolab"):
            if python := getattr(arguments, peer):
                print(f"  dlvpm is {ours / measure_tiler(python, peer, *slides):.1f}x {peer}")


def memory(arguments):
    with tempfile.TemporaryDirectory() as folder:
        warm_up = mosaic(arguments.path, 2_000, folder)
        for side in (10_000, 20_000, 40_000):
            slide = mosaic(arguments.path, side, folder)
            measure_tiler(sys.executable, "dlvpm, x5 x10 x20", slide, warm_up)


def compare(contenders, count, unit, rounds=3):
    """Interleaved rounds, and the best of each."""
    seconds = [[timed(work)[0] for work in contenders.values()] for _ in range(rounds)]
    best = dict(zip(contenders, map(min, zip(*seconds, strict=True)), strict=True))
    peers = {name: value for name, value in best.items() if not name.startswith("dlvpm")}
    for name, value in best.items():
        ratios = [f"{peers[peer] / value:.2f}x {peer}" for peer in peers if name not in peers]
        print(f"{name:24} {count / value:6.0f} {unit} a second  {'; '.join(ratios)}")


def jpegs(folder):
    return [path.read_bytes() for path in sorted(Path(folder).rglob("*.jp*g"))]


def augment(arguments):
    from PIL import Image
    from torchvision import transforms

    from dlvpm_dist.slides.augment import augment_pairs

    # The peer is spared reflect fill, which torchvision does not offer.
    distort = transforms.Compose(
        [
            transforms.RandomAffine(
                20, (0.2, 0.2), (0.8, 1.2), 11.3, transforms.InterpolationMode.BILINEAR
            ),
            transforms.RandomHorizontalFlip(),
            transforms.ColorJitter(brightness=0.3),
            transforms.RandomGrayscale(0.5),
            transforms.PILToTensor(),
        ]
    )
    images = jpegs(arguments.path)

    def peer():
        for content in images:
            image = Image.open(io.BytesIO(content)).convert("RGB")
            distort(image), distort(image)

    def ours():
        for start in range(0, len(images), 100):
            batch = images[start : start + 100]
            augment_pairs(batch, range(start, start + len(batch)))

    compare({"torchvision on PIL": peer, "dlvpm": ours}, len(images), "pairs")


def embed(arguments):
    import timm
    import torch

    from dlvpm_dist.models import backbone as fast
    from dlvpm_dist.slides.images import decode_tiles

    images = jpegs(arguments.path)
    tiles = decode_tiles(images[:: max(1, len(images) // 64)][:64])
    backbone = fast.Backbone(fast.BackboneSettings(backbone=arguments.backbone))
    plain = timm.create_model(arguments.backbone, pretrained=True, num_classes=0).eval()

    @torch.inference_mode()
    def eager(batch_size):
        for batch in torch.from_numpy(tiles).split(batch_size):
            plain(backbone.normalize(batch).contiguous())

    contenders = {f"eager timm, batch {n}": lambda n=n: eager(n) for n in (4, 32)}
    for job, size in (("short", 0), ("long", fast.TILES_WORTH_COMPILING)):
        start = time.perf_counter()
        embedder = fast.Embedder(backbone, expected_tiles=size)
        embedder(tiles[:1])
        print(f"a {job} job starts in {time.perf_counter() - start:.0f} s")
        contenders[f"dlvpm, {job} job"] = lambda embedder=embedder: embedder(tiles)
    compare(contenders, len(tiles), "tiles")


if __name__ == "__main__":
    commands = {work.__name__: work for work in (tiling, memory, augment, embed)}
    commands["one-tiler"] = run_one_tiler
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("path")
    parser.add_argument("--backbone", default="efficientnet_b0.ra_in1k")
    for option in ("--histolab", "--lazyslide", "--tiler", "--warm-up"):
        parser.add_argument(option)
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    given = parser.parse_args()
    commands[given.command](given)
