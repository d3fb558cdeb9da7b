import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

from splitplan.hardware.latency import TERMS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_commands_work_as_written(page):
    Path("examples").symlink_to(ROOT / "examples")
    Path(".venv").symlink_to(sys.prefix)
    for language, code in blocks(page):
        # Set-up and the tests themselves are what CI runs to get here.
        code = re.sub(r"scripts/setup && |.*pytest.*", "", code)
        command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_term_is_documented():
    text = (ROOT / "docs/latency-models.md").read_text()
    assert [term for term in TERMS if f"`{term}`" not in text] == []
