"""A plan's predicted figures and its reasons."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from splitplan.graph.counting import flops_and_macs
from splitplan.graph.network import Graph
from splitplan.hardware.cluster import thread_mismatches
from splitplan.planning.baselines import LABELS, lower_bound_s
from splitplan.planning.layout import Layout
from splitplan.planning.simulator import Outcome, Simulator
from splitplan.planning.steps import Span
from splitplan.units import format_duration

WORTHWHILE_SPEEDUP = 1.05


@dataclass(frozen=True)
class DeviceSummary:
    name: str
    model: str
    bandwidth_bps: float
    compute_s: float
    sent_bytes: int
    peak_memory_bytes: int
    weight_bytes: int
    activation_bytes: int
    buffer_bytes: int
    memory_limit_bytes: int | None


@dataclass(frozen=True)
class StageSummary:
    """`rows` is by device, in the cluster's order."""

    first_node: str
    last_node: str
    nodes: int
    rows: tuple[int, ...]
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Baseline:
    name: str
    label: str
    latency_s: float
    speedup: float
    fits_memory: bool


@dataclass(frozen=True)
class BarrierNote:
    node: str
    type: str
    reason: str


@dataclass(frozen=True, repr=False)
class Summary:
    model: str
    input_shapes: dict[str, tuple[int, ...]]
    latency_s: float
    single_device_s: float
    speedup: float
    lower_bound_s: float
    split_flops_fraction: float
    reason: str
    losses_s: dict[str, float]
    baselines: list[Baseline]
    order: tuple[int, ...]
    stages: list[StageSummary]
    devices: list[DeviceSummary]
    barriers: list[BarrierNote]
    timeline: list[Span]
    published_models: tuple[str, ...]
    assumptions: list[str]

    def headline(self) -> str:
        gap = (
            f", {self.latency_s / self.lower_bound_s - 1:.0%} above the bound"
            if self.lower_bound_s
            else ""
        )
        gain = f"{self.speedup:.2f}× the best single device"
        return f"Predicted {format_duration(self.latency_s)}: {gain}{gap}."

    def ranking(self) -> list[tuple[str, float]]:
        """The plan, the baselines and the bound, each with its latency."""
        others = [
            (b.label + ", over memory" * (not b.fits_memory), b.latency_s) for b in self.baselines
        ]
        return [("This plan", self.latency_s), *others, ("Lower bound", self.lower_bound_s)]


def _split_fraction(simulator: Simulator, outcome: Outcome) -> float:
    graph = simulator.graph
    bands = {band for shard in outcome.shards.values() for band in shard.regions.computed.items()}
    distinct = Counter(index for index, _ in bands)  # a node repeated whole is not split
    flops = [flops_and_macs(node, graph)[0] for node in graph.nodes]
    return sum(flops[index] for index, count in distinct.items() if count > 1) / max(1, sum(flops))


def _losses_s(simulator: Simulator, layout: Layout, outcome: Outcome) -> dict[str, float]:
    """What each cause adds to a perfect split, found by taking the causes away in turn."""
    cluster = simulator.cluster
    wide = replace(
        cluster, devices=tuple(replace(d, bandwidth_bps=math.inf) for d in cluster.devices)
    )
    wide_s, instant_s = (
        Simulator(simulator.workload, other).run(layout).latency_s
        for other in (wide, replace(wide, link_latency_s=0))
    )
    speeds = 1 / simulator.whole_s
    balanced_s = (
        sum(speeds[d] * (end - start) for _, d, start, end in outcome.computes) / speeds.sum()
    )
    losses = {
        "bandwidth": outcome.latency_s - wide_s,
        "link latency": wide_s - instant_s,
        "idle devices and uneven rows": instant_s - balanced_s,
        "recomputed halos and calls": balanced_s - 1 / speeds.sum(),
    }
    return {cause: max(0.0, float(loss)) for cause, loss in losses.items()}


def _mostly_uncuttable(graph: Graph) -> bool:
    flops = [flops_and_macs(node, graph)[0] for node in graph.nodes]
    cuttable = sum(
        flops[i] for i, node in enumerate(graph.nodes[: graph.last_start]) if node.rows > 1
    )
    return 2 * cuttable < sum(flops)


def _limits(graph: Graph, losses_s: dict[str, float]) -> str:
    if _mostly_uncuttable(graph):
        return (
            "Most of the work cannot be cut by rows: it is in barriers, or on tensors without rows."
        )
    ranked = sorted(losses_s.items(), key=lambda item: -item[1])
    causes = ", ".join(f"{cause} {format_duration(loss)}" for cause, loss in ranked if loss > 1e-6)
    return f"What limits it, against a perfect split: {causes or 'nothing'}."


