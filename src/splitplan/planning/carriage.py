"""In which form each message travels, and what that costs its two ends."""

import math
from typing import NamedTuple

import numpy as np

from splitplan.graph.network import Graph
from splitplan.hardware.cluster import Cluster
from splitplan.planning.exchange import Holding
from splitplan.planning.lowering import tensor_info
from splitplan.schedule.steps import Band
from splitplan.schedule.wire import Wire, encoded_bytes

_SETUP_ELEMENTS = 8192
"""A conversion's calls cost about as much as so many values."""
_WIRES: dict[Wire, tuple[Wire, ...]] = {"exact": (), "fp16": ("fp16",), "int8": ("fp16", "int8")}


class Carriage(NamedTuple):
    wire: Wire
    size_bytes: int
    encode_s: float
    decode_s: float


class Carrier:
    def __init__(self, graph: Graph, cluster: Cluster) -> None:
        self._outputs, self._wires = set(graph.outputs), _WIRES[cluster.wire]
        self._bytes_per_s = [device.bandwidth_bps / 8 for device in cluster.devices]
        self._encode_s = [device.model.price_s("encoded_elements") for device in cluster.devices]
        self._decode_s = [device.model.price_s("decoded_elements") for device in cluster.devices]
        self._known: dict[object, Carriage] = {}

    def _allowed(self, name: str, dtype: np.dtype[np.generic]) -> tuple[Wire, ...]:
        """No layer follows an output to average its error out, so it keeps 16 bits."""
        if dtype != np.float32:
            return ()
        return self._wires[:1] if name in self._outputs else self._wires

    def _soonest(
        self, wires: tuple[Wire, ...], shape: tuple[int, ...], size: int, sender: int, receiver: int
    ) -> Carriage:
        elements = math.prod(shape) + _SETUP_ELEMENTS
        converting = elements * self._encode_s[sender], elements * self._decode_s[receiver]
        options = [Carriage("exact", size, 0.0, 0.0)]
        options += [
            Carriage(wire, encoded_bytes(wire, shape), *converting) for wire in wires if size
        ]
        rate = min(self._bytes_per_s[sender], self._bytes_per_s[receiver])
        return min(options, key=lambda each: each.size_bytes / rate + each.encode_s + each.decode_s)

    def carriage(self, holding: Holding, band: Band, sender: int, receiver: int) -> Carriage:
        """The form in which it arrives soonest, conversions included."""
        key = band, holding.placement.cut, sender, receiver
        if key not in self._known:
            wires = self._allowed(band.tensor, holding.tensor.dtype)
            shape = tensor_info(holding.tensor, holding.placement).band_shape(band)
            size = holding.size_bytes(band)
            self._known[key] = self._soonest(wires, shape, size, sender, receiver)
        return self._known[key]

    def shrinkage(self, name: str, dtype: np.dtype[np.generic]) -> float:
        """For estimates: the time of a large message to or from the last device, over the exact."""
        if not self._wires:
            return 1.0
        shape, last = (2**20,), len(self._bytes_per_s) - 1
        exact_bytes = shape[0] * dtype.itemsize
        best = self._soonest(self._allowed(name, dtype), shape, exact_bytes, 0, last)
        rate = min(self._bytes_per_s[0], self._bytes_per_s[last])
        if best.wire == "exact":
            return 1.0
        return (best.size_bytes + (best.encode_s + best.decode_s) * rate) / exact_bytes
