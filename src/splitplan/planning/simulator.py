"""Pricing a schedule's steps."""

import heapq
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from splitplan.graph.network import Graph
from splitplan.graph.work import COPY_TERMS, GraphWork
from splitplan.hardware.cluster import Cluster
from splitplan.hardware.latency import TERMS
from splitplan.planning.layout import Layout
from splitplan.planning.lowering import LEADER, REMEMBERED_SHARDS, Lowering, Shard, Shards
from splitplan.planning.memory import MemoryModel
from splitplan.planning.steps import Receive, Schedule, Send, Span


def overload(used: Any, limit: Any) -> Any:
    """How far memory is over its limit, for numbers or arrays. Squares favour an even overload."""
    return np.maximum((used / limit) ** 2 - 1, 0)


class Workload:
    """What is known of a graph whatever the cluster, so that what-ifs can share it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.lowering = Lowering(graph)
        self.work = GraphWork(graph)
        self.memory = MemoryModel(graph)
        self.shard_work = lru_cache(REMEMBERED_SHARDS)(
            lambda shard, copies: self.work.of_shard(shard.regions, copies=copies)
        )


class Outcome(NamedTuple):
    """`computes` and `transfers` hold a stage or a send, its device, its start and its end."""

    latency_s: float
    schedule: Schedule
    shards: Shards
    computes: list[tuple[int, int, float, float]]
    transfers: list[tuple[Send, int, float, float]]

    def timeline(self) -> list[Span]:
        spans = [Span("compute", d, start, end, stage=s) for s, d, start, end in self.computes]
        return spans + [
            Span("send", sender, start, end, peer=send.to, band=send.band)
            for send, sender, start, end in self.transfers
        ]


class Simulator:
    def __init__(self, workload: Workload, cluster: Cluster) -> None:
        self.workload, self.cluster, self.graph = workload, cluster, workload.graph
        self.prices = np.array([[d.model.price_s(term) for d in cluster.devices] for term in TERMS])
        self.fixed_s = workload.work.fixed @ self.prices
        self.per_row_s = workload.work.per_row @ self.prices
        rows = np.array([node.rows for node in self.graph.nodes])
        self.whole_s = np.maximum(self.fixed_s.sum(0) + rows @ self.per_row_s, 1e-12)
        """For each device, the time of all the nodes, without the cost of a call."""
        self._copies_cost = bool(self.prices[COPY_TERMS].any())
        self._message_s = [device.model.price_s("messages") for device in cluster.devices]
        self._seconds = lru_cache(REMEMBERED_SHARDS)(self._price)

    def _price(self, shard: Shard) -> list[float]:
        work = self.workload.shard_work(shard, self._copies_cost)
        seconds: list[float] = np.maximum(work @ self.prices, 0).tolist()
        return seconds

    def run(self, layout: Layout) -> Outcome:
        """Devices run until a receive blocks them. The earliest message takes its links first."""
        schedule, shards = self.workload.lowering.lower(layout)
        count, tensors = len(schedule), self.graph.tensors
        bytes_per_s = [device.bandwidth_bps / 8 for device in self.cluster.devices]
        shared, latency_s = self.cluster.medium == "shared", self.cluster.link_latency_s
        message_s = self._message_s
        clocks, uplinks, downlinks = ([0.0] * count for _ in range(3))
        cursors = [iter(steps) for steps in schedule]
        awaited, arrivals = [-1] * count, dict[int, float]()
        ready: list[tuple[float, int, int, Send]] = []
        computes, transfers = [], []

        def advance(device: int, clock: float) -> None:
            for step in cursors[device]:
                if isinstance(step, Send):
                    clock += message_s[device]
                    heapq.heappush(ready, (clock, step.message, device, step))
                elif isinstance(step, Receive):
                    if step.message not in arrivals:
                        awaited[device] = step.message
                        break
                    clock = max(clock, arrivals[step.message]) + message_s[device]
                else:
                    start, clock = clock, clock + self._seconds(shards[step.stage, device])[device]
                    computes.append((step.stage, device, start, clock))
            clocks[device] = clock

        for device in range(count):
            advance(device, 0.0)
        while ready:
            ready_s, message, sender, send = heapq.heappop(ready)
            band, receiver = send.band, send.to
            up, down = (0, 0) if shared else (sender, receiver)
            start = max(ready_s, uplinks[up], downlinks[down])
            size = tensors[band.tensor].bytes(band.stop - band.start)
            uplinks[up] = downlinks[down] = end = start + size / min(
                bytes_per_s[sender], bytes_per_s[receiver]
            )
            arrivals[message] = end + latency_s
            transfers.append((send, sender, start, end))
            if awaited[receiver] == message:
                advance(receiver, max(clocks[receiver], end + latency_s) + message_s[receiver])
        return Outcome(clocks[LEADER], schedule, shards, computes, transfers)

    def excess(self, outcome: Outcome) -> float:
        """How far the devices are over their memory limits."""
        peak = self.workload.memory.peak
        return sum(
            float(overload(peak(device, outcome.schedule, outcome.shards).total, limit))
            for device, member in enumerate(self.cluster.devices)
            if (limit := member.memory_bytes)
        )
