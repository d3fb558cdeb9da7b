"""Reading small text files, and writing files whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs

from splitplan.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn a failure to open or decode `path` into a message that names it."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def read_text(path: PathLike, limit_bytes: int) -> str:
    with reading(path):
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(limit_bytes + 1)
        if len(text) > limit_bytes:
            raise InputError(f"{path} is larger than the limit of {limit_bytes:,} bytes.")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is written in full."""
    try:
        if Path(path).exists() and not Path(path).is_file():  # such as a pipe or /dev/null
            with Path(path).open("wb") as stream:
                yield stream
            return
        target = Path(path).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".splitplan-{os.urandom(6).hex()}.part")
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except BrokenPipeError:
        raise  # a reader of standard output left, which is no fault of this file
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


def write_file(path: PathLike, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)


def cache_folder() -> Path:
    return Path(os.environ.get("SPLITPLAN_CACHE") or platformdirs.user_cache_dir("splitplan"))


def refuse_overwrite(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """Stop before an output takes the place of an input, or of another output."""
    taken = {Path(path).resolve() for path in inputs if path}
    folders = {path for path in taken if path.is_dir()}
    for path in filter(None, outputs):
        target = Path(path).resolve()
        if target in taken or (target.is_file() and not folders.isdisjoint(target.parents)):
            raise InputError(f"Writing {path} would replace a file in use. Choose another name.")
        taken.add(target)
