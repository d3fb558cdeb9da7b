"""The tensors in a folder, a .npz, a .zip or a .tar. Nothing is ever unpacked by its name."""

import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from splitplan.errors import InputError
from splitplan.files import PathLike, reading
from splitplan.formats import Format, identify_path, mismatch
from splitplan.tensors.storage import Storage, from_path, from_stream

MAX_TENSORS = 100_000
_ZIPS = (".npz", ".zip")
_TARS = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_NOTES = (".txt", ".csv", ".json", ".log", ".md", ".xml", ".ini", ".db")
_NOT_TENSORS = (*_NOTES, ".onnx", *_ZIPS, *_TARS)
_ARCHIVES = (Format.ZIP, Format.NPZ, Format.TAR, Format.GZIP, Format.COMPRESSED)

Opener = Callable[[ExitStack], Storage]


def is_collection(path: PathLike) -> bool:
    return Path(path).is_dir() or str(path).lower().endswith(_ZIPS + _TARS)


def natural_order(name: str) -> list[Any]:
    """Sorts layer2 before layer10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


@contextmanager
def _unpacking(path: PathLike) -> Iterator[None]:
    with reading(path):
        try:
            yield
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
            if (found := identify_path(path)) and found not in _ARCHIVES:
                raise InputError(mismatch(path, found, "an archive")) from None
            size = Path(path).stat().st_size
            cause = str(error).partition("\n")[0]
            raise InputError(f"{path} ({size:,} bytes) is not a whole archive: {cause}") from None


def members(path: PathLike, stack: ExitStack) -> dict[str, Opener]:
    """A way to open each tensor, by its relative name. A .npz keeps its own order."""

    def open_member(extract: Callable[[str], Any], name: str, inner: ExitStack) -> Storage:
        with _unpacking(path), extract(name) as stream:
            return from_stream(stream, f"{path}:{name}", inner)

    found: dict[str, Opener]
    with _unpacking(path):
        if Path(path).is_dir():
            files = (file for file in Path(path).rglob("*") if file.is_file())
            found = {file.relative_to(path).as_posix(): partial(from_path, file) for file in files}
        elif str(path).lower().endswith(_ZIPS):
            zipped = stack.enter_context(zipfile.ZipFile(path))
            names = [info.filename for info in zipped.infolist() if not info.is_dir()]
            found = {name: partial(open_member, zipped.open, name) for name in names}
        else:
            tar = stack.enter_context(tarfile.open(path))  # noqa: SIM115
            names = [info.name for info in tar if info.isfile()]
            found = {name: partial(open_member, tar.extractfile, name) for name in names}
    names = [
        name
        for name in found
        if not PurePosixPath(name).name.startswith(".") and not name.lower().endswith(_NOT_TENSORS)
    ]
    if not 1 <= len(names) <= MAX_TENSORS:
        raise InputError(f"{path} holds {len(names):,} tensors; it must hold 1 to {MAX_TENSORS:,}.")
    if not str(path).lower().endswith(".npz"):
        names.sort(key=natural_order)
    return {name: found[name] for name in names}


def open_single(path: PathLike, stack: ExitStack) -> Storage:
    """The one tensor at `path`."""
    if not is_collection(path):
        return from_path(path, stack)
    found = members(path, stack)
    if len(found) > 1:
        raise InputError(
            f"{path} holds {len(found)} tensors ({', '.join(list(found)[:4])}), where one is "
            f"needed."
        )
    return next(iter(found.values()))(stack)
