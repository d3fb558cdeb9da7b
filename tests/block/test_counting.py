import pytest
import torch
from support import modules_imported_by, reference
from torch import nn

import splitplan
from splitplan.block.counter import count_module


@pytest.mark.parametrize("case", reference("flops"))
def test_reference_cases(case):
    counts = splitplan.count_block(case["fm"], channels=case["channels"], strides=case["strides"])
    assert (counts.flops, counts.macs, counts.params) == (
        case["flops"],
        case["macs"],
        case["params"],
    )


@pytest.mark.parametrize(
    ("module", "shape", "macs"),
    [
        (nn.ConvTranspose2d(32, 1, 3), (1, 32, 1, 1), 288),
        (nn.Conv2d(1, 128, 3), (1, 1, 128, 128), 18_289_152),
    ],
)
def test_macs_are_not_flops(module, shape, macs):
    counts = count_module(module, [torch.zeros(shape)])
    assert (counts.macs, counts.flops) == (macs, 2 * macs)


def test_counting_leaves_the_module_as_it_was():
    model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.Flatten(), nn.MaxPool1d(2))
    keys = list(model.state_dict())
    count_module(model, [torch.zeros(1, 1, 4, 4)])
    assert list(model.state_dict()) == keys


def test_a_known_block_needs_no_torch():
    splitplan.count_block("9x9")
    assert "torch" not in modules_imported_by("partition", "--devices", "Pi4B", "--fm", "30x30")


def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLITPLAN_CACHE", str(tmp_path))
    right = splitplan.count_block("3x3", channels="8,8")
    (entry,) = (tmp_path / "blocks").iterdir()
    for damaged in (entry.read_bytes().replace(b"1144", b"1145"), b"", b"\xff"):
        entry.write_bytes(damaged)
        assert splitplan.count_block("3x3", channels="8,8") == right
    monkeypatch.setenv("SPLITPLAN_CACHE", str(entry))
    assert splitplan.count_block("3x3", channels="8,8") == right
