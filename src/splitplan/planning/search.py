"""The search: proposals from the sweep, refined against the simulator. It is deterministic."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from splitplan.planning import moves
from splitplan.planning.baselines import baseline_layouts
from splitplan.planning.layout import (
    Layout,
    alone,
    even_layout,
    fault,
    joined,
    natural_cuts,
    widened,
)
from splitplan.planning.lowering import LEADER
from splitplan.planning.shares import quantised, share_options, useful_order
from splitplan.planning.simulator import Outcome, Simulator
from splitplan.planning.sweep import propose

Objective = Callable[[Outcome], float]
Progress = Callable[[int, int], None]

_STEPS_PER_DEVICE = 20_000
"""The budget counts simulated steps, not seconds, so that every machine finds the same plan."""
_MAX_BUDGETED_DEVICES = 32
_STEPS_PER_TRIAL = 25
_CHAINED_DEVICES = 8
_MIN_UNCHAINED_BUDGET = 24
"""In devices. A cluster too large to start from its smaller ones spends their budget itself."""
_SMALL_GRAPH_NODES = 24
_HOPEFUL_EXPOSURE = 0.4
_SWEEP_CELLS = 40_000


class _Move(Enum):
    BALANCE = auto()
    RECUT = auto()
    REORDER = auto()
    LEAN = auto()
    SHIFT = auto()
    SPLIT = auto()


_BALANCE_FIRST = tuple(_Move)
_RECUT_FIRST = (_Move.RECUT, *(kind for kind in _Move if kind is not _Move.RECUT))
"""A proposal is judged once it is balanced; then new cuts gain the most."""


def latency(outcome: Outcome) -> float:
    """The slight weight on all finishing times gives a slope where several devices tie."""
    finishes_s = {device: end for _, device, _, end in outcome.computes}
    return outcome.latency_s + 1e-4 * sum(finishes_s.values()) / len(outcome.schedule)


class _Trial(NamedTuple):
    score: tuple[float, float]
    layout: Layout
    outcome: Outcome


def _score(trial: _Trial) -> tuple[float, float]:
    return trial.score


class _Search:
    def __init__(
        self, simulator: Simulator, objective: Objective, budget: int, progress: Progress | None
    ) -> None:
        self.simulator, self.graph = simulator, simulator.graph
        self._objective, self._progress = objective, progress
        self.budget, self.spent = budget, 0
        total = len(self.graph.nodes)
        self.cuts = natural_cuts(self.graph)
        if total <= _SMALL_GRAPH_NODES:
            self.cuts = [cut for cut in range(1, total) if cut <= self.graph.last_start] + [total]
        self._scores: dict[Layout, tuple[float, float]] = {}

    def trial(self, layout: Layout) -> _Trial:
        outcome = self.simulator.run(layout)
        self.spent += _STEPS_PER_TRIAL + sum(map(len, outcome.schedule))
        self._scores[layout] = score = self.simulator.excess(outcome), self._objective(outcome)
        if self._progress:
            self._progress(min(self.spent, self.budget), self.budget)
        return _Trial(score, layout, outcome)

    def valid(self, layout: Layout) -> bool:
        place = layout.order.index(LEADER)
        return not any(fault(self.graph, stage, place) for stage in layout.stages)

    def _improved(self, best: _Trial, layouts: Iterable[Layout], limit: int) -> _Trial | None:
        for layout in layouts:
            if self.spent >= limit:
                break
            self.spent += 1
            unbeaten = layout not in self._scores or self._scores[layout] < best.score
            if unbeaten and self.valid(layout) and (trial := self.trial(layout)).score < best.score:
                return trial
        return None

    def _moves(self, kind: _Move, best: _Trial, index: int) -> Iterator[Layout]:
        layout = best.layout
        if kind is _Move.BALANCE:
            computes = (c for c in best.outcome.computes if c[0] == index)
            return moves.balancing(
                layout, index, {layout.order.index(d): end for _, d, _, end in computes}
            )
        if kind is _Move.RECUT:
            return moves.recutting(self.graph, self.cuts, layout, index)
        if kind is _Move.REORDER:
            return moves.reordering(layout) if index == 0 else iter(())
        if kind is _Move.LEAN:
            return moves.leaning(layout, index)
        if kind is _Move.SHIFT:
            return moves.shifting(layout, index)
        return moves.splitting(self.graph, self.cuts, layout, index)

    def descend(self, best: _Trial, limit: int, kinds: Sequence[_Move] = _RECUT_FIRST) -> _Trial:
        """Take every move that helps."""
        while self.spent < limit:
            before = best
            for kind in kinds:
                index = 0
                while index < len(best.layout.stages):
                    better = self._improved(best, self._moves(kind, best, index), limit)
                    best, index = better or best, index + (better is None)
            if best is before:
                break
        return best

    def swept(
        self, order: tuple[int, ...], options: list[tuple[int, ...]], exposed: float = 1.0
    ) -> _Trial:
        window = max(8, min(32, _SWEEP_CELLS // (len(options) * len(order))))
        return self.trial(
            propose(self.simulator, order, self.cuts, options, window, exposed=exposed)
        )

    def starts(self, order: tuple[int, ...]) -> list[_Trial]:
        """Unlike proposals, the best first: by the leader's place, and with one share vector."""
        found = []
        options = share_options(self.simulator, order)
        for exposed in (1.0, _HOPEFUL_EXPOSURE):
            found.append(self.swept(order, options, exposed))
        cut = found[-1].layout
        uniform = (moves.reshared(self.graph, cut, shares) for shares in options)
        found.append(min(map(self.trial, filter(self.valid, uniform)), key=_score))
        if len(order) > 2:
            inner = (order[1], order[0], *order[2:])
            options = [(b, a, *rest) for a, b, *rest in options]
            found.append(self.swept(inner, options, _HOPEFUL_EXPOSURE))
        return sorted({trial.layout: trial for trial in found}.values(), key=_score)

    def swept_again(self, best: _Trial) -> _Trial:
        """Choose the cuts afresh among the shares that refinement found."""
        order = best.layout.order
        shares = [alone(order.index(LEADER), len(order)), *(s.rows for s in best.layout.stages)]
        return self.swept(order, list(dict.fromkeys(map(quantised, shares))))


