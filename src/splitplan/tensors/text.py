"""A tensor as text, with one number a line, as in RKNN's snapshots."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from splitplan.errors import InputError

_TITLE_LINES = 3
_CHUNK_VALUES = 2**16
_HEAD_BYTES = 2**12
_PADDING = " \t\r\n,;\"'\u00a0"
_NUMERIC = re.compile(r"[-+−]?(\d[-+\d.,eE]*|\.\d[-+\deE]*|nan|inf(inity)?)", re.IGNORECASE)


def _entries(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each line's number and its content, without empty lines and comments."""
    for number, line in enumerate(lines, 1):
        if (content := line.strip(_PADDING)) and not content.startswith("#"):
            yield number, content


def starts_as_numbers(file: IO[bytes]) -> bool:
    """Whether text is a tensor and not a note. A lone number may well be a version."""
    lines = file.read(_HEAD_BYTES).decode("utf-8-sig", "replace").replace("\0", "").splitlines()
    numeric = [bool(_NUMERIC.fullmatch(content)) for _, content in _entries(lines)]
    return sum(numeric) > 1 and numeric.count(False) <= min(_TITLE_LINES + 1, sum(numeric) - 1)


def _not_a_number(name: str, number: int, content: str) -> InputError:
    advice = "A tensor as text has one number a line."
    if re.fullmatch(r"[-+]?[\d.]+,[-+\d.eE]+", content):
        advice = "Its comma may part two values or mark decimals. Write one a line, with points."
    return InputError(
        f"{name} is text, and line {number} is not a number: {content[:40]!r}. {advice}"
    )


def _values(lines: Iterable[str], name: str) -> Iterator[float]:
    titles_left = _TITLE_LINES
    for number, content in _entries(lines):
        try:
            yield float(content.replace("−", "-"))
            titles_left = 0
        except ValueError:
            if not (titles_left and re.search(r"[^\W\d_eE]", content)):
                raise _not_a_number(name, number, content) from None
            titles_left -= 1


def convert(file: IO[bytes], name: str, binary: IO[bytes]) -> int:
    """Write the values to `binary` as float64, and count them."""
    values, count = _values(io.TextIOWrapper(file, "utf-8-sig", "replace"), name), 0
    while len(chunk := np.fromiter(itertools.islice(values, _CHUNK_VALUES), np.float64)):
        binary.write(chunk.data)
        count += len(chunk)
    if not count:
        raise InputError(f"{name} is text, and has no line that is one number.")
    return count
