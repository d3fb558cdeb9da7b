"""Running a plan over files."""

import zipfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from splitplan.compare.api import save_bin
from splitplan.compare.archive import natural_order
from splitplan.errors import InputError
from splitplan.files import PathLike, reading, refuse_overwrite, replacing
from splitplan.planning.api import Plan
from splitplan.planning.frames import Frame, make_frame
from splitplan.planning.search import Progress
from splitplan.runtime.runner import Runner, RunResult

MAX_REPEAT = 10**7
_FRAME_SUFFIXES = (".npy", ".npz", ".bin", ".raw", ".dat")

Task = tuple[Path | None, Path | None]


def _tasks(source: PathLike | None, target: PathLike | None, outputs: list[str]) -> list[Task]:
    """Each frame's file and its output's file."""
    if source is None or not Path(source).is_dir():
        if target and Path(target).is_dir():
            raise InputError(
                f"--output: {target} is a folder, but there is one frame. Name a file."
            )
        if target and outputs[1:] and Path(target).suffix.lower() != ".npz":
            raise InputError(
                f"--output: the model has {len(outputs)} outputs, so name a .npz file."
            )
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
    suffix = ".npz" if outputs[1:] else ".npy"
    files.sort(key=lambda file: natural_order(file.name))
    return [(file, Path(target, file.stem + suffix) if target else None) for file in files]


def _save(path: Path, outputs: Frame) -> None:
    if path.suffix.lower() != ".npz":
        save_bin(path, *outputs.values())
        return
    # np.savez takes names as keywords, and so cannot store an output called "file".
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, values in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values)


def run_files(
    runner: Runner,
    source: PathLike | None,
    target: PathLike | None,
    repeat: int,
    progress: Progress | None,
) -> RunResult:
    if not 1 <= repeat <= MAX_REPEAT:
        raise InputError(f"--repeat: {repeat} is not between 1 and {MAX_REPEAT:,}.")
    blueprint = runner.plan._blueprint
    tasks = _tasks(source, target, blueprint.graph.outputs)
    refuse_overwrite([out for _, out in tasks], [*blueprint.files, *(f for f, _ in tasks)])
    with ExitStack() as stack:
        for number, (file, output) in enumerate(tasks):
            frame = make_frame(blueprint.graph, file)
            if not number:  # a bad first frame is refused before anything starts
                stack.enter_context(runner)
            for turn in range(repeat):
                outputs = runner.infer(frame)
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
