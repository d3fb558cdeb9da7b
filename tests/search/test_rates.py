"""Plans for a stream."""

import pytest

import splitplan

FAST = {"bandwidth": "100Gbit", "link_latency": "0.01ms", "effort": 0.2}


def plan(devices=("Pi4B",) * 3, **options):
    return splitplan.plan("resnet18", list(devices), **(FAST | options))


def test_on_a_free_link_the_rates_of_unequal_boards_add_up():
    boards = ("Pi4B", "Pi3B+", "Pi5")
    alone = sum(1 / plan([board]).latency_s for board in boards)
    found = plan(boards, objective="throughput")
    assert found.fps == pytest.approx(alone, rel=0.05) and found.fps <= found.fps_bound


def test_a_slow_link_limits_the_rate_to_what_the_leader_computes_and_can_send():
    found = plan(objective="throughput", bandwidth="10Mbit")
    sent_fps = 10e6 / (8 * 4 * 3 * 224 * 224)
    assert (
        1 / found.single_device_s < found.fps == pytest.approx(1 / found.single_device_s + sent_fps)
    )


def test_a_cap_on_latency_is_kept_at_the_full_rate():
    cap_s = 0.65 * plan(["Pi4B"]).latency_s
    found = plan(objective="throughput", max_latency=cap_s)
    assert found.loaded_latency_s <= cap_s and found.fps > 2 / found.single_device_s


def test_a_stream_plan_opens_as_it_was_saved_and_verifies():
    found = plan(objective="throughput")
    found.save("plan.json")
    opened = splitplan.load_plan("plan.json")
    assert (opened.fps, opened.lanes) == (found.fps, found.lanes) and len(found.lanes) > 1
    assert splitplan.verify("plan.json").passed


def test_the_command_fails_below_the_rate_that_is_asked_for(cli):
    result = cli("plan resnet18 --devices Pi4B,Pi4B --effort 0.2 --min-fps 1000 --json", code=1)
    assert "--min-fps" in result.stderr


def test_an_idle_board_adds_to_a_frames_energy():
    assert plan(["Pi4B", "Pi4B"], bandwidth="1kbit").energy_j > plan(["Pi4B"]).energy_j > 0
