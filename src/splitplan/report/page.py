"""A plan or a run as one HTML file, with no script and no outside request."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from splitplan import units
from splitplan.report import charts, phrases
from splitplan.report.charts import Dot, Plot
from splitplan.report.terminal import printable
from splitplan.report.trace import span_label
from splitplan.schedule.summary import StageSummary, Summary
from splitplan.version import __version__

if TYPE_CHECKING:
    from splitplan.runtime.results import RunResult
    from splitplan.search.advice import Advice
    from splitplan.search.what_if import Point, Tradeoff, WhatIf

FORMAT_VERSION = 1


class _Band(NamedTuple):
    device: int
    first: int
    last: int


def _bands(stage: StageSummary, order: Sequence[int]) -> list[_Band]:
    stops = accumulate(stage.sizes[device] for device in order)
    return [
        _Band(device, stop - stage.sizes[device], stop - 1)
        for device, stop in zip(order, stops, strict=True)
        if stage.sizes[device]
    ]


def _height(plan: Summary, figures: "Summary | Point") -> float | None:
    return figures.fps if plan.objective == "throughput" else figures.latency_s


def _what_if_plot(
    plan: Summary, x: charts.Scale, points: Mapping[float, "Point"], own_x: float | None
) -> Plot:
    dots = [Dot(at, y) for at, point in points.items() if (y := _height(plan, point)) is not None]
    own = None if own_x is None else Dot(own_x, _height(plan, plan) or 0)
    label = "{:g}".format if plan.objective == "throughput" else units.format_duration
    return Plot(x, charts.linear([dot.y for dot in (*dots, own) if dot], label), dots, own)


def _devices_plot(plan: Summary, what_if: "WhatIf") -> Plot:
    x = charts.counts(point.devices for point in what_if.by_devices)
    return _what_if_plot(plan, x, {p.devices: p for p in what_if.by_devices}, len(plan.devices))


def _bandwidth_plot(plan: Summary, what_if: "WhatIf") -> Plot:
    tried = {point.bandwidth_bps: point for point in what_if.by_bandwidth if point.bandwidth_bps}
    links = {device.bandwidth_bps for device in plan.devices}
    x = charts.logarithmic([*tried, *links], lambda bps: f"{bps / 1e6:g}")
    return _what_if_plot(plan, x, tried, min(links) if len(links) == 1 else None)


def _frontier_plot(plan: Summary, frontier: Sequence["Tradeoff"]) -> Plot:
    dots = [Dot(point.latency_s, point.fps) for point in frontier]
    own = Dot(plan.loaded_latency_s, plan.fps)
    x = charts.linear((dot.x for dot in (*dots, own)), units.format_duration)
    return Plot(x, charts.linear((dot.y for dot in (*dots, own)), "{:g}".format), dots, own)


def _rendered(template: str, plan: Summary, **context: object) -> str:
    environment = Environment(
        loader=PackageLoader("splitplan.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": units.format_duration,
        "size": units.format_size,
        "bandwidth": units.format_bandwidth,
        "shape": units.format_shape,
        "rate": "{:.4g}".format,
        "percent": phrases.percent,
    }
    environment.globals |= {
        "charts": charts,
        "phrases": phrases,
        "bands": _bands,
        "span_label": span_label,
        "format_duration": units.format_duration,
        "plan": plan,
        "names": [device.name for device in plan.devices],
    }
    page = environment.get_template(template)
    return printable(page.render(version=__version__, format=FORMAT_VERSION, **context)) + "\n"


def plan_page(
    plan: Summary,
    advice: Sequence["Advice"] | None,
    what_if: "WhatIf | None",
    frontier: Sequence["Tradeoff"],
) -> str:
    plots = {"frontier": _frontier_plot(plan, frontier)} if frontier else {}
    if what_if:
        plots["devices"] = _devices_plot(plan, what_if)
        plots["bandwidth"] = _bandwidth_plot(plan, what_if)
    return _rendered(
        "plan.html", plan, advice=advice, what_if=what_if, frontier=frontier, plots=plots
    )


def run_page(plan: Summary, run: "RunResult", headline: str, mishaps: Sequence[str]) -> str:
    stages = [stage for lane in run.lanes for stage in lane.stages]
    largest_miss = max(stages, key=lambda stage: abs(stage.measured_s - stage.predicted_s))
    measured_bytes = {d.name: d.peak_memory_bytes for d in run.devices if d.peak_memory_bytes}
    return _rendered(
        "run.html",
        plan,
        run=run,
        headline=headline,
        mishaps=list(mishaps),
        timed_stages=stages,
        largest_miss=largest_miss,
        measured_bytes=measured_bytes,
    )
