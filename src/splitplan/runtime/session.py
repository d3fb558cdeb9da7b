"""A plan in the place of ONNX Runtime's `InferenceSession`."""

import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from splitplan.bundle import ModelMetadata
from splitplan.errors import InputError, suggestion
from splitplan.files import PathLike
from splitplan.frames.ports import Port
from splitplan.providers import CPU
from splitplan.runtime.runner import Runner

if TYPE_CHECKING:
    from splitplan.search.api import Plan

_ENGINE_TYPES = {"float32": "float", "float64": "double", "object": "string"}


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int]


def _described(port: Port) -> NodeArg:
    kind = _ENGINE_TYPES.get(port.dtype.name, port.dtype.name)
    return NodeArg(port.name, f"tensor({kind})", list(port.dims))


class InferenceSession:
    """The ranks start at once, and end with `close`, or with the session or the program.

    ONNX Runtime's own options are taken and ignored, since the plan's cluster says where and how
    each shard runs. `options` are those of `Runner`.
    """

    def __init__(
        self,
        plan: "Plan | PathLike",
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        **options: Any,
    ) -> None:
        self._runner = Runner(plan, **options).__enter__()
        self._deployment = self._runner._deployment
        self._ending = weakref.finalize(self, self._runner.__exit__)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: object = None,
    ) -> list[NDArray[Any]]:
        known = self._deployment.ports.outputs
        for name in output_names or ():
            if name not in known:
                raise InputError(f"The model has no output {name}. {suggestion(name, known)}")
        if not self._ending.alive:
            raise InputError("This InferenceSession is closed.")
        feeds, ports = dict(input_feed), self._deployment.ports.inputs
        for name, values in feeds.items():
            if isinstance(values, list) and name in ports:  # the engine gives a list its type
                feeds[name] = np.array(values, ports[name].dtype)
        outputs = self._runner.infer(feeds)
        return [outputs[name] for name in output_names or known]

    def get_inputs(self) -> list[NodeArg]:
        """With the shapes that the plan fixes."""
        return list(map(_described, self._deployment.ports.inputs.values()))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_described, self._deployment.ports.outputs.values()))

    def get_modelmeta(self) -> ModelMetadata:
        return self._deployment.metadata

    def get_providers(self) -> list[str]:
        """Of all the devices. Every one has the CPU's, last."""
        devices = self._deployment.cluster.devices
        named = [p.name for device in devices for p in device.named_providers if p.name != CPU.name]
        return [*dict.fromkeys(named), CPU.name]

    def close(self) -> None:
        self._ending()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()
