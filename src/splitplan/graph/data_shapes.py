"""Whether the shape of a node's result can depend on the data."""

from collections.abc import Callable

from onnx import GraphProto, NodeProto

from splitplan.graph.protos import draws_at_random, inputs_of, subgraphs

_BY_ANY_OPERAND = """
    BeamSearch BifurcationDetector BlackmanWindow ConstantOfShape GreedySearch HammingWindow
    HannWindow ImageDecoder MelWeightMatrix NonMaxSuppression NonZero Range Sampling
    StringNormalizer StringSplit Tokenizer Unique WhisperBeamSearch
"""
_BY_LATER_OPERANDS = """
    AffineGrid CenterCropPad Col2Im Compress CropAndResize DFT DynamicSlice Expand ExpandDims
    OneHot Pad RemovePadding Reshape Resize RestorePadding STFT SequenceAt SequenceErase Slice Split
    SplitToSequence Squeeze Tile TopK Unsqueeze Upsample
"""
_SHAPING = dict.fromkeys(_BY_ANY_OPERAND.split(), slice(None))
_SHAPING |= dict.fromkeys(_BY_LATER_OPERANDS.split(), slice(1, None))
_SHAPING |= dict.fromkeys(
    ("ConvTransposeWithDynamicPads", "MaxUnpool", "SequenceInsert"), slice(2, 3)
)
_SHAPING["Loop"] = slice(2)

Varies = Callable[[str], bool]


def shaping_operands(node: NodeProto) -> list[str]:
    """The inputs whose values, and not only whose shapes, decide the result's shape."""
    positions = slice(1, None) if node.op_type.startswith("Reduce") else _SHAPING.get(node.op_type)
    return [name for name in node.input[positions] if name] if positions else []


def shaped_by_data(node: NodeProto, varies: Varies) -> bool:
    """`varies` tells which tensors hold data. The two branches of an If may still differ."""
    if any(map(varies, shaping_operands(node))):
        return True
    return any(_body_shaped_by_data(node, body, varies) for body in subgraphs(node))


def _body_shaped_by_data(owner: NodeProto, body: GraphProto, outer_varies: Varies) -> bool:
    is_loop = owner.op_type == "Loop"
    carried = body.input[2:] if is_loop else body.input  # after the count and the condition
    local = {value.name: False for value in body.input} | {value.name: True for value in carried}
    local |= {tensor.name: False for tensor in body.initializer}

    def varies(name: str) -> bool:
        return local[name] if name in local else bool(name) and outer_varies(name)

    for node in body.node:
        if shaped_by_data(node, varies) or (node.op_type == "If" and varies(node.input[0])):
            return True
        reads_data = node.op_type not in ("Shape", "Size") and any(map(varies, inputs_of(node)))
        local |= dict.fromkeys(node.output, reads_data or draws_at_random(node))
    return is_loop and varies(body.output[0].name)
