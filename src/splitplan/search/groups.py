"""The lanes that a group of devices can form: a replica, a pipeline, a split, or a mixture."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from splitplan.hardware.cluster import Device
from splitplan.planning.flow import Running, running
from splitplan.planning.layout import MAX_IN_FLIGHT, Lane, Layout, fault
from splitplan.planning.simulator import Simulator
from splitplan.schedule.steps import LEADER
from splitplan.search.baselines import baseline_layouts, single_devices
from splitplan.search.cuts import cuts_for_every_way, every_cut
from splitplan.search.objectives import period
from splitplan.search.pipelines import Pipelines
from splitplan.search.search import best_layout, refined, search

Group = tuple[int, ...]
_EVERY_ORDER_UP_TO = 3
_SMALL_GRAPH_NODES = 24
_RELAY_SLOWDOWN = 1e4


def _relaying(leader: Device) -> Device:
    """A leader that only hands frames on, as a device too slow to be given work."""
    model = leader.model
    prices_s = {t: model.price_s(t) for t in ("messages", "encoded_elements", "decoded_elements")}
    slow = replace(model, slope=model.slope * _RELAY_SLOWDOWN, prices_s=prices_s)
    return replace(leader, model=slow, memory_bytes=None)


class Groups:
    """Groups of like devices are searched once, on a cluster of their own with the leader."""

    def __init__(self, simulator: Simulator, effort: float) -> None:
        self._simulator, self._effort = simulator, effort
        workload = simulator.workload
        small = len(workload.graph.nodes) <= _SMALL_GRAPH_NODES
        self._cuts = (
            every_cut(workload) if small else cuts_for_every_way(workload, tight_memory=False)
        )
        self._layouts: dict[object, Layout] = {}
        self._lanes: dict[tuple[Group, bool], list[Running]] = {}
        self._singles = single_devices(simulator)

    def _own_simulator(self, members: Sequence[int], group: Group) -> Simulator:
        devices = [self._simulator.cluster.devices[device] for device in members]
        if LEADER not in group:
            devices[LEADER] = _relaying(devices[LEADER])
        return self._simulator.on(replace(self._simulator.cluster, devices=tuple(devices)))

    def _pipeline(self, own: Simulator, places: Sequence[int]) -> Layout:
        orders = [tuple(places), tuple(reversed(places))]
        if len(places) <= _EVERY_ORDER_UP_TO:
            orders = list(itertools.permutations(places))
        pipelines = Pipelines(own, self._cuts)
        return refined(own, self._cuts, map(pipelines.propose, orders), self._effort / 8, period)

    def _split(self, own: Simulator, whole_cluster: bool) -> Layout:
        seeds = baseline_layouts(own).values()
        if whole_cluster:
            return best_layout(own, seeds, self._effort, None)
        return search(own, seeds, effort=self._effort / 2)

    def _widened(self, layout: Layout, members: Sequence[int]) -> Layout:
        spare = [d for d in range(len(self._simulator.cluster.devices)) if d not in members]
        stages = (s._replace(rows=s.rows + (0,) * len(spare)) for s in layout.stages)
        order = (*(members[place] for place in layout.order), *spare)
        return Layout(tuple(stages), order, layout.via_leader)

    def _layout(self, group: Group, *, split: bool) -> Layout:
        devices = self._simulator.cluster.devices
        members = [LEADER, *(device for device in group if device != LEADER)]
        kinds = [
            (repr(devices[d].model), devices[d].bandwidth_bps, devices[d].memory_bytes)
            for d in members
        ]
        key = split, LEADER in group, *kinds
        if key not in self._layouts:
            own = self._own_simulator(members, group)
            if split:
                self._layouts[key] = self._split(own, len(group) == len(devices))
            else:
                self._layouts[key] = self._pipeline(own, sorted(map(members.index, group)))
        return self._widened(self._layouts[key], members)

    def lanes(self, group: Group, *, split: bool) -> list[Running]:
        """With each number of frames in flight that may be worth having."""
        if (group, split) in self._lanes:
            return self._lanes[group, split]
        if len(group) > 1:
            layouts = [self._layout(group, split=split)]
        else:
            layouts = [] if split else self._singles[group[0] : group[0] + 1]
        found = self._lanes[group, split] = []
        for layout in layouts:
            if any(
                fault(self._simulator.workload, s, layout.order.index(LEADER))
                for s in layout.stages
            ):
                continue
            one = running(self._simulator, Lane(layout, 1))
            enough = math.ceil(one.outcome.latency_s / max(one.loads_s.max(), 1e-12) - 1e-9)
            # One more hides the hand-over, which is not simulated.
            counts = range(1, min(max(2, enough), MAX_IN_FLIGHT) + 1)
            found += [one._replace(lane=Lane(layout, count)) for count in counts]
        return found
