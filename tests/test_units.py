import pytest

from splitplan import InputError, units


@pytest.mark.parametrize(
    ("text", "bps"),
    [
        ("100Mbit", 1e8),
        ("100MB/s", 8e8),
        ("100 mbps", 1e8),
        ("100Mb/s", 1e8),
        ("100MBit/s", 1e8),
        ("1GBIT", 1e9),
        ("1MiB/s", 8 * 2**20),
        ("160", 160 * 2**20),
        (1.5, 1.5 * 2**20),
        ("1e3kbit", 1e6),
    ],
)
def test_bandwidths(text, bps):
    assert units.parse_bandwidth_bps(text) == bps


@pytest.mark.parametrize(
    "text", ["nan", "inf", "1e999", "0", "-5", "", "100mb/s", "100MBPS", "5furlong", "1,5Gbit"]
)
def test_bad_or_ambiguous_bandwidths(text):
    with pytest.raises(InputError, match="--bandwidth"):
        units.parse_bandwidths_bps(text)


@pytest.mark.parametrize("text", ["12x14", "12X14", "12×14", " 12 x 14 ", "(12, 14)", [12, 14]])
def test_shapes(text):
    assert units.parse_integers(text, "--fm", "", 100) == (12, 14)


def test_durations_and_sizes_need_a_unit():
    assert units.parse_duration_s("80 MS", "") == pytest.approx(0.08)
    assert units.parse_duration_s("5µs", "") == pytest.approx(5e-6)
    assert units.parse_size_bytes("512MiB", "") == 2**29
    for parse in (units.parse_duration_s, units.parse_size_bytes):
        with pytest.raises(InputError, match="unit"):
            parse("80", "flag")
