"""Running a plan over files."""

import itertools
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitplan.compare.api import save_bin
from splitplan.cutting.frames import Frame, FrameLike, make_frame
from splitplan.errors import InputError
from splitplan.files import PathLike, reading, refuse_overwrite, replacing
from splitplan.graph.network import Graph
from splitplan.progress import Progress
from splitplan.runtime.refusal import Refused
from splitplan.runtime.results import RunResult
from splitplan.runtime.runner import Runner
from splitplan.search.api import Plan, blueprint_of
from splitplan.tensors.archive import natural_order

MAX_REPEAT = 10**7
_FRAME_SUFFIXES = (".npy", ".npz", ".pb", ".bin", ".raw", ".dat")

Task = tuple[Path | None, Path | None]


def _check_single_target(target: Path, graph: Graph) -> None:
    suffix, count = target.suffix.lower(), len(graph.outputs)
    if target.is_dir():
        raise InputError(f"--output: {target} is a folder, but there is one frame. Name a file.")
    if suffix == ".npz":
        return
    if count > 1:
        raise InputError(f"--output: the model has {count} outputs, so name a .npz file.")
    if suffix != ".npy" and graph.tensors[graph.outputs[0]].dtype.kind == "O":
        raise InputError("--output: strings have no raw form, so name a .npy or .npz file.")


def _tasks(source: PathLike | None, target: PathLike | None, graph: Graph) -> list[Task]:
    """Each frame's file and its output's file."""
    if source is None or not Path(source).is_dir():
        if target:
            _check_single_target(Path(target), graph)
        return [(Path(source) if source else None, Path(target) if target else None)]
    with reading(source):
        files = [
            f
            for f in Path(source).iterdir()
            if f.suffix.lower() in _FRAME_SUFFIXES and not f.name.startswith(".")
        ]
    if not files:
        raise InputError(f"--input: {source} holds no {', '.join(_FRAME_SUFFIXES)} file.")
    stem, count = Counter(file.stem for file in files).most_common(1)[0]
    if count > 1:
        raise InputError(f"--input: {count} frames in {source} are named {stem}.")
    suffix = ".npz" if graph.outputs[1:] else ".npy"
    files.sort(key=lambda file: natural_order(file.name))
    return [(file, Path(target, file.stem + suffix) if target else None) for file in files]


def _storable(name: str, values: NDArray[Any]) -> NDArray[Any]:
    """NumPy would pickle Python's strings. Its own are padded with NULs to one width."""
    if values.dtype.kind != "O":
        return values
    if any(text.endswith("\0") for text in values.flat):
        raise InputError(f"Output {name} holds a string that ends in NUL, which .npy cannot store.")
    return values.astype(str)


def _save(path: Path, outputs: Frame) -> None:
    arrays = {name: _storable(name, values) for name, values in outputs.items()}
    if path.suffix.lower() == ".npz":
        # np.savez takes names as keywords, and so cannot store an output called "file".
        with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, values in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, values, allow_pickle=False)
        return
    (values,) = arrays.values()
    if values.dtype.kind == "U":
        with replacing(path) as file:
            np.save(file, values, allow_pickle=False)
    else:
        save_bin(path, values)


def _frames(tasks: Sequence[Task], first: Frame, repeat: int, graph: Graph) -> Iterator[FrameLike]:
    yield from itertools.repeat(first, repeat)
    for file, _ in tasks[1:]:
        try:
            frame: FrameLike = make_frame(graph, file)
        except InputError:
            frame = file  # the runner refuses it likewise, in its turn
        yield from itertools.repeat(frame, repeat)


def _streamed(
    runner: Runner, tasks: Sequence[Task], first: Frame, repeat: int, progress: Progress | None
) -> None:
    """A bad frame fails alone. Once the others are done, the first such is reported."""
    results = runner.stream(_frames(tasks, first, repeat, blueprint_of(runner.plan).graph))
    errors: dict[Path | None, InputError] = {}
    for done in range(len(tasks) * repeat):
        file, output = tasks[done // repeat]
        try:
            outputs = next(results)
        except Refused as error:
            errors.setdefault(file, Refused(f"{file or 'The seeded frame'}: {error}"))
        except InputError as error:
            errors.setdefault(file, error)
        except StopIteration:  # the last error was not a frame's own
            raise errors.popitem()[1] from None
        else:
            if output and done % repeat == 0:
                _save(output, outputs)
        if progress:
            progress(done + 1, len(tasks) * repeat)
    if errors:
        earliest, others = next(iter(errors.values())), len(errors) - 1
        raise InputError(f"{earliest} {others:,} more failed too.") if others else earliest


def run_files(
    runner: Runner,
    source: PathLike | None,
    target: PathLike | None,
    repeat: int,
    progress: Progress | None,
    views: Sequence[PathLike | None] = (),
) -> RunResult:
    """`views` are the files that the caller will write afterwards, such as a report."""
    if not 1 <= repeat <= MAX_REPEAT:
        raise InputError(f"--repeat: {repeat} is not between 1 and {MAX_REPEAT:,}.")
    blueprint = blueprint_of(runner.plan)
    tasks = _tasks(source, target, blueprint.graph)
    frames, results = zip(*tasks, strict=True)
    refuse_overwrite([*results, *views], [*frames, *runner._files])
    first = make_frame(blueprint.graph, frames[0])  # a bad one is refused before anything starts
    with runner:
        _streamed(runner, tasks, first, repeat, progress)
    return runner.result()


def run(
    plan: Plan | PathLike,
    input: PathLike | None = None,
    output: PathLike | None = None,
    *,
    repeat: int = 1,
    **options: Any,
) -> RunResult:
    """Run a frame, a folder of frames or a seeded frame. `options` are those of `Runner`."""
    return run_files(Runner(plan, **options), input, output, repeat, None)
