"""Bringing 8-bit pixels to the size and the channels that a plan takes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitplan.errors import InputError
from splitplan.units import format_shape

_LETTERBOX_GREY = 114
"""As YOLO is trained."""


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
        picture = ImageOps.pad(picture, size, bilinear, (_LETTERBOX_GREY,) * channels)
    else:
        picture = picture.resize(size, bilinear)
    return np.asarray(picture).reshape(height, width, channels)
