"""A scale or a zero point: one number, or a .npy file with one for each channel."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from splitplan.errors import InputError
from splitplan.tensors.archive import open_single
from splitplan.tensors.encoding import ByChannel, Encoding, parse_encoding
from splitplan.tensors.storage import Storage

_MAX_CHANNELS = 2**18


def values_in(storage: Storage, flag: str) -> Any:
    if storage.dtype is None or storage.shape is None or storage.holds_strings:
        raise InputError(f"{flag}: {storage.name} does not declare numbers. Save it as .npy.")
    if math.prod(storage.shape) > _MAX_CHANNELS:
        raise InputError(f"{flag}: {storage.name} is above the limit of {_MAX_CHANNELS:,} values.")
    content = np.empty(storage.size_bytes, np.uint8)
    storage.read_into(content, 0)
    return content.view(storage.dtype).reshape(storage.shape)


def by_channel(given: Any, flag: str) -> ByChannel:
    try:
        values = np.asarray(given, np.float64)
    except (ValueError, TypeError):
        if not Path(given).exists():
            raise InputError(f"{flag}: {given} is neither a number nor a file.") from None
        with ExitStack() as stack:
            values = np.asarray(values_in(open_single(given, stack), flag), np.float64)
    if not np.isfinite(values).all() or (flag.endswith("scale") and not values.all()):
        raise InputError(
            f"{flag}: {given if values.size == 1 else 'a value'} is not a usable number."
        )
    if np.squeeze(values).ndim > 1 or not values.size:
        raise InputError(f"{flag}: give one value for each channel, along one axis.")
    return values.item() if values.size == 1 else tuple(values.ravel().tolist())


def encoding_of(prefix: str = "", **options: Any) -> Encoding:
    """Like `parse_encoding`, where the options may also name files."""
    for key in ("scale", "zero_point"):
        if options.get(key) is not None:
            options[key] = by_channel(options[key], f"--{prefix}{key.replace('_', '-')}")
    return parse_encoding(prefix, **options)
