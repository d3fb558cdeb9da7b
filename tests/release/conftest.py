import shutil

import pytest
from support import DATA


@pytest.fixture(autouse=True)
def _pinned_files(tmp_path):
    """Each test works in its own copy of what the release wrote."""
    shutil.copytree(DATA / "release_5070161", tmp_path, dirs_exist_ok=True)
