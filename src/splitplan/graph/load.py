"""From a model's name to its graph, or to its counts."""

import warnings

from splitplan.files import PathLike
from splitplan.graph.counting import count_graph, uncounted
from splitplan.graph.network import Graph
from splitplan.graph.resolve import resolve
from splitplan.graph.rules.table import assign_rules
from splitplan.graph.source import (
    InputShape,
    Shapes,
    Source,
    is_module,
    open_source,
    parse_input_shapes,
)
from splitplan.hardware.counts import Counts


def graph_of(source: Source, shapes: Shapes) -> Graph:
    graph = resolve(source, shapes)
    assign_rules(graph)
    if unknown := uncounted(graph):
        warnings.warn(
            f"Counts and predictions leave out the arithmetic of {len(unknown)} nodes, the "
            f"first being {unknown[0].name} ({unknown[0].op}).",
            stacklevel=1,
        )
    return graph


def load_graph(model: PathLike, input_shape: InputShape = None) -> tuple[Graph, Source]:
    shapes = parse_input_shapes(input_shape)
    source = open_source(model, shapes)
    return graph_of(source, shapes), source


def count_model(model: PathLike, *, input_shape: InputShape = None) -> Counts:
    """Count an ONNX file, a built-in network, or a PyTorch module named by its import path."""
    if not is_module(model):
        return count_graph(load_graph(model, input_shape)[0])
    from splitplan.block.counter import count_module
    from splitplan.graph.pytorch import load_module, users_code

    module, inputs = load_module(str(model), parse_input_shapes(input_shape))
    with users_code(str(model), "run (check --input-shape)"):
        return count_module(module, inputs)
