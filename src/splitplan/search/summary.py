"""Working out a plan's predicted figures and its reasons."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from splitplan.graph.picture import model_input_shapes
from splitplan.hardware.cluster import thread_mismatches
from splitplan.hardware.latency import TERMS
from splitplan.operators.registry import type_of
from splitplan.planning.flow import Flow, energy_j, flow, limit, overloaded, peak, running
from splitplan.planning.goal import Goal
from splitplan.planning.layout import Lane, Layout
from splitplan.planning.simulator import Outcome, Simulator
from splitplan.planning.workload import Workload
from splitplan.schedule.summary import (
    WORTHWHILE_SPEEDUP,
    BarrierNote,
    Baseline,
    DeviceSummary,
    LaneSummary,
    StageSummary,
    Summary,
)
from splitplan.search.baselines import LABELS
from splitplan.search.bound import fps_bound, lower_bound_s
from splitplan.search.labels import axis_label, note_of
from splitplan.search.streams import StreamSearch
from splitplan.search.unmeasured import unmeasured_share
from splitplan.units import format_duration

WHOLE_FRAMES = "whole_frames"


def _int8_assumptions(simulator: Simulator) -> list[str]:
    work = dict(zip(TERMS, simulator.workload.whole_work, strict=True))
    models = {device.model.name: device.model for device in simulator.cluster.devices}
    return [
        f"The latency model {name} has no price for {', '.join(terms)}, so those int8 kernels are "
        "assumed to take as long as float ones. `splitplan calibrate` measures them."
        for name, model in models.items()
        if (terms := model.assumed_terms(work))
    ]


def _split_fraction(simulator: Simulator, outcome: Outcome) -> float:
    shards = (shard for own in outcome.lowered.shards for shard in own)
    bands = {band for shard in shards for band in shard.regions.computed}
    parts = Counter(recipe.index for recipe, rows in bands if rows.height < recipe.rows)
    flops = simulator.workload.flops
    return sum(flops[index] for index, count in parts.items() if count > 1) / max(1, sum(flops))


def _losses_s(simulator: Simulator, layout: Layout, outcome: Outcome) -> dict[str, float]:
    """What each cause adds to a perfect split, found by taking the causes away in turn."""
    cluster = simulator.cluster
    wide = replace(
        cluster, devices=tuple(replace(d, bandwidth_bps=math.inf) for d in cluster.devices)
    )
    wide_s, instant_s = (
        simulator.on(other).run(layout).latency_s
        for other in (wide, replace(wide, link_latency_s=0))
    )
    speeds = 1 / simulator.whole_s
    balanced_s = (
        sum(speeds[c.device] * (c.end_s - c.start_s) for c in outcome.computes) / speeds.sum()
    )
    losses = {
        "bandwidth": outcome.latency_s - wide_s,
        "link latency": wide_s - instant_s,
        "idle devices and uneven rows": instant_s - balanced_s,
        "recomputed halos and calls": balanced_s - 1 / speeds.sum(),
    }
    return {cause: max(0.0, float(loss)) for cause, loss in losses.items()}


def _mostly_uncuttable(workload: Workload) -> bool:
    cuttable = 0
    for index, node in enumerate(workload.graph.nodes):
        cuts = [placements[node.outputs[0]].cut for placements in workload.ways.placements.values()]
        if any(workload.recipes.get(index, cut).cut for cut in cuts):
            cuttable += workload.flops[index]
    return 2 * cuttable < sum(workload.flops)


def _limits(workload: Workload, losses_s: dict[str, float]) -> str:
    if _mostly_uncuttable(workload):
        return "Most of the work cannot be cut: it is in barriers."
    ranked = sorted(losses_s.items(), key=lambda item: -item[1])
    causes = ", ".join(f"{cause} {format_duration(loss)}" for cause, loss in ranked if loss > 1e-6)
    return f"What limits it, against a perfect split: {causes or 'nothing'}."


def _searched_reason(
    workload: Workload, latency_s: float, baselines: list[Baseline], limits: str
) -> str:
    """Only a search has seen enough layouts to speak of splitting as such."""
    single = baselines[0]
    too_large = [other for other in baselines if not other.fits_memory]
    if not single.fits_memory and latency_s > single.latency_s:
        return "Memory limits the plan: it is split so as to fit, not to be faster."
    if any(WORTHWHILE_SPEEDUP * other.latency_s <= latency_s for other in too_large):
        return "Memory limits the plan: a baseline is faster, and does not fit."
    if single.latency_s >= WORTHWHILE_SPEEDUP * latency_s or _mostly_uncuttable(workload):
        return limits
    if too_large:
        return "Splitting does not pay here within the memory limits, which rule out some splits."
    return "Splitting does not pay here: exchanges and calls cost about what they save, or more."


def _fixed_reason(strategy: str | None, outcome: Outcome, single: Baseline, limits: str) -> str:
    """Of a layout that was named or loaded: another may do far better."""
    subject = f"The {strategy} strategy" if strategy else "This saved plan"
    rival = "the best single device" if single.fits_memory else "a single device with enough memory"
    advice = "Other splits may be faster: --strategy best searches for them."
    if len({computed.device for computed in outcome.computes}) == 1:
        return f"{subject} computes on one device. {advice}"
    if single.latency_s < outcome.latency_s:
        return f"{subject} is slower than {rival}. {limits} {advice}"
    if single.latency_s < WORTHWHILE_SPEEDUP * outcome.latency_s:
        return f"{subject} gains little on {rival}. {limits} {advice}"
    if strategy:
        return f"{subject} beats {rival}. {limits} {advice}"
    return limits


def _reason(
    workload: Workload,
    strategy: str | None,
    outcome: Outcome,
    baselines: list[Baseline],
    losses_s: dict[str, float],
) -> str:
    if len(outcome.lowered.schedule) == 1:
        return "There is one device, so nothing is split."
    limits = _limits(workload, losses_s)
    if strategy == "best":
        return _searched_reason(workload, outcome.latency_s, baselines, limits)
    return _fixed_reason(strategy, outcome, baselines[0], limits)


def _devices(simulator: Simulator, result: Flow) -> list[DeviceSummary]:
    """Times and bytes are for a frame that comes to the device."""
    summaries = []
    for index, device in enumerate(simulator.cluster.devices):
        used = peak(simulator, result.lanes, index)
        computes_s, sent = [], []
        for outcome in (lane.outcome for lane in result.lanes):
            computes_s.append(
                sum(c.end_s - c.start_s for c in outcome.computes if c.device == index)
            )
            sent.append(sum(t.size_bytes for t in outcome.transfers if t.sender == index))
        summaries.append(
            DeviceSummary(
                name=device.name,
                model=device.model.name,
                bandwidth_bps=device.bandwidth_bps,
                compute_s=max(computes_s),
                sent_bytes=max(sent),
                peak_memory_bytes=used.total,
                weight_bytes=used.weights,
                activation_bytes=used.activations,
                buffer_bytes=used.buffers,
                memory_limit_bytes=device.memory_bytes,
            )
        )
    return summaries


def _stages(simulator: Simulator, layout: Layout, outcome: Outcome) -> list[StageSummary]:
    workload, nodes, summaries = simulator.workload, simulator.graph.nodes, []
    times = [list[float]() for _ in layout.stages]
    for computed in outcome.computes:
        times[computed.stage] += computed.start_s, computed.end_s
    shards = {step.stage: shard for _, step, shard in outcome.lowered.computes()}
    for index, (stage, moments) in enumerate(zip(layout.stages, times, strict=True)):
        placements = workload.provision(stage.start, stage.stop, stage.way).placements
        summaries.append(
            StageSummary(
                first_node=nodes[stage.start].name,
                last_node=nodes[stage.stop - 1].name,
                nodes=stage.stop - stage.start,
                rows=tuple(rows for _, rows in sorted(zip(layout.order, stage.rows, strict=True))),
                start_s=min(moments),
                end_s=max(moments),
                axis=axis_label(workload, stage, shards[index].regions),
                placements=[note_of(name, p, stage) for name, p in placements.items()],
                border=stage.border,
            )
        )
    return summaries


def _barriers(workload: Workload) -> list[BarrierNote]:
    nodes = workload.graph.nodes
    return [
        BarrierNote(nodes[index].name, type_of(nodes[index]), reason)
        for index, reason in workload.ways.barriers.items()
    ]


def _kind(layout: Layout) -> str:
    users = {frozenset(i for i, rows in enumerate(s.rows) if rows) for s in layout.stages}
    if not any(stage.shared for stage in layout.stages):
        return "replica" if len(users) == 1 else "pipeline"
    groups = [group for group in users if len(group) > 1]
    return "mixture" if any(a.isdisjoint(b) for a in groups for b in groups) else "split"


def _lanes(simulator: Simulator, result: Flow) -> list[LaneSummary]:
    summaries = []
    for (lane, outcome, *_), fps in zip(result.lanes, result.lanes_fps, strict=True):
        used = sorted({computed.device for computed in outcome.computes})
        names = [simulator.cluster.devices[device].name for device in used]
        stages = _stages(simulator, lane.layout, outcome)
        kind = _kind(lane.layout)
        summaries.append(LaneSummary(names, kind, fps, outcome.latency_s, lane.in_flight, stages))
    return summaries


def _baselines(simulator: Simulator, layouts: dict[str, Layout]) -> list[Baseline]:
    flows = {name: flow([running(simulator, Lane(each))]) for name, each in layouts.items()}
    flows[WHOLE_FRAMES] = StreamSearch(simulator, Goal(), 0, None).whole_frames().flow
    labels, single_s = (
        LABELS | {WHOLE_FRAMES: "Whole frames on each device"},
        _alone_s(flows["single"]),
    )
    return [
        Baseline(
            name,
            labels[name],
            _alone_s(result),
            single_s / _alone_s(result) if _alone_s(result) else 1.0,
            not overloaded(simulator, result.lanes),
            result.fps,
        )
        for name, result in flows.items()
    ]


def _alone_s(result: Flow) -> float:
    return max(lane.outcome.latency_s for lane in result.lanes)


def summarise(
    model: str,
    simulator: Simulator,
    lanes: Sequence[Lane],
    goal: Goal,
    others: dict[str, Layout],
    strategy: str | None,
) -> Summary:
    """`strategy` is None for a saved plan, whose file does not say how it was found."""
    graph, cluster, layout = simulator.graph, simulator.cluster, lanes[0].layout
    result, baselines = (
        flow([running(simulator, lane) for lane in lanes]),
        _baselines(simulator, others),
    )
    outcome, latency_s, single_s = result.lanes[0].outcome, _alone_s(result), baselines[0].latency_s
    losses_s, summaries = _losses_s(simulator, layout, outcome), _lanes(simulator, result)
    if goal.streams and strategy in ("best", None):
        reason = (
            f"Its rate is {result.fps / fps_bound(simulator):.0%} of what the devices can compute."
        )
    else:
        reason = _reason(simulator.workload, strategy, outcome, baselines[:-1], losses_s)
    return Summary(
        model=model,
        input_shapes=model_input_shapes(graph),
        latency_s=latency_s,
        single_device_s=single_s,
        speedup=single_s / latency_s if latency_s else 1.0,
        lower_bound_s=lower_bound_s(simulator),
        split_flops_fraction=_split_fraction(simulator, outcome),
        reason=reason,
        losses_s=losses_s,
        baselines=baselines,
        order=layout.order,
        stages=summaries[0].stages,
        devices=_devices(simulator, result),
        barriers=_barriers(simulator.workload),
        timeline=[span for lane in result.lanes for span in lane.outcome.timeline()],
        wire=simulator.cluster.wire,
        image=graph.picture,
        objective=goal.objective,
        fps=result.fps,
        fps_bound=fps_bound(simulator),
        fps_limit=limit(cluster, result),
        loaded_latency_s=result.loaded_latency_s,
        energy_j=energy_j(cluster, result),
        lanes=summaries,
        unmeasured_share=unmeasured_share(simulator, (lane.outcome for lane in result.lanes)),
        published_models=simulator.cluster.published_models,
        assumptions=thread_mismatches(simulator.cluster.devices) + _int8_assumptions(simulator),
    )
