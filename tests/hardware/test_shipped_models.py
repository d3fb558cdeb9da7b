import pytest

from splitplan.hardware.catalog import Catalog

# Convolution FLOPs, and the elements that convolutions read and write, at 640×640.
YOLOV8N = {"calls": 1, "conv_flops": 8.7e9, "conv_io_elements": 35.6e6}
YOLOV8S = {"calls": 1, "conv_flops": 28.6e9, "conv_io_elements": 65.1e6}


@pytest.mark.parametrize(
    ("board", "work", "published_s"),
    [
        ("Pi4B", YOLOV8N, 0.56004),
        ("Pi4B", YOLOV8S, 1.43633),
        ("Pi5", YOLOV8N, 0.19869),
        ("Pi5", YOLOV8S, 0.45137),
    ],
)
def test_published_onnx_runtime_timings(board, work, published_s):
    assert Catalog().load(board).seconds(work) == pytest.approx(published_s, rel=0.25)


def test_the_ncnn_fit_keeps_its_prices():
    model = Catalog().load("Pi4B-ncnn")
    assert model.seconds(YOLOV8N) == pytest.approx(0.0003 + 0.291e-10 * 8.7e9 + 3.49e-9 * 35.6e6)


@pytest.mark.parametrize("board", ["Pi3B+", "PiZero2W", "JetsonNano"])
def test_an_untimed_board_takes_the_factor_of_the_pi_4_and_says_so(board):
    def factor(name):
        return Catalog().load(name).slope / Catalog().load(f"{name}-ncnn").slope

    assert factor(board) == pytest.approx(factor("Pi4B"), rel=0.01)
    assert "assumed" in Catalog().load(board).source


@pytest.mark.parametrize(
    ("board", "middle_ratios"),
    [
        ("Pi3B+", [391.87 / 587.42]),
        ("Pi4B", [394.23 / 547.09, 196.65 / 262.83]),
        ("Pi5-ncnn", [40.75 / 46.21, 22.05 / 24.52]),
    ],
)
def test_int8_prices_follow_the_median_of_the_published_ratios(board, middle_ratios):
    model, ratio = Catalog().load(board), sum(middle_ratios) / len(middle_ratios)
    for term in ("conv_flops", "depthwise_flops", "matmul_flops", "conv_io_elements"):
        assert model.price_s(f"int8_{term}") / model.price_s(term) == pytest.approx(ratio, rel=0.01)
