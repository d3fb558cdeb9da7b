"""Whole-process timing for the benchmarks. Commands take turns, so noise falls on all alike."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
SPLITPLAN = str(Path(sys.executable).with_name("splitplan"))


def python(code):
    return [sys.executable, "-c", code]


def splitplan(line, *extra):
    return [SPLITPLAN, *line.split(), *map(str, extra)]


def run_once(command):
    """Seconds and peak resident bytes of one process."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{command} exited with {process.returncode}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def medians(commands, rounds, before_round=lambda: None):
    """Median seconds by name, after one round of warm-up."""
    samples = {name: [] for name in commands}
    for _ in range(rounds + 1):
        before_round()
        for name, command in commands.items():
            samples[name].append(run_once(command)[0])
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def show_ratio(times, name, base, target=""):
    ratio = times[name] / times[base]
    print(f"{name}: {times[name]:.3f} s, {ratio:.2f}x {base} ({times[base]:.3f} s) {target}")
