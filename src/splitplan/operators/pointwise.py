"""Operators whose output row needs only the same row of their inputs."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from splitplan.hardware.counts import ACTIVATION_FLOPS
from splitplan.operators.entry import (
    Barrier,
    Habit,
    Operator,
    Read,
    Site,
    Split,
    Work,
    broadcast_reads,
    moving,
    view,
)
from splitplan.operators.regions import Axis


def elementwise(site: Site, axis: Axis) -> Split:
    return Split(broadcast_reads(site, axis, list(site.operands)))


def along_others(site: Site, axis: Axis, worked: Iterable[int], reason: str) -> Split:
    """For an operator that works along some axes of its first operand, and keeps its rank."""
    if axis.dim in [dim % len(site.source.dims) for dim in worked]:
        raise Barrier(reason)
    return Split({0: Read(axis)})


def arithmetic(
    term: str | None = None,
    *,
    flops_each: int = ACTIVATION_FLOPS,
    epilogue: bool = False,
    keeps_blocks: bool = False,
) -> Callable[[Site], Work]:
    """`term` is paid for each result, on top of the traffic."""

    def work(site: Site) -> Work:
        flops, written = flops_each * site.result.size, site.elements_written
        amounts: dict[str, float] = {"other_flops": flops}
        amounts["elementwise_elements"] = site.elements_read + written
        if term:
            amounts[term] = written
        alike = not site.weights and len({tensor.dims for tensor in site.activations}) == 1
        return Work(
            flops,
            arithmetic=amounts,
            epilogue=epilogue,
            habit=Habit.AS_ITS_INPUTS if keeps_blocks and alike else Habit.PLAIN,
            parameters=[tensor for tensor in site.weights if tensor.size > 1],
        )

    return work


def _product_work(site: Site) -> Work:
    of_two_maps = site.elements_read == 2 * site.elements_written
    return arithmetic("product_elements" if of_two_maps else None, keeps_blocks=True)(site)


def _slope_work(site: Site) -> Work:
    return replace(arithmetic()(site), parameters=site.weights)


def _quantisation(site: Site, axis: Axis) -> Split:
    scale, scaled = site.operands[1], site.get("axis", 1) % len(site.source.dims)
    if site.get("block_size"):
        if axis.dim == scaled:
            raise Barrier("it quantises in blocks")
        return elementwise(site, axis)
    reads = {0: Read(axis)}
    if scale.size > 1 and axis.dim == scaled:
        reads |= {position: Read(axis.moved_to(0)) for position in site.operands if position}
    return Split(reads)


def _softmax(site: Site, axis: Axis) -> Split:
    """Before opset 13 it works on every axis from `axis` on."""
    rank = len(site.source.dims)
    worked: Iterable[int] = [site.get("axis", -1)]
    if site.get("opset", site.opset) < 13:
        first = site.get("axis", -1 if "opset" in site.node.attributes else 1)
        worked = range(first % rank, rank)
    return along_others(site, axis, worked, "it normalises over the rows")


def _running_sum(site: Site, axis: Axis) -> Split:
    return along_others(site, axis, site.setting("axes", 1) or [], "it sums along the rows")


def _top(site: Site, axis: Axis) -> Split:
    return along_others(site, axis, [site.get("axis", -1)], "it ranks the rows")


def _first_alone(site: Site, axis: Axis) -> Split:
    return Split({0: Read(axis)})


def _each(names: str, work: Callable[[Site], Work]) -> dict[str, Operator]:
    return dict.fromkeys(names.split(), Operator(elementwise, work))


_PLAIN = """
    Abs Acos Acosh And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    Ceil Celu Cos Cosh Div Equal Floor Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Log Max
    Mean Min Mod Neg Not Or Reciprocal Round Shrink Sign Sin Sinh Softsign Sqrt Sub Tan
    ThresholdedRelu Where Xor com.microsoft.QLinearWhere
"""
_CURVE = arithmetic("curve_elements")
_SIGMOID = arithmetic("sigmoid_elements", keeps_blocks=True)
_ADDITION = arithmetic(epilogue=True, keeps_blocks=True)
_QUANTISATION = Operator(_quantisation, moving(flops_each=ACTIVATION_FLOPS))
_SOFTMAX = Operator(_softmax, moving("softmax_elements", ACTIVATION_FLOPS))

OPERATORS = {
    **_each(_PLAIN, arithmetic()),
    **_each("Add Sum Relu HardSigmoid", _ADDITION),
    **_each("Clip LeakyRelu", arithmetic(epilogue=True)),
    **_each("Erf Exp Gelu Elu Selu Softplus Mish Swish Pow", _CURVE),
    **_each("com.microsoft.FastGelu com.microsoft.BiasGelu", _CURVE),
    **_each("Tanh", arithmetic("curve_elements", keeps_blocks=True)),
    **_each("HardSwish", arithmetic(keeps_blocks=True)),
    **_each("Sigmoid", _SIGMOID),
    **_each("Mul", _product_work),
    **_each("PRelu", _slope_work),
    **_each("Cast", arithmetic(flops_each=0)),
    **_each("Identity Dropout", view),
    "CastLike": Operator(_first_alone, arithmetic(flops_each=0)),
    "CumSum": Operator(_running_sum),
    "TopK": Operator(_top),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _SOFTMAX),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _QUANTISATION),
    "com.microsoft.QuantizeLinear": _QUANTISATION,
    "com.microsoft.DequantizeLinear": _QUANTISATION,
    "com.microsoft.QLinearSoftmax": _SOFTMAX,
    "com.microsoft.QLinearAdd": Operator(elementwise, _ADDITION, twin="Add"),
    "com.microsoft.QLinearMul": Operator(elementwise, _product_work, twin="Mul"),
    "com.microsoft.QLinearSigmoid": Operator(elementwise, _SIGMOID, twin="Sigmoid"),
    "com.microsoft.QLinearLeakyRelu": Operator(elementwise, arithmetic(), twin="LeakyRelu"),
    "com.microsoft.QuickGelu": Operator(elementwise, _CURVE, twin="Erf"),
    "com.microsoft.Gelu": Operator(elementwise, _CURVE, twin="Erf"),
}
