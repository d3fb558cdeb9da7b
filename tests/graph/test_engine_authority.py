"""Models on which ONNX's inference, or a simple loader, disagrees with ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from generator.control import branch, function, loop, sequence, sparse
from graphs import Net, run_whole
from manifest_reader import execute
from onnx import TensorProto, helper, numpy_helper

import splitplan

CONTRIB = {"domain": "com.microsoft"}
MODELS = {}


def model(opset=17, shape=(1, 4, 12, 10)):
    def register(build):
        def made():
            net = Net(shape, opset)
            build(net)
            return net

        MODELS[build.__name__] = made

    return register


def subgraph(op, source, *weights):
    node = helper.make_node(op, [source, *(w.name for w in weights)], [op])
    result = helper.make_tensor_value_info(op, TensorProto.FLOAT, None)
    return helper.make_graph([node], op, [], [result], weights)


def either(net, first, second):
    net.add("ReduceMax", first="x", keepdims=0)
    net.add("Greater", np.float32(0))
    net.add("If", then_branch=first, else_branch=second)


@model(19)
def dilated_same_pool(net):
    net.conv(4)
    net.add("MaxPool", auto_pad="SAME_UPPER", dilations=[2, 2], kernel_shape=[3, 3])


@model(shape=(1, 2, 640, 10))
def resize_by_seven_tenths(net):
    net.add("Resize", "", np.float32([1, 1, 0.7, 0.7]), mode="linear")
    net.conv(2)


@model()
def transposed_same_with_output_padding(net):
    settings = {"auto_pad": "SAME_UPPER", "output_padding": [1, 1], "strides": [2, 2]}
    net.add("ConvTranspose", net.weight(4, 2, 3, 3), **settings)


@model(shape=(1, 2, 2, 4))
def pad_to_one_row(net):
    net.add("Pad", [0, 0, 1, 0, 0, 0, -2, 0])


@model()
def read_only_by_shape(net):
    features = net.conv(4)
    net.add("Transpose", perm=[0, 1, 3, 2])
    net.add("Reshape", net.add("Shape"), first=features)


@model()
def subgraph_reads_a_reshape(net):
    net.conv(4)
    flat = net.add("Reshape", [1, 4, 120])
    either(net, subgraph("Relu", flat), subgraph("Neg", flat))


@model(shape=(1, 4, 31, 16))
def subgraph_reads_a_resize(net):
    small = net.add("Resize", "", np.float32([1, 1, 0.5, 0.5]), mode="linear")
    either(net, subgraph("GlobalMaxPool", small), subgraph("GlobalAveragePool", small))


@model(18)
def group_norm(net):
    net.add("GroupNormalization", net.weight(2), net.weight(2), num_groups=2)
    net.conv(4)


@model(7)
def legacy_scaler(net):
    net.add("ImageScaler", scale=0.5, bias=[0.0] * 4)
    net.conv(4)


@model()
def a_node_named_as_anothers_output(net):
    net.conv(4)
    net.nodes[0].name = net.add("Relu")
    net.nodes[1].name = ""
    net.conv(4)


@model(9)
def batch_norm_in_training(net):
    net.add("BatchNormalization", *(np.ones(4, "f4") for _ in range(4)), outputs=5)


@model()
def strings_out(net):
    net.conv(4)
    net.add("ArgMax", axis=1)
    net.add("Gather", net.last, first=net.constant(["a", "bb", "c", "é"], object))


@model()
def bfloat16_inside(net):
    net.conv(4)
    net.add("Cast", to=TensorProto.BFLOAT16)
    net.add("Cast", to=TensorProto.FLOAT)


class Fixed:
    """Stands in for a random generator, and always takes the same choice."""

    random = staticmethod(lambda: 0.4)
    choice = staticmethod(lambda options: options[0])
    randrange = staticmethod(lambda count: 0)
    randint = staticmethod(lambda low, high: high)


for layer in (branch, function, loop, sequence, sparse):

    def build(net, layer=layer):
        layer(net, Fixed, net.shape())
        net.conv(4)

    build.__name__ = layer.__name__
    model(18)(build)


def assert_right(net, path):
    (expected,) = run_whole(net.model(), net.feeds)
    for strategy in ("best", "even"):
        plan = splitplan.plan(path, "Pi4B,Pi4B,Pi3B+", strategy=strategy, effort=0.05)
        assert splitplan.verify(plan, net.feeds).passed
        splitplan.export(plan, strategy)
        actual = execute(strategy, net.feeds)[net.last]
        assert actual.shape == expected.shape
        assert (actual == expected).all() or np.allclose(actual, expected, atol=1e-4)
    return plan


@pytest.mark.filterwarnings("ignore:Counts and predictions")
@pytest.mark.parametrize("name", MODELS)
def test_the_pieces_give_what_the_engine_gives(name):
    net = MODELS[name]()
    assert_right(net, net.save())


@pytest.mark.parametrize("name", ["dilated_same_pool", "subgraph_reads_a_resize", "strings_out"])
def test_real_ranks_agree(name):
    net = MODELS[name]()
    plan = splitplan.plan(net.save(), "Pi4B,Pi4B", strategy="even")
    with splitplan.Runner(plan, threads=1) as runner:
        actual = runner.infer(net.feeds)[net.last]
    expected = net.value()
    assert actual.shape == expected.shape
    assert (actual == expected).all() or np.allclose(actual, expected, atol=1e-4)


def quantised(op, *operands, **settings):
    def build(net):
        scale = net.constant(np.float32(0.05)), net.constant(np.uint8(128))
        net.add("QuantizeLinear", *scale, **CONTRIB)
        net.add(op, *scale, *operands, *scale, **settings)
        net.add("DequantizeLinear", *scale, **CONTRIB)

    return build


@pytest.mark.filterwarnings("ignore:Counts and predictions")
@pytest.mark.parametrize(
    "build",
    [
        quantised("QLinearAveragePool", kernel_shape=[3, 3], pads=[1] * 4, **CONTRIB),
        quantised("QLinearSoftmax", axis=1, opset=13, **CONTRIB),
        quantised("QLinearMatMul", np.eye(10, dtype="u1"), np.float32(1), np.uint8(0)),
        lambda net: net.add("FastGelu", **CONTRIB),
        lambda net: net.add("MeanVarianceNormalization"),
    ],
)
def test_what_follows_an_operator_without_inference_is_counted_and_cut(build):
    net = Net((1, 4, 12, 10))
    build(net)
    net.conv(16)
    assert splitplan.count_model(net.save()).layers[-1].macs == 16 * 12 * 10 * 4 * 9
    assert assert_right(net, "net.onnx").stages[-1].rows == (4, 4, 4)


def test_shapes_are_found_without_the_weights():
    net = MODELS["transposed_same_with_output_padding"]()
    onnx.save(net.model(), "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    Path("w").unlink()
    assert splitplan.count_model("m.onnx").layers[-1].output_shape == net.shape()


def test_weights_behind_links_and_inside_a_subgraph(cli):
    net = Net((1, 4, 12, 10))
    features = net.conv(4)
    gain = numpy_helper.from_array(np.arange(10, dtype="f4"), "gain")
    either(net, subgraph("Mul", features, gain), subgraph("Neg", features))
    for folder in ("blobs", "snapshot"):
        Path(folder).mkdir()
    settings = {"all_tensors_to_one_file": False, "size_threshold": 32}
    onnx.save(net.model(), "blobs/m.onnx", save_as_external_data=True, **settings)
    for file in Path("blobs").iterdir():
        Path("snapshot", file.name).symlink_to(Path("..", file))
    assert_right(net, "snapshot/m.onnx")
    assert "gain" in cli.error("profile snapshot/m.onnx --csv snapshot/gain")
    Path("blobs/gain").write_bytes(bytes(8))
    with pytest.raises(splitplan.InputError, match="does not hold all of gain"):
        splitplan.verify(splitplan.plan("snapshot/m.onnx", "Pi4B"))


def test_a_shard_can_itself_be_cut():
    net = MODELS["read_only_by_shape"]()
    files = splitplan.export(splitplan.plan(net.save(), "Pi4B,Pi4B", strategy="even"), "out")
    assert splitplan.verify(splitplan.plan(files[1], "Pi4B,Pi4B", strategy="even")).passed


def test_a_band_of_another_shape_is_an_error_and_no_output(monkeypatch):
    from splitplan.graph import inference

    monkeypatch.setattr(inference, "in_doubt", lambda *_: False)
    net = MODELS["dilated_same_pool"]()
    plan = splitplan.plan(net.save(), "Pi4B,Pi4B", strategy="even")
    assert not splitplan.verify(plan).passed
    with pytest.raises(splitplan.SplitplanError, match="was planned") as caught:
        splitplan.run(plan, output="y.npy", threads=1)
    assert not isinstance(caught.value, splitplan.DeviceError) and not Path("y.npy").exists()
