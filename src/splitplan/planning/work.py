"""The work in a shard, in the terms that a latency model prices."""

import numpy as np
from numpy.typing import NDArray

from splitplan.hardware.latency import TERMS
from splitplan.planning.blocking import copies
from splitplan.planning.recipes import Recipes
from splitplan.planning.walk import Regions

CALLS, EDGES = TERMS.index("calls"), TERMS.index("edge_elements")
COPY_TERMS = [
    TERMS.index(term)
    for term in ("reordered_elements", "trimmed_elements", "int8_reordered_elements")
]


def shard_work(
    recipes: Recipes, regions: Regions, *, with_copies: bool = True
) -> NDArray[np.float64]:
    """Without copies, the terms in `COPY_TERMS` are left at zero, which saves time."""
    tables = np.concatenate([recipe.work for recipe, _ in regions.computed])
    multiples = [count for _, rows in regions.computed for count in (1.0, rows.stop - rows.start)]
    work: NDArray[np.float64] = np.dot(multiples, tables)
    for recipe, rows in regions.computed:
        if recipe.split and recipe.split.extra:
            for term, amount in recipes.extra_work(recipe, rows.height).items():
                work[TERMS.index(term)] += amount
    edges = (*regions.required.items(), *regions.provided.items())
    work[CALLS] = 1
    work[EDGES] = sum(region.elements(recipes.graph.tensors[name]) for name, region in edges)
    if with_copies:
        work[COPY_TERMS] = copies(recipes, regions)
    return work
