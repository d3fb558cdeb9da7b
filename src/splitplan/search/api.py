"""Planning, as Python programs and the command call it."""

import gc
import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, cast, get_args

from splitplan.errors import InputError, NoFitError, choose
from splitplan.files import PathLike, refuse_overwrite
from splitplan.graph.load import load_graph
from splitplan.graph.picture import Numbers, model_input_shapes, parse_picture
from splitplan.graph.source import InputShape
from splitplan.hardware.catalog import Catalog
from splitplan.hardware.cluster import Cluster, cluster_from_flags
from splitplan.hardware.cluster_file import load_cluster
from splitplan.planning.goal import Aim, Goal
from splitplan.planning.layout import Lane, Layout
from splitplan.planning.plan_file import (
    Blueprint,
    ModelEntry,
    anchored,
    load_blueprint,
    save_blueprint,
)
from splitplan.planning.simulator import Simulator
from splitplan.planning.workload import Workload
from splitplan.progress import Progress
from splitplan.schedule.wire import Wire
from splitplan.search.baselines import LABELS, baseline_layouts
from splitplan.search.cuts import even_layout
from splitplan.search.search import best_layout
from splitplan.search.streams import StreamSearch
from splitplan.search.summary import Summary, summarise
from splitplan.search.what_if import WhatIf, what_if
from splitplan.units import format_size, parse_duration_s

STRATEGIES = ("best", "even", *LABELS)
MAX_EFFORT = 1000


@dataclass(frozen=True, repr=False)
class Plan(Summary):
    """The attributes are the JSON keys of `splitplan plan`. Every time is a prediction."""

    _blueprint: Blueprint

    def save(self, path: PathLike) -> None:
        refuse_overwrite([path], self._blueprint.files)
        save_blueprint(self._blueprint, path)

    def what_if(self, *, effort: float = 1.0, progress: Progress | None = None) -> WhatIf:
        simulator = Simulator(self._blueprint.workload, self._blueprint.cluster)
        return what_if(simulator, self._blueprint.layout, effort, progress)

    def to_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(Summary)}

    def __repr__(self) -> str:
        return (
            f"<Plan of {self.model}: {len(self.stages)} stages, {self.latency_s:.4g} s predicted>"
        )


def blueprint_of(plan: Plan | PathLike) -> Blueprint:
    return plan._blueprint if isinstance(plan, Plan) else load_blueprint(plan)


def load_plan(path: PathLike) -> Plan:
    """Open a saved plan and its model, and price it again."""
    blueprint = load_blueprint(path)
    simulator = Simulator(blueprint.workload, blueprint.cluster)
    return _with_warnings(_priced(blueprint, simulator, baseline_layouts(simulator), None))


def _priced(
    blueprint: Blueprint, simulator: Simulator, baselines: dict[str, Layout], strategy: str | None
) -> Plan:
    name = Path(blueprint.model.path).name
    summary = summarise(name, simulator, blueprint.lanes, blueprint.goal, baselines, strategy)
    return Plan(**vars(summary), _blueprint=blueprint)


def _with_warnings(result: Plan) -> Plan:
    for assumption in result.assumptions:
        warnings.warn(assumption, stacklevel=3)
    return result


def _refuse_overload(summary: Summary, strategy: str) -> None:
    over = [d for d in summary.devices if d.peak_memory_bytes > (d.memory_limit_bytes or math.inf)]
    if not over:
        return
    needs = "; ".join(
        f"{d.name} needs {format_size(d.peak_memory_bytes)} ({format_size(d.weight_bytes)} of "
        f"it weights) and has {format_size(d.memory_limit_bytes or 0)}"
        for d in over[:4]
    )
    if strategy == "best":
        raise NoFitError(
            f"No plan found fits in memory. In the nearest, {needs}. Add memory or devices."
        )
    raise NoFitError(
        f"The {strategy} strategy does not fit in memory: {needs}. "
        "--strategy best searches for a plan that does."
    )


