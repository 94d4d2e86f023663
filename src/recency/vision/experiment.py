"""Train a ResNet from scratch on half of the classes, then the rest, and cache its features."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from recency.activations.positions import Frame
from recency.activations.staging import stage
from recency.activations.store import Labels
from recency.plumbing.errors import RecencyError
from recency.plumbing.hashing import hash_value
from recency.plumbing.seeds import stream
from recency.settings.schema import Vision
from recency.vision.images import load_images
from recency.vision.resnet import ResNet26

_BATCH = 64
_LR = 5e-3


def train_and_stage(vision: Vision, seed: int, device: torch.device, staging: Path) -> Labels:
    """Train a ResNet on each half of the classes in turn, and stage its held-out features.

    Args:
        vision: The recipe's `vision` section.
        seed: The seed of the choice of images, the initial weights and the order of training.
        device: The device to train on.
        staging: The folder that receives the batches of features, for `write_store`.

    Returns:
        The labels of the staged cache. Its rows are the fifth of each class's images that training
        never saw, and a row's alias is its class.
    """
    images = load_images(vision, stream(seed, "images"))
    pixels, kept = torch.from_numpy(images.pixels), vision.images // 5
    halves = dict(zip(("D1", "D2"), torch.arange(vision.classes).chunk(2), strict=True))
    torch.manual_seed(seed)
    model = ResNet26(pixels.shape[2], vision.width, vision.classes).to(device)

    def batch(part: Tensor) -> Tensor:
        return (part.to(device) / 127.5 - 1).contiguous(memory_format=torch.channels_last)

    classification = {}
    for name, classes in halves.items():
        inputs, targets = (
            pixels[classes, kept:].flatten(0, 1),
            classes.repeat_interleave(vision.images - kept),
        )
        splits = math.ceil(len(inputs) / _BATCH)
        orders = [torch.randperm(len(inputs)).tensor_split(splits) for _ in range(vision.epochs)]
        steps = [rows for order in orders for rows in order]
        optimizer = torch.optim.Adam(model.train().parameters(), _LR, fused=True)
        for step, rows in enumerate(tqdm(steps, f"resnet {name}", disable=None)):
            optimizer.param_groups[0]["lr"] = _LR * (1 - step / len(steps))
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(
                model(batch(inputs[rows])), targets[rows].to(device)
            )
            loss.backward()
            optimizer.step()
        if not loss.isfinite():
            raise RecencyError("The ResNet diverged. Try another seed or vision.width.")
        with torch.no_grad():
            guesses = torch.stack(
                [model.eval()(batch(p)).argmax(1).cpu() for p in pixels[:, :kept]]
            )
        right = (guesses == torch.arange(vision.classes)[:, None]).float()
        classification[f"after_{name}"] = {k: right[v].mean().item() for k, v in halves.items()}

    with torch.no_grad():
        for number, part in enumerate(pixels[:, :kept].flatten(0, 1).split(1024)):
            features = torch.stack(model.features(batch(part)))[:, None]
            stage(staging, 0, number * 1024, features.cpu().numpy(), None)
    depth = len(model.blocks)
    attributes = {
        "prompt": "[held-out images]",
        "model": "resnet-26",
        "revision": "",
        "weights_hash": hash_value([weight.tolist() for weight in model.parameters()]),
        "classification": classification,
        "cohort_names": list(halves),
    }
    cohorts = np.repeat(list(halves), vision.classes // 2 * kept).tolist()
    frame = Frame(depth, list(range(depth)), [0], ["[image mean]"], [True], last_token=0)
    return Labels(frame, np.repeat(images.classes, kept).tolist(), cohorts, attributes)
