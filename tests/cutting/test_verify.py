import numpy as np
import pytest
from generator.planting import shifted_bands, zeroed_halos
from graphs import Net
from onnx import TensorProto

import splitplan


def even(net, *outputs):
    return splitplan.plan(net.save("net.onnx", *outputs), "Pi4B,Pi4B,Pi4B", strategy="even")


def detector():
    """Boxes up to 640 and scores up to 1 in one output, with an FP16 tensor on the way."""
    net = Net((1, 4, 24, 16))
    net.add("Cast", to=TensorProto.FLOAT16)
    features = net.add("Cast", to=TensorProto.FLOAT)
    net.conv(4, 1)
    net.add("Sigmoid")
    boxes = net.add("Mul", np.float32(640))
    net.last = features
    net.conv(4, 1)
    net.conv(2)
    net.add("Sigmoid")
    net.add("Concat", boxes, axis=1)
    return net


def silent():
    net = Net((1, 4, 24, 16))
    net.conv(4)
    net.conv(4)
    net.add("Mul", np.float32(0))
    return net


@pytest.mark.parametrize("build", [detector, silent])
def test_a_zeroed_halo_fails_and_is_named(build):
    net = build()
    plan = even(net)
    assert splitplan.verify(plan).passed
    verdicts = dict(zeroed_halos(plan._blueprint, net.feeds))
    assert len(verdicts) >= 2
    assert {name: found.tensor for name, found in verdicts.items()} == {
        name: name for name in verdicts
    }


def test_wrong_scores_cannot_hide_beside_boxes():
    net = detector()
    verdicts = dict(shifted_bands(even(net)._blueprint, net.feeds))
    assert verdicts and all(verdicts.values())


def test_a_mask_output_widens_no_tolerance():
    net = Net((1, 4, 24, 16))
    scores = net.conv(4)
    net.add("Greater", np.float32(0))
    mask = net.add("Cast", to=TensorProto.UINT8)
    assert splitplan.verify(even(net, scores, mask)).tolerance == 1e-4


def near_ties():
    """The scores' means tie in exact arithmetic, so the order of adding decides the ArgMax."""
    net = Net((1, 1, 60, 200))
    net.add("Concat", net.add("Gather", np.arange(60)[::-1], axis=2), first="x", axis=1)
    net.add("ReduceSum", [2])
    net.add("ArgMax", axis=1)
    return net


def test_flipped_near_ties_pass_and_are_reported(cli):
    even(near_ties()).save("plan.json")
    result = cli.json("verify plan.json")
    assert result["passed"] and result["outputs"][0]["changed"] > 0
    assert "run moves the outputs" in cli("verify plan.json").stdout


def test_a_given_tolerance_binds_the_outputs_end_to_end():
    net = near_ties()
    net.add("Cast", to=TensorProto.FLOAT)
    result = splitplan.verify(even(net), tolerance=1e-3)
    assert not result.passed and "end to end" in result.first_difference.cause


def test_an_infinite_mask():
    net = Net((1, 4, 12, 8))
    features = net.conv(4)
    mask = net.add("Add", np.float32(-np.inf))
    net.conv(4, 1)
    net.add("Max", features, first=mask)
    net.conv(4)
    assert splitplan.verify(even(net, mask, net.last)).passed


def test_random_numbers_are_judged_by_shape():
    net = Net((1, 4, 12, 8))
    features = net.conv(4)
    net.add("RandomNormalLike")
    net.add("Add", features)
    net.conv(4)
    result = splitplan.verify(even(net))
    assert result.passed and "random" in result.notes[0]


def test_it_says_how_far_run_moves_a_quantised_output():
    net = Net((1, 8, 24, 16))
    for _ in range(6):
        scale = net.constant(np.float32(0.03)), net.constant(np.uint8(128))
        net.add("QuantizeLinear", *scale)
        source = net.add("DequantizeLinear", *scale)
        integers = net.constant(net.rng.integers(-60, 60, (8, 8, 3, 3)), np.int8)
        weight = net.add("DequantizeLinear", np.float32(0.003), np.int8(0), first=integers)
        net.add("Conv", weight, first=source, pads=[1] * 4)
    net.add("Mul", np.float32(200))
    plan = even(net)
    result = splitplan.verify(plan, net.feeds)
    outputs = []
    for each in (plan, splitplan.plan("net.onnx", "Pi4B")):
        with splitplan.Runner(each, threads=1) as runner:
            outputs.append(runner.infer(net.feeds)[net.last])
    assert result.passed
    moved = np.abs(outputs[0] - outputs[1]).max()
    assert result.outputs[0].max_abs_error == pytest.approx(moved, abs=1e-3)