@contextmanager
def _without_collection() -> Iterator[None]:
    """A search keeps what it makes, so the garbage collector would only slow it down."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_without_collection()
def plan_for(
    model: ModelEntry,
    workload: Workload,
    cluster: Cluster,
    strategy: str = "best",
    effort: float = 1.0,
    progress: Progress | None = None,
    goal: Goal | None = None,
) -> Plan:
    """The nearest plan, where none meets the goal."""
    simulator, goal = Simulator(workload, cluster), goal or Goal()
    baselines = baseline_layouts(simulator)
    fixed = baselines | {"even": even_layout(workload, len(cluster.devices))}
    if strategy in fixed:
        lanes = [Lane(fixed[strategy])]
    elif goal.streams:
        lanes = [each.lane for each in StreamSearch(simulator, goal, effort, progress).best().lanes]
    else:
        lanes = [Lane(best_layout(simulator, baselines.values(), effort, progress))]
    blueprint = Blueprint(model, workload, cluster, tuple(lanes), goal)
    result = _priced(blueprint, simulator, baselines, strategy)
    _refuse_overload(result, strategy)
    return result


class GoalMissed(NoFitError):
    """No plan found meets the constraints. `nearest` is the one that comes closest."""

    def __init__(self, misses: list[str], nearest: Plan) -> None:
        super().__init__(" ".join(misses))
        self.nearest = nearest


def parse_goal(objective: str, max_latency: str | float | None, min_fps: float | None) -> Goal:
    if min_fps is not None and not 0 < min_fps < math.inf:
        raise InputError(f"--min-fps: {min_fps} is not more than zero.")
    latency_s = None if max_latency is None else parse_duration_s(max_latency, "--max-latency")
    return Goal(cast(Aim, choose(objective, get_args(Aim), "--objective")), latency_s, min_fps)


def plan(
    model: PathLike,
    devices: str | Iterable[str] | None = None,
    *,
    cluster: PathLike | None = None,
    bandwidth: str | float | Iterable[str | float] | None = None,
    link_latency: str | float | None = None,
    medium: str | None = None,
    memory: str | int | Iterable[str | int] | None = None,
    input_shape: InputShape = None,
    strategy: str = "best",
    effort: float = 1.0,
    models: PathLike | None = None,
    progress: Progress | None = None,
    wire: str = "exact",
    image: str | None = None,
    mean: Numbers = None,
    std: Numbers = None,
    fit: str | None = None,
    objective: str = "latency",
    max_latency: str | float | None = None,
    min_fps: float | None = None,
) -> Plan:
    """Plan a network on `devices`, or on a `cluster` file. The arguments are the command's."""
    strategy = choose(strategy, STRATEGIES, "--strategy")
    if not 0 <= effort <= MAX_EFFORT:
        raise InputError(f"--effort: {effort} is not between 0 and {MAX_EFFORT}.")
    goal = parse_goal(objective, max_latency, min_fps)
    flags = (bandwidth, link_latency, medium, memory)
    if devices is not None and cluster is None:
        members = cluster_from_flags(Catalog(models), devices, *flags)
    elif cluster is not None and all(flag is None for flag in (devices, *flags)):
        members = load_cluster(cluster, Catalog(models))
    else:
        raise InputError(
            "Give either --devices, with --bandwidth, --link-latency, --medium and --memory as "
            "needed, or --cluster alone."
        )
    members = replace(members, wire=cast(Wire, choose(wire, get_args(Wire), "--wire")))
    picture = parse_picture(image, mean, std, fit)
    graph, source = load_graph(model, input_shape, picture)
    hashes = source.sha256, source.weights_sha256()
    entry = ModelEntry(anchored(model, Path.cwd()), *hashes, model_input_shapes(graph), picture)
    result = plan_for(entry, Workload(graph), members, strategy, effort, progress, goal)
    latency_s = result.loaded_latency_s if goal.streams else result.latency_s
    if misses := goal.misses("predicted", latency_s, _with_warnings(result).fps):
        raise GoalMissed(misses, result)
    return result
