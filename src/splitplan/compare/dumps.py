"""Comparing two collections of layer dumps, paired by name."""

import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from splitplan.compare.api import Settings, compare_stored
from splitplan.compare.verdict import Comparison
from splitplan.errors import InputError
from splitplan.files import PathLike
from splitplan.progress import Progress
from splitplan.tensors.archive import members

_ASCEND_DEVICE = re.compile(r"[^.]+\.(?P<middle>.+\.\d+)\.(?P<time>\d+)\.output\.(?P<index>\d+)")
_ASCEND_REFERENCE = re.compile(r"(?P<name>.+)\.(?P<index>\d+)\.(?P<time>\d+)")


@dataclass(frozen=True)
class TensorResult:
    """`comparison` is None, and `error` says why, where the pair could not be read."""

    name: str
    actual: str
    reference: str
    passed: bool
    comparison: Comparison | None
    error: str | None


@dataclass(frozen=True)
class DumpComparison:
    passed: bool
    first_divergence: str | None
    tensors: list[TensorResult]
    unpaired_actual: list[str]
    unpaired_reference: list[str]


def _stem(file: str) -> str:
    return re.sub(r"\.(npy|pb|bin|raw|dat)$", "", file, flags=re.IGNORECASE)


def _base(file: str) -> str:
    return posixpath.basename(_stem(file))


def _plain(name: str) -> str:
    """Dump tools write an operator's separators as underscores."""
    return re.sub(r"[./\\: ]", "_", name).casefold()


def _ascend_names(file: str, *, stream: bool) -> str:
    """The stream number is optional, so a device dump's name has two readings."""
    if match := _ASCEND_DEVICE.fullmatch(_base(file)):
        name = re.sub(r"(\.\d+){1,2}$" if stream else r"\.\d+$", "", match["middle"])
    elif match := _ASCEND_REFERENCE.fullmatch(_base(file)):
        name = match["name"]
    else:
        return _base(file)
    return f"{name}.{match['index']}"


def _in_run_order(files: Iterable[str]) -> list[str]:
    def time(file: str) -> int:
        match = _ASCEND_DEVICE.fullmatch(_base(file))
        return int(match["time"]) if match else 0

    return sorted(files, key=time)


def pair_names(actual: list[str], reference: list[str]) -> dict[str, tuple[str, str]]:
    """For each actual file that has one, its tensor's name and its reference file."""
    pairs: dict[str, tuple[str, str]] = {}

    def match_by(
        name_of: Callable[[str], str], key: Callable[[str], str], *, repeats: bool
    ) -> None:
        taken = {file for _, file in pairs.values()}
        waiting: defaultdict[str, tuple[list[str], deque[str]]] = defaultdict(lambda: ([], deque()))
        for side, files, done in ((0, actual, pairs), (1, reference, taken)):
            for file in files:
                if file not in done:
                    waiting[key(name_of(file))][side].append(file)
        for ours, theirs in waiting.values():
            if repeats or len(ours) == len(theirs) == 1:
                pairs.update({a: (name_of(a), b) for a, b in zip(ours, theirs, strict=False)})

    match_by(_stem, str, repeats=False)
    match_by(str, str, repeats=False)  # one stem in several formats
    match_by(_stem, _plain, repeats=False)
    match_by(_base, _plain, repeats=False)
    if any(_ASCEND_DEVICE.fullmatch(_base(file)) for file in (*actual, *reference)):
        # An operator that ran twice has two dumps, which pair in order.
        match_by(lambda file: _ascend_names(file, stream=False), _plain, repeats=True)
        match_by(lambda file: _ascend_names(file, stream=True), _plain, repeats=True)
    return {file: pairs[file] for file in actual if file in pairs}


def compare_dumps(
    actual: PathLike, reference: PathLike, *, progress: Progress | None = None, **options: Any
) -> DumpComparison:
    """Compare two folders or archives, tensor by tensor, with the options of `compare_arrays`."""
    settings = Settings.parse(**options)
    results: list[TensorResult] = []
    with ExitStack() as stack:
        ours, theirs = members(actual, stack), members(reference, stack)
        pairs = pair_names(_in_run_order(ours), _in_run_order(theirs))
        if not pairs:
            raise InputError(
                f"{actual} ({len(ours)} tensors, such as {next(iter(ours))}) and {reference} "
                f"({len(theirs)}, such as {next(iter(theirs))}) have no name in common."
            )
        for file, (name, other) in pairs.items():
            if progress:
                progress(len(results), len(pairs))
            try:
                with ExitStack() as inner:
                    result = compare_stored(ours[file](inner), theirs[other](inner), settings)
                results.append(TensorResult(name, file, other, result.passed, result, None))
            except InputError as error:
                results.append(TensorResult(name, file, other, False, None, str(error)))
    paired = {result.reference for result in results}
    return DumpComparison(
        passed=all(result.passed for result in results),
        first_divergence=next((result.name for result in results if not result.passed), None),
        tensors=results,
        unpaired_actual=[file for file in ours if file not in pairs],
        unpaired_reference=[file for file in theirs if file not in paired],
    )