def search(
    simulator: Simulator,
    seeds: Iterable[Layout],
    *,
    effort: float = 1.0,
    objective: Objective = latency,
    progress: Progress | None = None,
) -> Layout:
    """The best layout found, which is no worse than any seed. Fitting in memory comes first."""
    order = useful_order(simulator)
    budgeted = min(len(order), _MAX_BUDGETED_DEVICES)
    if len(order) > _CHAINED_DEVICES:
        budgeted = max(budgeted, _MIN_UNCHAINED_BUDGET)
    budget = int(effort * _STEPS_PER_DEVICE * budgeted)
    state = _Search(simulator, objective, budget, progress)
    found = [state.trial(seed) for seed in dict.fromkeys(seeds)]
    if len(order) > 1 or found[0].score[0]:
        starts, state.spent = state.starts(order), 0
        balanced = (state.descend(t, state.spent + budget // 16, _BALANCE_FIRST) for t in starts)
        best = min(balanced, key=_score)
        best = state.descend(best, budget * 4 // 5)
        rivals = [best, state.swept_again(best), *(t for t in found if not t.layout.via_leader)]
        best = state.descend(min(rivals, key=_score), budget)
        rng = random.Random(0)
        while state.spent < budget:
            state.spent += _STEPS_PER_TRIAL
            if state.valid(layout := moves.kicked(state.graph, state.cuts, best.layout, rng)):
                best = min(best, state.descend(state.trial(layout), budget), key=_score)
        tidy = best.layout._replace(stages=joined(state.graph, best.layout.stages))
        found += [state.trial(tidy), best]
    return min(found, key=lambda trial: (trial.score[0], trial.outcome.latency_s)).layout


def best_layout(
    simulator: Simulator, baselines: Iterable[Layout], effort: float, progress: Progress | None
) -> Layout:
    """A small cluster also starts from its plan without the last device, which so cannot hurt."""
    cluster, count = simulator.cluster, len(simulator.cluster.devices)
    seeds = [*baselines, even_layout(simulator.graph, count)]
    if 2 < count <= _CHAINED_DEVICES:
        fewer = Simulator(simulator.workload, replace(cluster, devices=cluster.devices[:-1]))
        seeds.append(
            widened(best_layout(fewer, baseline_layouts(fewer).values(), effort, progress), count)
        )
    return search(simulator, seeds, effort=effort, progress=progress)
