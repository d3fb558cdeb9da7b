import random

import numpy as np
import onnx
import pytest
from graphs import Net, random_layout, random_net, run_whole, small_cnn

from splitplan import InputError
from splitplan.graph.load import load_graph
from splitplan.graph.network import Reach, Rows
from splitplan.graph.shard import cut_shard
from splitplan.hardware.catalog import Catalog
from splitplan.hardware.cluster import cluster_from_flags
from splitplan.planning.export import lower_blueprint
from splitplan.planning.layout import even_layout
from splitplan.planning.plan_file import Blueprint
from splitplan.planning.steps import Band, Receive, Send
from splitplan.planning.verify import verify_steps


def lowered(graph, layout):
    cluster = cluster_from_flags(Catalog(), ["Pi4B"] * len(layout.order))
    return lower_blueprint(Blueprint(None, graph, cluster, layout))


def assert_exact_when_cut(net, counts=(2, 3, 8)):
    graph, _ = load_graph(net.save())
    assert [node.barrier for node in graph.nodes if node.barrier] == []
    for count in counts:
        assert verify_steps(
            graph, *lowered(graph, even_layout(graph, count)), net.feeds, 1e-5
        ).passed
    return graph


@pytest.mark.parametrize("seed", range(150))
def test_random_cuts_of_random_graphs_equal_the_whole(seed):
    net, rng = random_net(seed), random.Random(seed)
    graph, _ = load_graph(net.save())
    assert graph.tensors[net.last].shape == net.shape()
    manifest, shards = lowered(graph, random_layout(graph, rng.randint(2, 5), rng))
    assert verify_steps(graph, manifest, shards, net.feeds, 1e-4).first_difference is None
    for shard in shards.values():
        if not any(graph.nodes[index].disputed for index in shard.regions.computed):
            onnx.checker.check_model(cut_shard(graph, shard.regions))


@pytest.mark.parametrize(
    ("op", "size", "stride", "pad", "rows", "pooled"),
    [("MaxPool", 1, 2, 0, 12, 6), ("AveragePool", 4, 4, 2, 9, 3)],
)
def test_ceil_mode(op, size, stride, pad, rows, pooled):
    net = Net((1, 2, rows, rows))
    net.add(op, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[pad] * 4, ceil_mode=1)
    assert assert_exact_when_cut(net).tensors[net.last].rows == pooled


def test_same_upper_pads_below():
    net = Net((1, 1, 8, 8))
    net.conv(1, strides=[2, 2], auto_pad="SAME_UPPER")
    graph = assert_exact_when_cut(net)
    _, shards = lowered(graph, even_layout(graph, 2))
    convolutions = [cut_shard(graph, shard.regions).graph.node[0] for shard in shards.values()]
    pads = [a.ints[::2] for node in convolutions for a in node.attribute if a.name == "pads"]
    assert pads == [[0, 0], [0, 1]]


