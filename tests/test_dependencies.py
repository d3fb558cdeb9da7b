"""Quick checks of the declared bounds. `scripts/test-oldest` installs them and runs the tests."""

import tomllib

import pytest
from packaging.requirements import Requirement
from support import ROOT

from splitplan.boards.wheels import REQUIREMENTS


def declared(folder):
    project = tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
    return {entry.name: entry.specifier for entry in map(Requirement, project["dependencies"])}


def test_a_board_takes_the_versions_that_the_launcher_does():
    assert declared("board").items() <= declared(".").items()


def test_both_ways_to_install_on_a_board_take_the_same_packages():
    sent = {entry.name: entry.specifier for entry in map(Requirement, REQUIREMENTS)}
    assert sent == declared("board")
    assert not sent.keys() & {"onnx", "torch", "scipy"}


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("onnxruntime", "1.20.1"),  # treats ceil_mode differently
        ("onnxruntime", "1.21.0"),  # hits an illegal instruction on a Raspberry Pi 4
        ("scipy", "1.12.0"),  # cannot be installed with NumPy 2
    ],
)
def test_releases_known_not_to_work_are_left_out(name, version):
    assert version not in declared(".")[name]
