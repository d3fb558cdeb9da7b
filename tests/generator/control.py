"""Subgraphs, functions, sequences and sparse weights."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from generator import windows
from generator.layers import rearrangement, residual

_BODIES = [windows.convolution, windows.pool, windows.resize, residual, rearrangement]


def _value(name, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, None)


def _lifted(net, rng, shape, layer):
    """The nodes of a layer and its result, taken back out of the graph. Its weights stay."""
    start, count = net.last, len(net.nodes)
    layer(net, rng, shape)
    nodes, result = net.nodes[count:], net.last
    del net.nodes[count:]
    net.last = start
    return nodes, result


def _apart_from_quantisation(net):
    """The engine's optimiser aborts where a subgraph reads what it moves a quantisation across."""
    if any("Quantize" in node.op_type for node in net.nodes):
        net.add("Tanh")


def _condition(net, rng):
    _apart_from_quantisation(net)
    start = net.last
    if rng.random() < 0.3:
        return net.constant(rng.random() < 0.5)
    net.add("ReduceMax", keepdims=0, first=rng.choice(["x", start]))
    condition, net.last = net.add("Greater", np.float32(rng.choice([-1e9, 1e9]))), start
    return condition


def branch(net, rng, shape):
    """The branches read an outer tensor, and may give unlike shapes."""
    condition, bodies = _condition(net, rng), {}
    for side in ("then_branch", "else_branch"):
        nodes, result = _lifted(net, rng, shape, rng.choice([residual] * 4 + _BODIES))
        bodies[side] = helper.make_graph(nodes, side, [], [_value(result)])
    net.add("If", first=condition, **bodies)


def loop(net, rng, shape):
    _apart_from_quantisation(net)
    start, tag = net.last, net.fresh("loop")
    nodes = [
        helper.make_node("Identity", [f"{tag}go"], [f"{tag}again"]),
        helper.make_node("Tanh", [f"{tag}in"], [f"{tag}tanh"]),
        helper.make_node("Add", [f"{tag}tanh", start], [f"{tag}out"]),
    ]
    count = helper.make_tensor_value_info(f"{tag}i", TensorProto.INT64, [])
    inputs = [count, helper.make_tensor_value_info(f"{tag}go", 9, []), _value(f"{tag}in")]
    outputs = [_value(f"{tag}again", TensorProto.BOOL), _value(f"{tag}out")]
    body = helper.make_graph(nodes, tag, inputs, outputs)
    net.add("Loop", True, start, first=net.constant(rng.randint(1, 3)), body=body)


def function(net, rng, shape):
    start, count, name = net.last, len(net.weights), net.fresh("Block")
    nodes, result = _lifted(net, rng, shape, rng.choice(_BODIES))
    weights = [weight.name for weight in net.weights[count:]]
    opsets = [helper.make_opsetid("", net.opset - rng.randint(0, 1))]
    opsets.append(helper.make_opsetid("com.microsoft", 1))
    net.functions.append(
        helper.make_function("local", name, [start, *weights], [result], nodes, opsets)
    )
    net.add(name, *weights, domain="local")


def sequence(net, rng, shape):
    start = net.last
    if rng.random() < 0.5:
        net.add("SequenceConstruct", net.weight(*shape[2:]), first=net.weight(shape[-1]))
        net.add("SequenceAt", np.int64(rng.randint(0, 1)))
        net.add("Add", start)
    else:
        parts = net.add("SplitToSequence", np.int64(2), axis=rng.randrange(len(shape)))
        net.add("SequenceAt", np.int64(rng.choice([0, -1])), first=parts)


def sparse(net, rng, shape):
    name, dims = net.fresh("sparse"), [2, shape[1], *[1] * len(shape[2:])]
    places = np.array([0, 2 * shape[1] - 1])
    if rng.random() < 0.5:
        places = np.stack(np.unravel_index(places, dims), 1)
    values = numpy_helper.from_array(np.float32([1, -2]), name)
    net.sparse.append(helper.make_sparse_tensor(values, numpy_helper.from_array(places), dims))
    net.add("Conv", name)


LAYERS = [branch, branch, loop, function, function, sequence, sparse]
