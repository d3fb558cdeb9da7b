from dataclasses import replace

import pytest

from splitplan.boards import facts, health
from splitplan.boards.wheels import NoWheelsError, platform_tags
from splitplan.hardware.cluster import Device
from splitplan.hardware.latency import LatencyModel

BOOKWORM = facts.Platform("Linux", "aarch64", 64, "2.36", "3.11")


def test_a_board_takes_wheels_up_to_its_own_glibc():
    tags = platform_tags(BOOKWORM)
    assert tags[0] == "manylinux_2_36_aarch64"
    assert {"manylinux_2_28_aarch64", "manylinux2014_aarch64"} <= set(tags)
    assert "manylinux_2_37_aarch64" not in tags


@pytest.mark.parametrize("change", [{"bits": 32}, {"glibc": ""}, {"system": "Darwin"}])
def test_other_systems_are_refused(change):
    with pytest.raises(NoWheelsError, match="Give it a 64-bit Linux"):
        platform_tags(replace(BOOKWORM, **change))


def test_throttling_is_read_from_sysfs_without_vcgencmd(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(facts, "_PLATFORM_DEVICES", tmp_path)
    assert facts.gather().throttling == 0
    (tmp_path / "soc/soc:firmware").mkdir(parents=True)
    (tmp_path / "soc/soc:firmware/get_throttled").write_text("80008\n")
    assert facts.gather().throttling == 0x80008


@pytest.mark.parametrize(
    ("flags", "fault", "doubt"),
    [
        (0, None, None),
        (0x50005, "power supply", None),
        (0x80008, "fan", None),
        (0x50000, None, "power supply"),
        (0x20000, None, "cooling"),
    ],
)
def test_only_present_throttling_is_a_fault(flags, fault, doubt):
    texts = health.throttling_fault(flags), health.throttling_doubt(flags)
    for word, text in zip((fault, doubt), texts, strict=True):
        assert word in text if word else text is None


def test_devices_on_one_board_share_its_memory():
    guest = Device("a", LatencyModel("a", 1, 0), 1e6, memory_bytes=2**30)
    assert health.memory_fault(2**31, [guest, guest]) is None
    assert "counts on 2" in health.memory_fault(2**31 - 1, [guest, guest])
    assert "128 MiB" in health.memory_fault(2**26, [replace(guest, memory_bytes=None)])
