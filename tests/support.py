"""Paths and helpers that several test modules use."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"


def reference(name):
    return json.loads((DATA / f"{name}_cases.json").read_text())


def modules_imported_by(*words):
    """The top-level modules that a command imports, in a process of its own."""
    command = [sys.executable, "-X", "importtime", "-m", "splitplan", *words]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip().split(".")[0] for line in report.splitlines()}
