"""A plan as one self-contained HTML page, with no script."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from splitplan.report.trace import span_label
from splitplan.schedule.steps import Span
from splitplan.schedule.summary import Summary
from splitplan.units import format_bandwidth, format_duration, format_shape, format_size

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 62rem; margin: 1.5rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; margin: 0 } h2 { font-size: 1.05rem; margin: 1.5rem 0 .2rem }
p { margin: .25rem 0 } small { color: #566173; display: block; margin-bottom: .4rem }
table { width: 100%; border-collapse: collapse }
td { padding: 2px 10px 2px 0 } td.figure { text-align: right; white-space: nowrap }
.lane { position: relative; height: 20px; background: #f0f2f6 }
.lane div { position: absolute; top: 0; height: 100%; min-width: 1px; box-shadow: inset 1px 0 #fff }
.lane .send { top: 72%; height: 28%; box-shadow: none }
.stages { display: flex; gap: 3px; overflow-x: auto; text-align: center; font-size: 12px }
.stages > div { flex: 1 0 22px }
.bands { display: flex; flex-direction: column; height: 160px; color: #fff }
.bands div { display: grid; place-content: center; overflow: hidden; min-height: 0 }
.axis { writing-mode: vertical-rl; margin: 0 auto; color: #566173; white-space: nowrap }
.key { display: inline-block; width: .8em; height: .8em; margin: 0 .3em 0 .8em }
"""
_GREY, _DARK = "#9aa5b5", "#1c2430"


def _colour(device: int) -> str:
    return f"hsl({(212 + 137.5 * device) % 360:.0f} 55% 42%)"


def _block(start: float, size: float, total: float, colour: str, title: str, kind: str = "") -> str:
    left, width = (100 * value / (total or 1) for value in (start, size))
    style = f"left:{left:.3f}%;width:{width:.3f}%;background:{colour}"
    return f'<div class="{kind}" style="{style}" title="{escape(title)}"></div>'


def _lanes(title: str, caption: str, rows: Iterable[tuple[str, str, str]], width: int = 70) -> str:
    """Each row is a label, the blocks of its lane, and a figure."""
    body = "".join(
        f'<tr><td>{escape(label)}</td><td style="width:{width}%"><div class="lane">{blocks}</div>'
        f'</td><td class="figure">{figure}</td></tr>'
        for label, blocks, figure in rows
    )
    return f"<h2>{title}</h2><small>{caption}</small><table>{body}</table>"


def _bands(plan: Summary) -> str:
    columns = []
    for index, stage in enumerate(plan.stages):
        bands = "".join(
            f'<div style="flex:{rows} 0 0;background:{_colour(device)}">{rows}</div>'
            for device in plan.order
            if (rows := stage.rows[device])
        )
        title = escape(f"{stage.nodes} nodes, {stage.first_node} to {stage.last_node}")
        axis = f'<div class="axis">{stage.axis}</div>'
        columns.append(f'<div title="{title}"><div class="bands">{bands}</div>{index}{axis}</div>')
    key = "".join(
        f'<span class="key" style="background:{_colour(device)}"></span>'
        + escape(plan.devices[device].name)
        for device in plan.order
    )
    caption = f"Each is split by what stands below it. Top band first:{key}"
    heading = f"<h2>Bands of each stage</h2><small>{caption}</small>"
    return f'{heading}<div class="stages">{"".join(columns)}</div>'


def _timeline(plan: Summary, title: str, spans: Sequence[Span], total_s: float) -> str:
    names, rows = [device.name for device in plan.devices], []
    for device, name in enumerate(names):
        own = [(s, s.end_s - s.start_s) for s in spans if s.device == device]
        colours = {"compute": _colour(device), "send": _DARK, "wait": _GREY}
        blocks = "".join(
            _block(
                s.start_s,
                length,
                total_s,
                colours[s.kind],
                f"{span_label(s, names)}: {format_duration(length)}",
                s.kind,
            )
            for s, length in own
        )
        rows.append((name, blocks, format_duration(sum(n for s, n in own if s.kind == "compute"))))
    caption = f"0 to {format_duration(total_s)}. Compute in colour, sends black, waits grey."
    return _lanes(f"{title} timeline", caption, rows)


def _baselines(plan: Summary) -> str:
    ranking = plan.ranking()
    longest = max(seconds for _, seconds in ranking)
    rows = (
        (
            label,
            _block(0, seconds, longest, _GREY if place else _colour(0), label),
            format_duration(seconds),
        )
        for place, (label, seconds) in enumerate(ranking)
    )
    return _lanes("Baselines", "Predicted latency under the same simulator.", rows, 45)


def _memory(plan: Summary) -> str:
    most, rows = max(device.peak_memory_bytes for device in plan.devices), []
    for index, d in enumerate(plan.devices):
        blocks = (
            _block(0, d.weight_bytes, most, _colour(index), format_size(d.weight_bytes))
            + _block(
                d.weight_bytes, d.activation_bytes, most, _GREY, format_size(d.activation_bytes)
            )
            + _block(
                d.peak_memory_bytes - d.buffer_bytes,
                d.buffer_bytes,
                most,
                _DARK,
                format_size(d.buffer_bytes),
            )
        )
        limit = f" of {format_size(d.memory_limit_bytes)}" if d.memory_limit_bytes else ""
        rows.append((d.name, blocks, format_size(d.peak_memory_bytes) + limit))
    return _lanes(
        "Memory", "Predicted peak: weights in colour, activations grey, buffers black.", rows
    )


def html_page(
    plan: Summary,
    timelines: Mapping[str, Sequence[Span]],
    remark: str = "",
    notes: Sequence[str] = (),
) -> str:
    total_s = max(span.end_s for spans in timelines.values() for span in spans)
    shapes = ", ".join(map(format_shape, plan.input_shapes.values()))
    links = ", ".join(dict.fromkeys(format_bandwidth(d.bandwidth_bps) for d in plan.devices))
    basis = " The shipped latency models rest on a few published timings." * bool(
        plan.published_models
    )
    barriers = "".join(
        f"<p>{escape(f'{b.node} ({b.type}): {b.reason}')}.</p>" for b in plan.barriers
    )
    lanes = [
        f"A {lane.kind} on {', '.join(lane.devices)} takes {lane.fps:.3g} frames a second."
        for lane in plan.lanes
        if plan.streams
    ]
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width">',
        '<meta name="splitplan-format" content="1">',
        f"<title>{escape(plan.model)}: splitplan</title><style>{_STYLE}</style>",
        f"<h1>{escape(plan.model)} on {len(plan.devices)} devices</h1>",
        f"<small>Input {shapes}; planned for links of {links}.{basis}</small>",
        f"<p><b>{escape(remark)} {plan.headline()}</b></p>",
        *(f"<p>{escape(note)}</p>" for note in (*notes, plan.reason, plan.rate_remark(), *lanes)),
        *(f"<p>{escape(assumption)}</p>" for assumption in plan.assumptions),
        _bands(plan),
        *(_timeline(plan, title, spans, total_s) for title, spans in timelines.items()),
        _baselines(plan),
        _memory(plan),
        barriers
        and f"<h2>Barriers</h2><small>The rows do not run through these.</small>{barriers}",
    ]
    return "\n".join(parts) + "</html>\n"
