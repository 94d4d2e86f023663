"""Load classes of 32 x 32 images from drawn glyphs, an image folder or ImageNet-32."""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont, ImageOps

from recency.plumbing.errors import RecencyError, first_line
from recency.plumbing.files import locate
from recency.settings.schema import Vision

SIDE = 32
_FONTS = ("Sans", "Sans-Bold", "Sans-Oblique", "Serif", "Serif-Bold", "Serif-Italic", "SansMono")
_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")


@dataclass(frozen=True)
class Images:
    """A set of images with equally many in each class.

    Attributes:
        classes: The names of the classes, in random order.
        pixels: The images as uint8, of shape (class, image, channel, y, x).
    """

    classes: list[str]
    pixels: np.ndarray


def load_images(vision: Vision, rng: np.random.Generator) -> Images:
    """Choose `vision.classes` random classes of the source, with `vision.images` images each."""
    if vision.source == "glyphs":
        return _glyphs(vision, rng)
    folder = locate(vision.source)
    archives = sorted(folder.glob("*.npz"))
    try:
        return _imagenet(archives, vision, rng) if archives else _folder(folder, vision, rng)
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise RecencyError(
            f"Cannot read the images in {folder}: {first_line(error)}. Remove or replace that file."
        ) from None


def _choose(sizes: dict[str, int], vision: Vision, rng: np.random.Generator) -> list[str]:
    usable = sorted(name for name, size in sizes.items() if size >= vision.images)
    if len(usable) < vision.classes:
        raise RecencyError(
            f"{vision.source} has {len(usable)} classes with {vision.images} or more images, and "
            f"vision.classes is {vision.classes}. Lower vision.classes or vision.images. A source "
            "holds one folder per class, or ImageNet-32's .npz files (not its pickles)."
        )
    return rng.permutation(usable)[: vision.classes].tolist()


def _folder(folder: Path, vision: Vision, rng: np.random.Generator) -> Images:
    def pictures(group: Path) -> list[Path]:
        visible = (path for path in group.iterdir() if not path.name.startswith("."))
        return sorted(path for path in visible if path.suffix.lower() in _SUFFIXES)

    def read(path: Path) -> np.ndarray:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image).convert("RGB")
        return np.asarray(ImageOps.fit(upright, (SIDE, SIDE))).transpose(2, 0, 1)

    files = {group.name: pictures(group) for group in folder.iterdir() if group.is_dir()}
    classes = _choose({name: len(paths) for name, paths in files.items()}, vision, rng)
    picks = [(name, rng.permutation(len(files[name]))[: vision.images]) for name in classes]
    return Images(classes, np.array([[read(files[name][i]) for i in some] for name, some in picks]))


def _imagenet(archives: list[Path], vision: Vision, rng: np.random.Generator) -> Images:
    by_file = [np.load(path)["labels"].astype(str) for path in archives]
    labels = np.concatenate(by_file)
    classes = _choose(dict(zip(*np.unique(labels, return_counts=True), strict=True)), vision, rng)
    picks = np.array(
        [rng.permutation(np.flatnonzero(labels == c))[: vision.images] for c in classes]
    )
    pixels, start = np.zeros((*picks.shape, 3, SIDE, SIDE), np.uint8), 0
    for path, file_labels in zip(archives, by_file, strict=True):
        here = (picks >= start) & (picks < start + len(file_labels))
        pixels[here] = np.load(path)["data"][picks[here] - start].reshape(-1, 3, SIDE, SIDE)
        start += len(file_labels)
    return Images(classes, pixels)


def _glyphs(vision: Vision, rng: np.random.Generator) -> Images:
    paths = [f"{matplotlib.get_data_path()}/fonts/ttf/DejaVu{name}.ttf" for name in _FONTS]
    fonts = [ImageFont.truetype(path, 24) for path in paths]
    codes = set.intersection(*(set(FT2Font(path).get_charmap()) for path in paths))
    # Latin, Greek and Cyrillic share shapes, and one shape must not be two classes.
    shapes = {
        _draw(letter, fonts[0]).tobytes(): letter
        for letter in map(chr, sorted(codes, reverse=True))
        if letter.isalnum()
    }
    classes = _choose(dict.fromkeys(shapes.values(), vision.images), vision, rng)

    def variants(letter: str) -> Iterator[np.ndarray]:
        drawn = [_draw(letter, font) for font in fonts]
        for _ in range(vision.images):
            shift = tuple(rng.integers(-2, 3, 2).tolist())
            turned = drawn[rng.integers(len(drawn))].rotate(
                rng.uniform(-10, 10), Image.Resampling.BILINEAR, translate=shift
            )
            yield np.asarray(turned)[None]

    return Images(classes, np.array([list(variants(letter)) for letter in classes]))


def _draw(letter: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    image = Image.new("L", (SIDE, SIDE))
    ImageDraw.Draw(image).text((SIDE / 2, SIDE / 2), letter, 255, font, anchor="mm")
    return image
