"""Running a plan over files."""

import zipfile
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitplan.compare.api import save_bin
from splitplan.cutting.frames import Frame, make_frame
from splitplan.errors import InputError
from splitplan.files import PathLike, reading, refuse_overwrite, replacing
from splitplan.graph.network import Graph
from splitplan.progress import Progress
from splitplan.runtime.refusal import Refused
from splitplan.runtime.runner import Runner, RunResult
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


def _infer(runner: Runner, frame: Frame, file: Path | None) -> Frame:
    try:
        return runner.infer(frame)
    except Refused as error:
        raise Refused(f"{file or 'The seeded frame'}: {error}") from None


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
    with ExitStack() as stack:
        for number, (file, output) in enumerate(tasks):
            frame = make_frame(blueprint.graph, file)
            if not number:  # a bad first frame is refused before anything starts
                stack.enter_context(runner)
            for turn in range(repeat):
                outputs = _infer(runner, frame, file)
                if output and not turn:
                    _save(output, outputs)
                if progress:
                    progress(number * repeat + turn + 1, len(tasks) * repeat)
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
