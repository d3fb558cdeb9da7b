"""A PyTorch module named as `package.module:factory` or `file.py:factory`."""

import importlib
import io
import operator
import runpy
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import torch

from splitplan.errors import InputError

DEFAULT_SHAPE = (1, 3, 224, 224)
_OPSET = 17


@contextmanager
def users_code(spec: str, action: str) -> Iterator[None]:
    """The user's code may raise anything, and may print where `--json` must not be disturbed."""
    try:
        with warnings.catch_warnings(), redirect_stdout(sys.stderr):
            warnings.simplefilter("ignore")
            yield
    except (Exception, SystemExit) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot {action} {spec}: {type(error).__name__}: {cause}") from None


def load_module(
    spec: str, shapes: dict[str, tuple[int, ...]]
) -> tuple[torch.nn.Module, tuple[torch.Tensor, ...]]:
    """The module, seeded so that every command sees the same weights, and inputs for it."""
    home, _, name = spec.rpartition(":")
    folder = str(Path(home).resolve().parent if home.endswith(".py") else Path.cwd())
    sys.path.insert(0, folder)
    try:
        with users_code(spec, "load"), torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            if home.endswith(".py"):
                found = runpy.run_path(home)[name]
            else:
                found = operator.attrgetter(name)(importlib.import_module(home))
            module = found if isinstance(found, torch.nn.Module) else found()
            inputs = tuple(torch.randn(shape) for shape in [*shapes.values()] or [DEFAULT_SHAPE])
    finally:
        sys.path.remove(folder)
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{spec} gives a {type(module).__name__}, not a torch.nn.Module.")
    return module.eval(), inputs


def runnable(
    spec: str, shapes: dict[str, tuple[int, ...]], threads: int | None
) -> tuple[torch.nn.Module, Callable[[], object]]:
    """The module, and a function that runs it once."""
    module, inputs = load_module(spec, shapes)
    if threads:
        torch.set_num_threads(threads)

    def execute() -> object:
        with users_code(spec, "run (check --input-shape)"), torch.inference_mode():
            return module(*inputs)

    return module, execute


def export_module(spec: str, shapes: dict[str, tuple[int, ...]]) -> bytes:
    module, inputs = load_module(spec, shapes)
    names = [f"input{name[1:]}" if name.startswith("#") else name for name in shapes] or ["input0"]
    content: Any = io.BytesIO()
    with users_code(spec, "export (check --input-shape)"):
        # The tracing exporter needs no further package and starts in a fraction of the time.
        torch.onnx.export(
            module, inputs, content, input_names=names, opset_version=_OPSET, dynamo=False
        )
    return bytes(content.getvalue())
