import numpy as np
import pytest
from PIL import Image
from torch import nn

from recency.plumbing.errors import RecencyError
from recency.plumbing.seeds import stream
from recency.settings.schema import Vision
from recency.vision.images import load_images
from recency.vision.resnet import ResNet26


def load(source, classes=20):
    return load_images(Vision(source=str(source), classes=classes, images=5), stream(0))


def assert_each_class_has_its_own_images(images):
    assert images.pixels.shape == (20, 5, 3, 32, 32)
    assert (images.pixels == np.array(images.classes, int)[:, None, None, None, None]).all()


def test_an_image_folder(tmp_path):
    for label in range(21):
        (tmp_path / str(label)).mkdir()
        (tmp_path / str(label) / "notes.txt").write_text("not an image")
        for number in range(6):
            Image.new("L", (50, 40), label).save(tmp_path / str(label) / f"{number}.PNG")
    assert_each_class_has_its_own_images(load(tmp_path))
    with pytest.raises(RecencyError, match="has 21 classes"):
        load(tmp_path, 22)


def test_imagenet_32(tmp_path):
    for part in (1, 2):
        labels = stream(part).permutation(np.arange(75) % 25 + 1)
        data = np.repeat(labels[:, None], 3072, 1).astype(np.uint8)
        np.savez(tmp_path / f"train_data_batch_{part}.npz", data=data, labels=labels)
    assert_each_class_has_its_own_images(load(tmp_path))


def test_glyphs_need_no_download_and_vary():
    pixels = load("glyphs").pixels.reshape(100, -1)
    assert pixels.any(1).all() and len(np.unique(pixels, axis=0)) > 95


def test_the_network_has_26_layers():
    layers = [m for m in ResNet26(3, 16, 10).modules() if isinstance(m, nn.Conv2d | nn.Linear)]
    assert sum(getattr(layer, "kernel_size", None) != (1, 1) for layer in layers) == 26
