"""Words for how a stage is split."""

from dataclasses import dataclass

from splitplan.operators.regions import Terms
from splitplan.planning.layout import Stage
from splitplan.planning.placement import Placement
from splitplan.planning.walk import Regions
from splitplan.planning.ways import Way
from splitplan.planning.workload import Workload

UNSPLIT_LABEL = "whole"


@dataclass(frozen=True)
class PlacementNote:
    """`kind` is split, partial or whole. A partial result's `axis` is one of its node's input."""

    tensor: str
    kind: str
    axis: int | None


def note_of(name: str, placement: Placement, stage: Stage) -> PlacementNote:
    if placement.cut is None or not stage.shared:
        return PlacementNote(name, "whole", None)
    if isinstance(placement.cut, Terms):
        return PlacementNote(name, "partial", placement.cut.axis.dim)
    return PlacementNote(name, "split", placement.cut.dim)


def axis_label(workload: Workload, stage: Stage, regions: Regions) -> str:
    """`regions` are those of one of the stage's shards."""
    if not stage.shared:
        return UNSPLIT_LABEL
    recipes, axes = workload.recipes, workload.ways.axes
    split = [recipe for recipe, _ in regions.computed if recipe.cut]
    if stage.way is Way.ROWS:
        if any(axes[recipe.index].windowed for recipe in split):
            return "rows"
        ranks = [len(workload.graph.tensors[name].dims) for name in regions.provided]
        products = any(recipes.works[recipe.index].macs for recipe in split)
        return "tokens" if products or max(ranks) <= 3 else "rows"
    # A product of two activations that is split without weights is attention.
    if any(recipes.works[r.index].macs and not axes[r.index].columns for r in split):
        return "heads"
    sums_only = all(isinstance(r.cut, Terms) for r in split if recipes.works[r.index].macs)
    return "input channels" if stage.way is Way.SUMS and sums_only else "channels"
