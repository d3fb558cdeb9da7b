"""Records from a PyTorch module: one for each call of a module that has no children."""

import os
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import msgspec
import torch

from splitplan.profiling.records import Record, Shapes
from splitplan.profiling.subscription import take_lines

_FLUSH_NS = 100_000_000


def _shapes(values: Any) -> Shapes:
    items = values if isinstance(values, tuple | list) else [values]
    return tuple([tuple(item.shape) for item in items if isinstance(item, torch.Tensor)])


class TorchSource:
    def __init__(self, module: torch.nn.Module) -> None:
        self.identity: Hashable = id(module)
        self._module, self._hooks = module, ExitStack()
        self._starts: dict[int, int] = {}
        self._flushed_ns = 0

    def attach(self, pipe: int, cleanup: ExitStack) -> None:
        self._pipe = self._hooks.enter_context(os.fdopen(pipe, "wb", 2**16))
        cleanup.enter_context(self._hooks)
        for name, module in self._module.named_modules():
            if next(module.children(), None) is None and not isinstance(
                module, torch.jit.ScriptModule
            ):
                after = partial(
                    self._after,
                    name or type(module).__name__,
                    _shapes(getattr(module, "weight", None)),
                )
                self._hooks.enter_context(module.register_forward_pre_hook(self._before))
                self._hooks.enter_context(module.register_forward_hook(after))
        self._hooks.enter_context(self._module.register_forward_hook(lambda *_: self._pipe.flush()))

    def detach(self) -> None:
        self._hooks.close()

    def _before(self, *_: object) -> None:
        self._starts[threading.get_ident()] = time.perf_counter_ns()

    def _after(
        self, name: str, weights: Shapes, module: torch.nn.Module, inputs: Any, result: Any
    ) -> None:
        end = time.perf_counter_ns()
        start = self._starts.get(threading.get_ident(), end)
        record = Record(
            model=type(self._module).__name__,
            name=name,
            type=type(module).__name__,
            start_ns=start,
            end_ns=end,
            duration_s=(end - start) / 1e9,
            input_shapes=_shapes(inputs) + weights,
            output_shapes=_shapes(result),
        )
        self._pipe.write(msgspec.json.encode(record) + b"\n")
        if end - self._flushed_ns > _FLUSH_NS:  # waking the reader for every operator costs more
            self._flushed_ns = end
            self._pipe.flush()

    def decode(self, pending: bytearray) -> Iterator[Record]:
        return (msgspec.json.decode(line, type=Record) for line in take_lines(pending))
