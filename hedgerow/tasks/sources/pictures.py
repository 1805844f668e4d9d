"""Images as inputs: arrays of pixels, or files that are decoded only when they are needed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from hedgerow.errors import HedgerowError
from hedgerow.tasks.partitions import Indices
from hedgerow.tasks.schema import Form, Images, MisfitError
from hedgerow.tasks.sources.base import Features, blank_features, expect, log, mean_and_std
from hedgerow.tasks.sources.files import File

MAX_PIXELS = 80_000_000
_DEFAULT_SIDE = 64
_SAMPLE = 256
# Pillow would also hand PostScript to Ghostscript.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
)
_NOTES = frozenset({".txt", ".md"})


@dataclass(frozen=True)
class PixelArrays:
    pixels: NDArray[Any]
    """Examples x channels x height x width."""
    form: Images

    def describe(self, rows: Indices, least: int) -> Form:
        return self.form

    def encode(self, form: Form, rows: Indices) -> Features:
        form = expect(form, Images)
        if (form.shape, form.brightest) != (self.form.shape, self.form.brightest):
            raise MisfitError(
                f"these images have shape {self.form.shape} and pixels up to "
                f"{self.form.brightest}, but the schema has {form.shape} and {form.brightest}"
            )
        features = blank_features(len(rows), form)
        features[:] = self.pixels[rows]
        return _standardise(features, form)


@dataclass(frozen=True)
class ImageFiles:
    files: Sequence[File]
    side: int | None = None
    form: Images | None = None
    """Known beforehand for a built-in data set."""

    def describe(self, rows: Indices, least: int) -> Form:
        if self.form:
            return self.form
        sizes: Counter[tuple[int, int]] = Counter()
        colour = False
        for row in rows:
            with _opened(self.files[row]) as image:
                # Reading a PNG's EXIF would decode it, and only cameras turn their images.
                turned = image.format != "PNG" and _orientation(image) > 4
                sizes[(image.height, image.width) if turned else image.size] += 1
                colour |= Image.getmodebase(image.mode) != "L"
        size = sizes.most_common(1)[0][0]
        shrink = min(1, _DEFAULT_SIDE / max(size))
        width, height = (self.side or max(1, round(side * shrink)) for side in size)
        raw = Images(channels=3 if colour else 1, height=height, width=width, mean=0, std=1)
        mean, std = mean_and_std(self.encode(raw, rows[:: -(-len(rows) // _SAMPLE)]))
        return raw.model_copy(update={"mean": min(mean, 255.0), "std": std if std >= 0.01 else 1.0})

    def encode(self, form: Form, rows: Indices) -> Features:
        form = expect(form, Images)
        features = blank_features(len(rows), form)
        for place, row in enumerate(rows):
            with _opened(self.files[row]) as image:
                features[place] = _pixels(image, form)
        features *= form.brightest / 255
        return _standardise(features, form)


def only_images(files: Sequence[File], where: object) -> list[File]:
    images = [file for file in files if file.suffix in _SUFFIXES]
    if not images:
        raise HedgerowError(f"{where} holds no images ({', '.join(sorted(_SUFFIXES))})")
    if others := [file for file in files if file.suffix not in _SUFFIXES | _NOTES]:
        log.warning("files left out for not being images: %d, as %s", len(others), others[0].name)
    return images


def _standardise(features: Features, form: Images) -> Features:
    features -= form.mean
    features /= form.std
    return features


@contextmanager
def _opened(file: File) -> Iterator[Image.Image]:
    stream = BytesIO(file.read())
    try:
        with Image.open(stream, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"the limit is {MAX_PIXELS:,} pixels")
            yield image
    except UnidentifiedImageError as error:
        kinds = ", ".join(_FORMATS)
        raise HedgerowError(f"cannot read the image {file.name}: it is not {kinds}") from error
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise HedgerowError(f"cannot read the image {file.name}: {error}") from error


def _orientation(image: Image.Image) -> int:
    return int(image.getexif().get(ExifTags.Base.Orientation, 1))


def _pixels(image: Image.Image, form: Images) -> NDArray[Any]:
    # A large JPEG then decodes at a fraction of its size.
    image.draft(None, (2 * max(form.height, form.width),) * 2)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):  # `convert` would clip these at 255.
        deep = np.asarray(image)
        if image.mode == "F" or deep.min() < 0 or deep.max() >= 2**16:
            raise ValueError("its pixels are not whole numbers of 8 or 16 bits")
        # As floats, since a 12-bit scan would keep only its top four bits in a byte.
        image = Image.fromarray((deep / 257).astype(np.float32))
    else:
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert("RGB" if form.channels == 3 else "L")
    image = image.resize((form.width, form.height), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
