"""Exit code 1 means a failed gate, and nothing else."""

import os
import subprocess
import sys
from pathlib import Path

import click
import pytest
from graphs import small_cnn


def break_devices(monkeypatch, error):
    def fail(_):
        raise error

    monkeypatch.setattr("splitplan.cli.devices.latency_models", fail)


@pytest.mark.parametrize(
    ("error", "code", "cause"),
    [
        (KeyError("x"), 4, "SPLITPLAN_TRACEBACK"),
        (EOFError(), 4, "EOFError"),
        (RecursionError("two\nlines"), 4, "two lines"),
        (MemoryError(), 2, "out of memory"),
        (PermissionError(13, "Permission denied", "here"), 2, "Permission denied: here"),
        (click.FileError("here"), 2, "here"),
        (click.Abort(), 130, "Interrupted"),
    ],
)
def test_one_message(cli, monkeypatch, error, code, cause):
    break_devices(monkeypatch, error)
    (line,) = cli("devices", code=code).stderr.splitlines()
    assert cause in line


def test_a_traceback_on_request(cli, monkeypatch):
    break_devices(monkeypatch, KeyError("x"))
    monkeypatch.setenv("SPLITPLAN_TRACEBACK", "1")
    assert "in fail" in cli("devices", code=4).stderr


def with_output(line, stdout):
    command = [sys.executable, "-m", "splitplan", *line.split()]
    done = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    return done.returncode, len(done.stderr.splitlines())


def into_a_closed_pipe(line):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with os.fdopen(write_end, "wb") as pipe:
        return with_output(line, pipe)


@pytest.mark.parametrize("line", ["devices", "devices --json", "--version"])
def test_a_closed_pipe(line):
    assert into_a_closed_pipe(line) == (141, 1)


def test_a_closed_pipe_costs_a_plan_none_of_its_files():
    files = "-o plan.json --report plan.html --trace trace.json --junit plan.xml"
    line = f"plan {small_cnn().save()} --devices Pi4B,Pi4B {files}"
    assert into_a_closed_pipe(line) == (141, 1)
    assert [name for name in files.split()[1::2] if not Path(name).exists()] == []


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk():
    with Path("/dev/full").open("wb") as full:
        assert with_output("devices", full) == (2, 1)
