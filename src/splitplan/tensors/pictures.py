"""Picture files, and bringing their pixels to the size and the channels that a plan takes."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from splitplan.errors import InputError
from splitplan.files import PathLike, reading
from splitplan.formats import Format, identify_path, mismatch
from splitplan.units import format_shape

if TYPE_CHECKING:
    from PIL.Image import Image

_LETTERBOX_GREY = 114
"""As YOLO is trained."""
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
_DECODERS = {
    Format.JPEG: "JPEG",
    Format.PNG: "PNG",
    Format.BMP: "BMP",
    Format.GIF: "GIF",
    Format.TIFF: "TIFF",
    Format.WEBP: "WEBP",
    Format.NETPBM: "PPM",
}
"""Pillow has others, some of which start programs."""


@dataclass(frozen=True)
class Fitting:
    """The model sees an upright picture's point (x, y) at x · `scale_x` + `left`, and so on."""

    width: int
    height: int
    scale_x: float
    scale_y: float
    left: float
    top: float
    source: str = ""

    def to_picture(self, points: ArrayLike) -> NDArray[np.float64]:
        """From the model's pixels. The last axis has a point's x and y, or a box's corners."""
        if np.shape(points)[-1:] not in ((2,), (4,)) and np.size(points):
            raise InputError("to_picture takes rows of x, y or of x1, y1, x2, y2, without scores.")
        pairs = np.asarray(points, np.float64).reshape(-1, 2)
        mapped = (pairs - (self.left, self.top)) / (self.scale_x, self.scale_y)
        return mapped.reshape(np.shape(points))


def fitting_of(width: int, height: int, size: tuple[int, int], fit: str) -> Fitting:
    """`size` is the model's width and height."""
    columns, rows = size
    scales = columns / width, rows / height
    if fit == "crop":
        scale = max(scales)
        left, top = (columns - width * scale) / 2, (rows - height * scale) / 2
        return Fitting(width, height, scale, scale, left, top)
    if fit == "letterbox":
        wide, high = (max(1, round(side * min(scales))) for side in (width, height))
        left, top = round((columns - wide) / 2), round((rows - high) / 2)
        return Fitting(width, height, wide / width, high / height, left, top)
    return Fitting(width, height, *scales, 0, 0)


def is_picture(path: PathLike) -> bool:
    with reading(path):
        found = identify_path(path)
    return found in _DECODERS or (Path(path).suffix.lower() in SUFFIXES and not Path(path).is_dir())


def upright(picture: "Image", origin: str) -> NDArray[np.uint8]:
    """In RGB. Alpha is dropped, as training pipelines drop it."""
    from PIL import Image, ImageOps

    if picture.mode == "F":
        raise InputError(f"{origin} holds floats, whose range is unknown. Save it with 8 bits.")
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I"):  # 16 bits of grey, which Pillow would clip
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return np.asarray(picture.convert("RGB"))


def decoded(path: PathLike) -> NDArray[np.uint8]:
    from PIL import Image

    with reading(path), Path(path).open("rb") as file:
        if (found := identify_path(path)) and found not in _DECODERS:
            raise InputError(mismatch(path, found, "a picture"))
        try:
            picture = Image.open(file, formats=list(_DECODERS.values()))
            # A phone's JPEG may hold a depth map or a preview as further frames.
            if found != Format.JPEG and getattr(picture, "is_animated", False):
                warnings.warn(f"{path} has several frames; only the first is used.", stacklevel=1)
            return upright(picture, str(path))
        except InputError:
            raise
        except Image.DecompressionBombError as error:
            raise InputError(f"{path} is too large a picture: {error}") from None
        except (OSError, SyntaxError, ValueError, EOFError):
            raise InputError(f"{path} is a damaged picture, or none.") from None


def _pixels(values: NDArray[Any], origin: str) -> NDArray[Any]:
    """Height × width, or height × width × 3."""
    if values.dtype != np.uint8:
        raise InputError(
            f"{origin} holds {values.dtype}, but this plan takes a picture: uint8 pixels, not "
            "yet normalised."
        )
    pixels = values[0] if values.ndim == 4 and len(values) == 1 else values
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)) or not pixels.size:
        raise InputError(
            f"{origin} is {format_shape(values.shape)}, but a picture is height x width x 3, in "
            "RGB order."
        )
    return pixels


def fitted(
    values: NDArray[Any], height: int, width: int, channels: int, fit: str, origin: str
) -> NDArray[Any]:
    """As height × width × channels. Sizes change by Pillow's bilinear filter."""
    pixels = _pixels(values, origin)
    if pixels.shape == ((height, width, 3) if channels == 3 else (height, width)):
        return np.ascontiguousarray(pixels).reshape(height, width, channels)
    from PIL import Image, ImageOps

    picture = Image.fromarray(pixels).convert("RGB" if channels == 3 else "L")
    size, bilinear = (width, height), Image.Resampling.BILINEAR
    if fit == "crop":
        picture = ImageOps.fit(picture, size, bilinear)
    elif fit == "letterbox":
        box = fitting_of(*picture.size, size, fit)
        inner = round(box.width * box.scale_x), round(box.height * box.scale_y)
        content = picture.resize(inner, bilinear)
        picture = Image.new(picture.mode, size, (_LETTERBOX_GREY,) * channels)
        picture.paste(content, (int(box.left), int(box.top)))
    else:
        picture = picture.resize(size, bilinear)
    return np.asarray(picture).reshape(height, width, channels)