def test_a_cut_off_the_pooling_grid():
    net = Net((1, 2, 14, 6))
    net.conv(2)
    net.add("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    net.conv(2)
    assert_exact_when_cut(net, (2, 5, 8))


@pytest.mark.parametrize(
    ("op", "inputs", "settings"),
    [
        ("Pad", [[0, 0, 3, 1, 0, 0, 2, 1]], {"mode": "reflect"}),
        ("Pad", [[0, 0, -2, 0, 0, 0, 9, 0]], {}),
        ("AveragePool", [], {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 0}),
        ("AveragePool", [], {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
        ("AveragePool", [], {"kernel_shape": [26, 4]}),
        ("MaxPool", [], {"kernel_shape": [3, 3], "pads": [1] * 4}),
        ("Resize", ["", "", [1, 1, 64, 4]], {"mode": "nearest"}),
        ("Resize", ["", "", [1, 1, 64, 4]], {"mode": "linear"}),
    ],
)
def test_a_negative_ramp_is_padded_only_at_true_borders(op, inputs, settings):
    net = Net((1, 1, 26, 4))
    net.feeds["x"] = -np.arange(1, 105, dtype="f4").reshape(1, 1, 26, 4)
    net.add(op, *inputs, **settings)
    assert_exact_when_cut(net)


def test_channels_last_input_and_quantisation():
    net = Net((1, 12, 9, 3))
    scale = np.float32(0.05), np.int8(0)
    net.add("QuantizeLinear", *scale)
    net.add("DequantizeLinear", *scale)
    net.add("Transpose", perm=[0, 3, 1, 2])
    net.conv(4)
    assert assert_exact_when_cut(net).tensors["x"].axis == 1


def test_global_pooling_sends_no_map():
    net = Net((1, 4, 30, 30))
    net.add("GlobalAveragePool")
    net.add("Mul", "x")
    graph = assert_exact_when_cut(net)
    manifest, _ = lowered(graph, even_layout(graph, 3))
    sent = [
        s.band
        for s in manifest.devices[1].steps
        if isinstance(s, Send) and s.band.tensor != net.last
    ]
    assert {manifest.tensors[band.tensor].band_shape(band) for band in sent} == {(1, 4, 1, 1)}


def test_a_missing_halo_row_fails():
    net = small_cnn()
    graph, _ = load_graph(net.save())
    manifest, shards = lowered(graph, even_layout(graph, 2))
    for step in (step for device in manifest.devices for step in device.steps):
        if isinstance(step, Send | Receive) and step.band == Band("x", 15, 32):
            step.band = Band("x", 16, 32)
    result = verify_steps(graph, manifest, shards, net.feeds, 1e-4)
    assert not result.passed
    assert (result.first_difference.tensor, result.first_difference.rows) == ("x", (15, 15))


def shifted(self, rows):
    """A wrong `Reach.required`."""
    shift = rows.start > 0
    return Rows(self.first[rows.start] - shift, self.stop[rows.stop - 1] - shift)


@pytest.mark.parametrize("wrong", [False, True])
def test_a_saturated_output_needs_no_wider_tolerance(wrong, monkeypatch):
    net = Net((1, 4, 32, 32))
    features = net.conv(4)
    net.add("GlobalAveragePool")
    net.add("Add", features)
    net.add("Sub", np.float32(14))
    net.add("Sigmoid")
    graph, _ = load_graph(net.save())
    if wrong:
        monkeypatch.setattr(Reach, "required", shifted)
    result = verify_steps(graph, *lowered(graph, even_layout(graph, 3)), net.feeds, None)
    assert result.passed != wrong
    assert result.tolerance == 1e-4


def test_a_steady_output_keeps_the_strict_tolerance():
    net = small_cnn()
    graph, _ = load_graph(net.save())
    result = verify_steps(graph, *lowered(graph, even_layout(graph, 3)), net.feeds, None)
    assert (result.passed, result.tolerance) == (True, 1e-4)


def test_a_wrong_rule_names_the_first_tensor_and_rows(monkeypatch):
    net = small_cnn()
    graph, _ = load_graph(net.save())
    monkeypatch.setattr(Reach, "required", shifted)
    difference = verify_steps(
        graph, *lowered(graph, even_layout(graph, 2)), net.feeds, 1e-4
    ).first_difference
    assert (difference.tensor, difference.rows) == ("t0", (16, 31))


def test_shapes_that_depend_on_the_data_stay_on_the_first_device():
    net = Net((1, 2, 8, 8))
    net.conv(2)
    net.add("Relu")
    net.add("NonZero")
    net.add("Cast", to=1)
    graph, _ = load_graph(net.save())
    layout = even_layout(graph, 2)
    assert [stage.rows for stage in layout.stages] == [(4, 4), (1, 0)]
    assert verify_steps(graph, *lowered(graph, layout), net.feeds, 1e-4).passed
    assert run_whole(net.model(), net.feeds)[0].shape[0] == 4


@pytest.mark.parametrize("scales", [[1.05, 2], [1.5, 1.2]])
def test_a_resize_that_keeps_a_sides_length(scales):
    net = Net((1, 2, 16, 4))
    net.add("Resize", "", np.float32([1, 1, *scales]), mode="linear")
    graph, _ = load_graph(net.save())
    assert verify_steps(graph, *lowered(graph, even_layout(graph, 3)), net.feeds, 1e-5).passed


def test_a_signal_is_cut_along_its_length():
    net = Net((1, 4, 1, 64))
    net.conv(4)
    assert assert_exact_when_cut(net).tensors[net.last].axis == 3


def test_scalar_and_open_outputs():
    net = Net((1, 2, 8, 8))
    net.conv(2)
    found = net.add("NonZero")
    net.add("Size")
    graph, _ = load_graph(net.save("net.onnx", found, net.last))
    manifest, shards = lowered(graph, even_layout(graph, 2))
    assert verify_steps(graph, manifest, shards, net.feeds, 1e-5).passed
    for shard in shards.values():
        onnx.checker.check_model(cut_shard(graph, shard.regions))


def test_onnx_runtimes_quantised_operators_are_cut():
    net = Net((1, 2, 9, 4))
    scale = net.constant(np.float32(0.1)), net.constant(np.uint8(128))
    x = net.add("QuantizeLinear", *scale)
    net.add("QLinearAdd", *scale, x, *scale, *scale, domain="com.microsoft")
    net.add(
        "QLinearConcat",
        scale[1],
        x,
        *scale,
        net.last,
        *scale,
        first=scale[0],
        axis=1,
        domain="com.microsoft",
    )
    net.add("DequantizeLinear", *scale)
    assert assert_exact_when_cut(net).tensors[net.last].shape == (1, 4, 9, 4)


def test_too_small_an_input_and_uncounted_work_are_reported():
    net = Net((1, 2, 8, 8))
    net.conv(2, strides=[2, 2])
    with pytest.raises(InputError, match="too small"):
        load_graph(net.save(), "1x2x2x2")
    net.add("Einsum", net.weight(3, 5), equation="nchw,wk->nchk")
    with pytest.warns(UserWarning, match="Einsum"):
        load_graph(net.save())