def _searched_reason(graph: Graph, latency_s: float, baselines: list[Baseline], limits: str) -> str:
    """Only a search has seen enough layouts to speak of splitting as such."""
    single = baselines[0]
    too_large = [other for other in baselines if not other.fits_memory]
    if not single.fits_memory and latency_s > single.latency_s:
        return "Memory limits the plan: it is split so as to fit, not to be faster."
    if any(WORTHWHILE_SPEEDUP * other.latency_s <= latency_s for other in too_large):
        return "Memory limits the plan: a baseline is faster, and does not fit."
    if single.latency_s >= WORTHWHILE_SPEEDUP * latency_s or _mostly_uncuttable(graph):
        return limits
    if too_large:
        return "Splitting does not pay here within the memory limits, which rule out some splits."
    return "Splitting does not pay here: exchanges and calls cost about what they save, or more."


def _fixed_reason(strategy: str | None, outcome: Outcome, single: Baseline, limits: str) -> str:
    """Of a layout that was named or loaded: another may do far better."""
    subject = f"The {strategy} strategy" if strategy else "This saved plan"
    rival = "the best single device" if single.fits_memory else "a single device with enough memory"
    advice = "Other splits may be faster: --strategy best searches for them."
    if len({device for _, device in outcome.shards}) == 1:
        return f"{subject} computes on one device. {advice}"
    if single.latency_s < outcome.latency_s:
        return f"{subject} is slower than {rival}. {limits} {advice}"
    if single.latency_s < WORTHWHILE_SPEEDUP * outcome.latency_s:
        return f"{subject} gains little on {rival}. {limits} {advice}"
    if strategy:
        return f"{subject} beats {rival}. {limits} {advice}"
    return limits


def _reason(
    graph: Graph,
    strategy: str | None,
    outcome: Outcome,
    baselines: list[Baseline],
    losses_s: dict[str, float],
) -> str:
    if len(outcome.schedule) == 1:
        return "There is one device, so nothing is split."
    limits = _limits(graph, losses_s)
    if strategy == "best":
        return _searched_reason(graph, outcome.latency_s, baselines, limits)
    return _fixed_reason(strategy, outcome, baselines[0], limits)


def _devices(simulator: Simulator, outcome: Outcome) -> list[DeviceSummary]:
    tensors, summaries = simulator.graph.tensors, []
    for index, device in enumerate(simulator.cluster.devices):
        peak = simulator.workload.memory.peak(index, outcome.schedule, outcome.shards)
        sent = [send.band for send, sender, _, _ in outcome.transfers if sender == index]
        summaries.append(
            DeviceSummary(
                name=device.name,
                model=device.model.name,
                bandwidth_bps=device.bandwidth_bps,
                compute_s=sum(end - start for _, d, start, end in outcome.computes if d == index),
                sent_bytes=sum(tensors[band.tensor].bytes(band.stop - band.start) for band in sent),
                peak_memory_bytes=peak.total,
                weight_bytes=peak.weights,
                activation_bytes=peak.activations,
                buffer_bytes=peak.buffers,
                memory_limit_bytes=device.memory_bytes,
            )
        )
    return summaries


def _stages(simulator: Simulator, layout: Layout, outcome: Outcome) -> list[StageSummary]:
    nodes, times = simulator.graph.nodes, [list[float]() for _ in layout.stages]
    for stage, _, start, end in outcome.computes:
        times[stage] += start, end
    return [
        StageSummary(
            nodes[stage.start].name,
            nodes[stage.stop - 1].name,
            stage.stop - stage.start,
            tuple(rows for _, rows in sorted(zip(layout.order, stage.rows, strict=True))),
            min(moments),
            max(moments),
        )
        for stage, moments in zip(layout.stages, times, strict=True)
    ]


def summarise(
    model: str,
    simulator: Simulator,
    layout: Layout,
    others: dict[str, Layout],
    strategy: str | None,
) -> Summary:
    """`strategy` is None for a saved plan, whose file does not say how it was found."""
    graph, outcome = simulator.graph, simulator.run(layout)
    outcomes = {name: simulator.run(other) for name, other in others.items()}
    single_s = outcomes["single"].latency_s

    def speedup(result: Outcome) -> float:
        return single_s / result.latency_s if result.latency_s else 1.0

    baselines = [
        Baseline(name, LABELS[name], other.latency_s, speedup(other), not simulator.excess(other))
        for name, other in outcomes.items()
    ]
    losses_s = _losses_s(simulator, layout, outcome)
    return Summary(
        model=model,
        input_shapes={name: graph.tensors[name].dims for name in graph.inputs},
        latency_s=outcome.latency_s,
        single_device_s=single_s,
        speedup=speedup(outcome),
        lower_bound_s=lower_bound_s(simulator),
        split_flops_fraction=_split_fraction(simulator, outcome),
        reason=_reason(graph, strategy, outcome, baselines, losses_s),
        losses_s=losses_s,
        baselines=baselines,
        order=layout.order,
        stages=_stages(simulator, layout, outcome),
        devices=_devices(simulator, outcome),
        barriers=[BarrierNote(n.name, n.op, n.barrier) for n in graph.nodes if n.barrier],
        timeline=outcome.timeline(),
        published_models=simulator.cluster.published_models,
        assumptions=thread_mismatches(simulator.cluster.devices),
    )
