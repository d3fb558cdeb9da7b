"""Running a plan over files, a video or a camera."""

import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from splitplan.errors import InputError
from splitplan.files import PathLike, refuse_overwrite
from splitplan.frames.conform import Frame
from splitplan.frames.outputs import check_lone_target, save_outputs
from splitplan.frames.ports import Ports
from splitplan.frames.sources import Source
from splitplan.planning.goal import Goal, parse_goal
from splitplan.progress import Progress
from splitplan.runtime.refusal import Refused
from splitplan.runtime.results import RunResult
from splitplan.runtime.runner import Runner

if TYPE_CHECKING:
    from splitplan.search.api import Plan

MAX_REPEAT = 10**7

Naming = Callable[[str], Path | None]
"""From a frame's stem to the file of its outputs."""


class Batch(NamedTuple):
    """`views` are the files that the caller will write afterwards, such as a report."""

    input: PathLike | None
    output: PathLike | None
    repeat: int
    frames: int | None
    gates: Goal
    views: Sequence[PathLike | None] = ()


class Outcome(NamedTuple):
    """The figures of the good frames, and the error that names the bad ones."""

    result: RunResult
    failure: InputError | None


class _Turn(NamedTuple):
    label: str
    stem: str
    is_first: bool


def _naming(source: Source, target: PathLike | None, ports: Ports) -> Naming:
    if not target:
        return lambda _: None
    if source.is_lone:
        check_lone_target(Path(target), ports)
        return lambda _: Path(target)
    if Path(target).is_file():
        raise InputError(f"--output: {target} is a file, but there are many frames. Name a folder.")
    for stem, count in Counter(file.stem for file in source.files).most_common(1):
        if count > 1:
            raise InputError(
                f"--input: {count} frames are named {stem}, as their outputs would be."
            )
    suffix = ".npz" if len(ports.outputs) > 1 else ".npy"
    return lambda stem: Path(target, stem + suffix)


def _stream(
    runner: Runner, source: Source, naming: Naming, repeat: int, progress: Progress | None
) -> None:
    """The runner's thread reads and decodes the next frame while the ranks compute."""
    turns, done = deque[_Turn](), 0

    def frames() -> Iterator[Frame]:
        for label, stem, frame in source:
            for turn in range(repeat):
                turns.append(_Turn(label, stem, turn == 0))
                yield frame

    results = runner.stream(frames())
    while True:
        try:
            outputs = next(results)
        except StopIteration:
            return
        except Refused as error:
            if (turn := turns.popleft()).is_first:
                source.errors.append(Refused(f"{turn.label}: {error}"))
        else:
            if (turn := turns.popleft()).is_first and (file := naming(turn.stem)):
                save_outputs(file, outputs)
        done += 1
        if progress and source.count:
            progress(done, source.count * repeat)


def _warn_of_earlier_outputs(folder: Path) -> None:
    if earlier := sum(1 for _ in folder.glob("[0-9]" * 6 + "*.np[yz]")):
        warnings.warn(
            f"{folder} already holds {earlier:,} numbered outputs. Those that this run does not "
            "replace will stay among its own.",
            stacklevel=1,
        )


def run_batch(runner: Runner, batch: Batch, progress: Progress | None = None) -> Outcome:
    if not 1 <= batch.repeat <= MAX_REPEAT:
        raise InputError(f"--repeat: {batch.repeat} is not between 1 and {MAX_REPEAT:,}.")
    deployment = runner._deployment
    source = Source(batch.input, deployment.ports, batch.frames)
    naming = _naming(source, batch.output, deployment.ports)
    written: Sequence[PathLike | None] = [naming(file.stem) for file in source.files] or [
        batch.output
    ]
    read: Sequence[PathLike | None] = source.files or [None if source.is_live else batch.input]
    refuse_overwrite([*written, *batch.views], [*read, *deployment.files])
    if source.is_video and batch.output:
        _warn_of_earlier_outputs(Path(batch.output))
    endings = [KeyboardInterrupt] if source.is_live else []  # a camera has no other end
    with runner, suppress(*endings):
        _stream(runner, source, naming, batch.repeat, progress)
    failure = source.failure()
    if failure and not runner._flights.measurements.end_to_end_s:
        raise failure
    result = runner.result()
    misses = batch.gates.misses("measured", result.end_to_end_s, result.fps)
    misses += [str(failure)] if failure else []
    result = replace(
        result, dropped_frames=source.dropped, fits=source.fits, passed=not misses, misses=misses
    )
    return Outcome(result, failure)


def run(
    plan: "Plan | PathLike",
    input: PathLike | None = None,
    output: PathLike | None = None,
    *,
    repeat: int = 1,
    frames: int | None = None,
    max_latency: str | float | None = None,
    min_fps: float | None = None,
    **options: Any,
) -> RunResult:
    """Run what `--input` takes, or a seeded frame. `options` are those of `Runner`."""
    gates = parse_goal("latency", max_latency, min_fps)
    batch = Batch(input, output, repeat, frames, gates)
    result, failure = run_batch(Runner(plan, **options), batch)
    if failure:
        raise failure
    return result
