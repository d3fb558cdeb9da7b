"""What the terminal and the page say alike."""

import decimal
from typing import TYPE_CHECKING

from splitplan.schedule.summary import WORTHWHILE_SPEEDUP, BarrierGroup, Summary
from splitplan.units import format_bandwidth, format_duration

if TYPE_CHECKING:
    from splitplan.search.advice import Advice
    from splitplan.search.what_if import Point, WhatIf

_NOTABLE_SHARE = 0.1
_MARGIN = f"{WORTHWHILE_SPEEDUP - 1:.0%}"
NO_ADVICE = f"No change of link, wire, input, memory or boards that was tried gains {_MARGIN}."


def percent(share: float) -> str:
    return "under 1%" if share < 0.01 else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _change(before: float, after: float) -> str:
    if not before or abs(after / before - 1) < 0.005:
        return "the same"
    return f"{after / before:.1f}×" if after >= 2 * before else f"{after / before - 1:+.0%}"


def advised_figure(plan: Summary, advice: "Advice") -> str:
    """In the terms of what the plan is for."""
    latency, rate = format_duration(advice.latency_s), f"{advice.fps:.3g} frames/s"
    if advice.judged_by == "fps":
        return f"{rate} ({_change(plan.fps, advice.fps)}), each in {latency}"
    latency_s = plan.loaded_latency_s if plan.streams else plan.latency_s
    return f"{latency} ({_change(latency_s, advice.latency_s)})"


def as_a_cap(latency_s: float) -> str:
    """Rounded up, so that --max-latency allows the plan."""
    rounding = decimal.Context(4, decimal.ROUND_CEILING)
    return f"{float(rounding.create_decimal(latency_s * 1e3)):g} ms"


def barrier_line(group: BarrierGroup) -> str:
    share = percent(group.time_share)
    return f"{len(group.notes):,} × {group.type}, {share} of the time: {group.reasons}."


def unmeasured(plan: Summary) -> str:
    if plan.unmeasured_share < _NOTABLE_SHARE:
        return ""
    share = f"{plan.unmeasured_share:.0%} of the compute time"
    return f"{share} is for operators never measured: see calibrate --model."


def enough_devices(what_if: "WhatIf") -> str:
    if not what_if.enough_devices:
        return "The model fits on none of these."
    return f"The fewest devices within {_MARGIN} of the best of these: {what_if.enough_devices}."


def break_even(what_if: "WhatIf") -> str:
    subject = "using several devices" if what_if.objective == "throughput" else "splitting"
    if least := what_if.break_even_bandwidth_bps:
        bandwidth = format_bandwidth(least)
        return f"Break-even: {subject} gains {_MARGIN} or more from about {bandwidth}."
    return f"{subject.capitalize()} gains less than {_MARGIN} at every bandwidth tried."


def point_figure(what_if: "WhatIf", point: "Point") -> str:
    if what_if.objective == "throughput":
        return f"{point.fps:.3g} frames/s"
    return format_duration(point.latency_s or 0)
