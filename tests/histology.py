"""A tiny untrained backbone and small tiled cohorts, shared by the tests of Twins."""

import cv2
import numpy as np
import safetensors.torch
import torch

from dlvpm_dist.config.backbones import BackboneSettings
from dlvpm_dist.config.histology import Source, Twins
from dlvpm_dist.config.slides import Tiling
from dlvpm_dist.data.pieces import run_in_turn
from dlvpm_dist.models.backbone import Backbone
from dlvpm_dist.slides.patients import list_slides, tile_cohort, with_tiles
from dlvpm_dist.slides.tile_schedule import TileSchedule
from dlvpm_dist.training.twins import TwinsPlan

TINY = "test_resnet"


def tiny_backbone(input_size=32):
    torch.manual_seed(0)
    backbone = Backbone(BackboneSettings(backbone=TINY, input_size=input_size), pretrained=False)
    for layer in backbone.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.ones_(layer.weight)  # timm starts each residual branch at zero.
    return backbone


def write_tiny_weights(path):
    safetensors.torch.save_file(tiny_backbone().network.state_dict(), path)
    return str(path)


def textures(count, side, seed=0):
    """uint8 [count, side, side, 3], each with its own colour, grain and contrast."""
    random, images = np.random.default_rng(seed), []
    for _ in range(count):
        grain = random.normal(0, random.uniform(5, 60), (*[random.integers(3, 16)] * 2, 3))
        images.append(cv2.resize(grain, (side, side)) + random.uniform(60, 200, 3))
    return np.clip(images, 0, 255).astype(np.uint8)


def write_ready_tiles(folder, patients, each=3):
    images = iter(textures(len(patients) * each, 224))
    for patient in patients:
        (folder / patient).mkdir(parents=True)
        for number in range(each):
            cv2.imwrite(str(folder / patient / f"{number}.jpg"), next(images))
    return str(folder)


def tiled_patients(folder, count, each=3):
    ready = write_ready_tiles(folder / "ready", [f"P{i:02}" for i in range(count)], each)
    slides = list_slides(Source("tiles", ready))
    return with_tiles(tile_cohort(slides, str(folder / "tiles"), Tiling(), 0, run_in_turn))


def twins_plan(patients, batch_size, **keys):
    settings = Twins(**{"hidden": (24, 24), "steps": 8, "dropout": 0.2} | keys)
    return TwinsPlan(tiny_backbone(), settings, TileSchedule(patients, 20, batch_size, seed=0))
