"""Terminal views of a plan, its what-ifs and its verification."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from splitplan.report import phrases
from splitplan.report.terminal import say, say_basis, say_unwrapped, show_table
from splitplan.schedule.steps import Span
from splitplan.schedule.summary import Summary
from splitplan.search.advice import Advice
from splitplan.search.what_if import Point, WhatIf
from splitplan.units import format_bandwidth, format_duration, format_shape, format_size

if TYPE_CHECKING:
    from splitplan.cutting.closeness import OutputDrift
    from splitplan.cutting.proof import Difference
    from splitplan.cutting.verify import Verification

_TIMELINE_CELLS = 38
_NAME_WIDTH = 22
_LISTED_BARRIERS = 5


def _tail(name: str) -> str:
    return name if len(name) <= _NAME_WIDTH else ".." + name[2 - _NAME_WIDTH :]


def strip(spans: Sequence[Span], device: int, total_s: float) -> str:
    """One character for each slice of time: stages alternate between # and =."""
    cells = ["."] * _TIMELINE_CELLS
    for span in sorted(spans, key=lambda span: span.kind == "compute"):
        if span.kind != "wait" and device in (span.device, span.peer) and total_s:
            first, last = (round(t / total_s * _TIMELINE_CELLS) for t in (span.start_s, span.end_s))
            cells[first:last] = ("~" if span.stage is None else "#="[span.stage % 2]) * (
                last - first
            )
    return "".join(cells[:_TIMELINE_CELLS])


def _show_stages(plan: Summary) -> None:
    say(f"Bands, top first: {', '.join(plan.devices[device].name for device in plan.order)}")
    show_table(
        [">Stage", "Up to node", ">Nodes", "Split by", "Each band", ">Ends at"],
        (
            [
                str(index),
                _tail(stage.last_node),
                str(stage.nodes),
                f"{stage.axis} *" if stage.border else stage.axis,
                " ".join(f"{stage.sizes[device] or '-':>3}" for device in plan.order),
                format_duration(stage.end_s),
            ]
            for index, stage in enumerate(plan.stages)
        ),
    )
    if any(stage.border for stage in plan.stages):
        say("* Borders first, and the interior while they travel.")


def _show_lanes(plan: Summary) -> None:
    show_table(
        ["Lane", "Devices", ">Stages", ">In flight", ">Latency", ">Frames/s"],
        (
            [
                lane.kind,
                ", ".join(lane.devices),
                *map(str, (len(lane.stages), lane.in_flight)),
                format_duration(lane.latency_s),
                f"{lane.fps:.4g}",
            ]
            for lane in plan.lanes
        ),
    )
    if len(plan.stages) > 1:
        say()
        say("The first lane:")


def show_plan(plan: Summary) -> None:
    shapes = ", ".join(map(format_shape, plan.input_shapes.values()))
    links = dict.fromkeys(format_bandwidth(device.bandwidth_bps) for device in plan.devices)
    pictures = f" as {plan.image.order} pictures" if plan.image else ""
    wire = "" if plan.wire == "exact" else f" with the {plan.wire} wire"
    say(f"{plan.model} on {shapes}{pictures}, over {', '.join(links)}{wire}", "bold")
    if plan.streams:
        _show_lanes(plan)
    if not plan.streams or len(plan.stages) > 1:
        _show_stages(plan)
    say()
    show_table(
        ["Device", ">Timeline: #= compute, ~ link, . idle", ">Compute", ">Memory"],
        (
            [
                d.name,
                strip(plan.timeline, i, plan.latency_s),
                format_duration(d.compute_s),
                format_size(d.peak_memory_bytes),
            ]
            for i, d in enumerate(plan.devices)
        ),
    )
    say()
    show_table(["Predicted", ">Latency", ">Speed-up", ">Frames/s"], comparison_rows(plan))
    say()
    groups = plan.barrier_groups()
    for group in groups[:_LISTED_BARRIERS]:
        say(f"Barrier: {phrases.barrier_line(group)}")
    if len(groups) > _LISTED_BARRIERS:
        say(f"--json and --report list all {len(plan.barriers)} barriers.")
    say(plan.headline(), "bold")
    say(plan.reason)
    say(plan.rate_remark())
    if warning := phrases.unmeasured(plan):
        say(warning, "yellow")
    say_basis(plan.published_models)


def show_advice(plan: Summary, advice: Sequence[Advice]) -> None:
    say()
    if not advice:
        say(phrases.NO_ADVICE)
        return
    say("What to change, each alone, and what is then predicted:", "bold")
    for each in advice:
        say(f"{each.text}: {phrases.advised_figure(plan, each)}")
        if each.flags:
            say_unwrapped(f"    {each.how}", "cyan")
        else:
            say(f"    {each.how}", "cyan")


def comparison_rows(plan: Summary) -> list[tuple[str, str, str, str]]:
    return [
        (
            label,
            format_duration(seconds),
            f"{plan.single_device_s / seconds:.2f}×" if seconds else "",
            f"{fps:.4g}",
        )
        for label, seconds, fps in plan.ranking()
    ]


def _point_cells(result: WhatIf, point: Point) -> list[str]:
    if point.latency_s is None:
        return ["does not fit", ""]
    return [phrases.point_figure(result, point), f"{point.speedup:.2f}×"]


def show_what_if(result: WhatIf, devices: int) -> None:
    notes = {devices: "this cluster", devices + 1: "one more like the last"}
    say()
    show_table(
        [">Devices", ">Predicted", ">Speed-up", ""],
        (
            [str(p.devices), *_point_cells(result, p), notes.get(p.devices, "")]
            for p in result.by_devices
        ),
    )
    say(phrases.enough_devices(result))
    say()
    show_table(
        [">Bandwidth", ">Predicted", ">Speed-up"],
        (
            [format_bandwidth(p.bandwidth_bps or 0), *_point_cells(result, p)]
            for p in result.by_bandwidth
        ),
    )
    say(phrases.break_even(result))
    say()
    say("On this cluster, no plan beats these on both counts:")
    rows = ([phrases.as_a_cap(p.latency_s), f"{p.fps:.4g}"] for p in result.frontier)
    show_table([">Latency at full rate", ">Frames/s"], rows)


def _drift_row(output: "OutputDrift") -> list[str]:
    changed = f"{output.changed:,} of {output.elements:,}"
    return [
        output.name,
        f"{output.max_abs_error:.3g}",
        f"{output.relative_error:.2g}",
        f"{output.cosine:.6f}",
        changed,
    ]


def difference_text(difference: "Difference") -> str:
    first, last = difference.rows
    along = "" if difference.axis is None else f" of axis {difference.axis}"
    return f"FAIL at {difference.tensor}, rows {first} to {last}{along}: {difference.cause}."


def show_verification(result: "Verification") -> None:
    if result.outputs:
        show_table(
            ["Output, end to end", ">Moved by", ">Of its largest", ">Cosine", ">Values moved"],
            map(_drift_row, result.outputs),
        )
        say()
    for note in result.notes:
        say(note, "yellow")
    if difference := result.first_difference:
        say(difference_text(difference), "bold red")
        return
    say("PASS: given the unsplit model's own tensors, every shard agrees with it.", "bold green")
    say(
        f"Judged so, without optimisations, the largest error is {result.max_stage_error:.2g} of "
        f"a channel's largest value; the tolerance is {result.tolerance:.2g}."
    )
    if result.lossy_wire:
        say("The wire is lossy: run moves the outputs as above, within the gates.", "yellow")
    elif any(output.changed for output in result.outputs):
        say("The cut is right, yet rounding adds up: run moves the outputs as above.", "yellow")
