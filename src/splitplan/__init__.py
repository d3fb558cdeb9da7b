"""Split a CNN by rows across unequal boards.

The names in `__all__` are the public API; submodules are private. Each name is imported on first
use, so that a program pays only for the libraries that it needs.
"""

import importlib
from typing import TYPE_CHECKING

from splitplan.version import __version__ as __version__

if TYPE_CHECKING:
    from splitplan.block.partition import partition as partition
    from splitplan.block.profile import count_block as count_block
    from splitplan.compare.api import compare_arrays as compare_arrays
    from splitplan.compare.api import compare_files as compare_files
    from splitplan.compare.api import load_bin as load_bin
    from splitplan.compare.api import save_bin as save_bin
    from splitplan.compare.dumps import compare_dumps as compare_dumps
    from splitplan.errors import DeviceError as DeviceError
    from splitplan.errors import InputError as InputError
    from splitplan.errors import NoFitError as NoFitError
    from splitplan.errors import SplitplanError as SplitplanError
    from splitplan.graph.load import count_model as count_model
    from splitplan.hardware.catalog import latency_models as latency_models
    from splitplan.planning.api import Plan as Plan
    from splitplan.planning.api import export as export
    from splitplan.planning.api import load_plan as load_plan
    from splitplan.planning.api import plan as plan
    from splitplan.planning.api import verify as verify
    from splitplan.profiling.api import profile as profile
    from splitplan.profiling.api import subscribe as subscribe
    from splitplan.runtime.batch import run as run
    from splitplan.runtime.calibration import calibrate as calibrate
    from splitplan.runtime.runner import Runner as Runner

_HOMES = {
    "DeviceError": "errors",
    "InputError": "errors",
    "NoFitError": "errors",
    "Plan": "planning.api",
    "Runner": "runtime.runner",
    "SplitplanError": "errors",
    "calibrate": "runtime.calibration",
    "compare_arrays": "compare.api",
    "compare_dumps": "compare.dumps",
    "compare_files": "compare.api",
    "count_block": "block.profile",
    "count_model": "graph.load",
    "export": "planning.api",
    "latency_models": "hardware.catalog",
    "load_bin": "compare.api",
    "load_plan": "planning.api",
    "partition": "block.partition",
    "plan": "planning.api",
    "profile": "profiling.api",
    "run": "runtime.batch",
    "save_bin": "compare.api",
    "subscribe": "profiling.api",
    "verify": "planning.api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'splitplan' has no attribute {name!r}")
    return getattr(importlib.import_module(f"splitplan.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
