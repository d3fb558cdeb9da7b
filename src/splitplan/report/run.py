"""The terminal view of a run."""

from collections.abc import Sequence

from splitplan.report.terminal import say, say_basis, show_table
from splitplan.runtime.runner import RunResult
from splitplan.units import format_duration, format_size


def headline(result: RunResult) -> str:
    frames = f"the median of {result.frames:,} frames" if result.frames > 1 else "one frame"
    return f"Measured {format_duration(result.latency_s)} ({frames}, warm)."


def show_run(result: RunResult, published_models: Sequence[str]) -> None:
    show_table(
        [">Stage", "Up to node", ">Measured", ">Predicted"],
        (
            [
                str(index),
                stage.last_node,
                *map(format_duration, (stage.measured_s, stage.predicted_s)),
            ]
            for index, stage in enumerate(result.stages)
        ),
    )
    say()
    show_table(
        ["Device", ">Threads", ">Compute", ">Predicted", ">Waiting", ">Memory", ">Predicted"],
        (
            [
                d.name,
                str(d.threads),
                *map(format_duration, (d.compute_s, d.predicted_compute_s, d.wait_s)),
                "" if d.peak_memory_bytes is None else format_size(d.peak_memory_bytes),
                format_size(d.predicted_peak_memory_bytes),
            ]
            for d in result.devices
        ),
    )
    say()
    for failure in result.failures:
        say(f"{failure} The run went on without it.", "yellow")
    for warning in result.warnings:
        say(warning, "yellow")
    say(f"{headline(result)} Predicted {format_duration(result.predicted_s)}.", "bold")
    say_basis(published_models)
