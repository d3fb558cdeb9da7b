"""One device's steps, on ONNX Runtime and MPI."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from splitplan.engine import Feeds, Session, keep_heap
from splitplan.runtime.messages import Load, Refusal, Status
from splitplan.runtime.refusal import MODEL_ERRORS, refusal_of
from splitplan.schedule.steps import (
    LEADER,
    Band,
    Compute,
    Manifest,
    Receive,
    Send,
    Span,
    last_reads,
)
from splitplan.schedule.store import Store
from splitplan.schedule.wire import Wire, decode, encode

_PUMP_S = 0.001
_EAGER_S, _IDLE_NAP_S, _BUSY_NAP_S = 0.001, 0.0002, 0.002
_NOTHING = np.empty(0, np.uint8)


def _bytes_of(values: NDArray[Any]) -> list[Any]:
    return [values.reshape(-1).view(np.uint8), MPI.BYTE]


class Pump:
    """Over TCP a large message only advances inside MPI calls, so make some during a compute."""

    def __init__(self, devices: MPI.Comm) -> None:
        self.wanted = threading.Event()
        self._devices, self._lock, self._stopped = devices, threading.Lock(), False
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        while self.wanted.wait():
            time.sleep(_PUMP_S)
            with self._lock:
                if self._stopped:
                    return
                self._devices.Iprobe()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True


@dataclass
class Outcome:
    """One frame on one device, on a clock that starts when it is asked."""

    outputs: Feeds = field(default_factory=dict)
    seconds: float = 0.0
    spans: list[Span] = field(default_factory=list)
    refusal: Refusal | None = None

    @contextmanager
    def noting_refusal(self) -> Iterator[None]:
        try:
            yield
        except MODEL_ERRORS as error:
            self.refusal = refusal_of(error)


class _Slot:
    """One frame's place in a lane: this device's steps there, and buffers for what it is sent."""

    def __init__(self, lane: Manifest, load: Load, devices: MPI.Comm, first_tag: int) -> None:
        self.tensors, self.steps, self.first_tag = (
            lane.tensors,
            lane.devices[load.device].steps,
            first_tag,
        )
        self.outputs = lane.outputs if load.device == LEADER else []
        self.receives: dict[int, tuple[MPI.Prequest, NDArray[Any]]] = {}
        self.encoded: dict[tuple[Band, Wire], NDArray[Any]] = {}
        for step in self.steps:
            if isinstance(step, Receive):
                info = lane.tensors[step.band.tensor]
                # Of the exact size, since a band that would be spoilt is not encoded.
                buffer = np.empty(info.band_shape(step.band), info.dtype)
                sender, tag = load.ranks[step.sender], first_tag + step.message
                self.receives[step.message] = (
                    devices.Recv_init(_bytes_of(buffer), sender, tag),
                    buffer,
                )
        self.spent: list[list[str]] = [[] for _ in self.steps]
        for name, index in last_reads(self.steps).items():
            if name not in self.outputs:
                self.spent[index].append(name)


class Executor:
    """Several threads may each run a frame. They take turns to compute."""

    def __init__(self, load: Load, folder: Path, devices: MPI.Comm, status: Status) -> None:
        self._load, self._devices, self._status = load, devices, status
        self.inputs, lanes = load.manifest.inputs, load.manifest.lanes
        self._sessions: dict[str, Session] = {}
        self._computing = threading.Lock()
        keep_heap(keep=False)
        # A shard takes twice its size while it loads, so the largest go while memory is emptiest.
        steps = [step for lane in lanes for step in lane.devices[load.device].steps]
        shards = dict.fromkeys(step.shard for step in steps if isinstance(step, Compute))
        for shard in sorted(shards, key=lambda name: -(folder / name).stat().st_size):
            self._sessions[shard] = Session(
                str(folder / shard), threads=load.threads, shard=True, providers=load.providers
            )
        self._slots: list[_Slot] = []
        tag = 0
        for lane in lanes:
            for _ in range(lane.in_flight):
                self._slots.append(_Slot(lane, load, devices, tag))
                tag += sum(isinstance(s, Send) for device in lane.devices for s in device.steps)
        self.slots = sum(bool(slot.steps) for slot in self._slots)
        """How many frames this device can have at once."""
        keep_heap(keep=True)

    def _wait(self, request: MPI.Request, arrival: MPI.Status | None = None) -> None:
        """MPI's own wait spins, which would take the core from another frame's compute."""
        if self.slots == 1:
            request.Wait(arrival)
            return
        eager_until = time.perf_counter() + _EAGER_S
        while not request.Test(arrival):
            if self._computing.locked():
                time.sleep(_BUSY_NAP_S)
            elif time.perf_counter() > eager_until:
                time.sleep(_IDLE_NAP_S)

    def infer(self, number: int, inputs: Feeds) -> Outcome:
        """After a refusal it computes no more, and sends empty messages to free its peers."""
        device, clock, slot = self._load.device, time.perf_counter, self._slots[number]
        store, sends, outcome = Store(slot.tensors), list[MPI.Request](), Outcome()
        with outcome.noting_refusal():
            for name, values in inputs.items():
                store.put(store.whole(name), values)
        MPI.Prequest.Startall([request for request, _ in slot.receives.values()])
        origin = clock()
        for step, spent in zip(slot.steps, slot.spent, strict=True):
            start = clock() - origin
            if isinstance(step, Send):
                sends.append(self._send(step, slot, store, outcome))
                span = Span("send", device, start, clock() - origin, None, step.to, step.band)
            elif isinstance(step, Receive):
                self._receive(step, slot, store, outcome)
                span = Span("wait", device, start, clock() - origin, None, step.sender, step.band)
            else:
                sends = [request for request in sends if not request.Test()]  # frees their bands
                slot.encoded.clear()
                with self._computing:
                    start = clock() - origin
                    self._compute(step, store, outcome)
                span = Span("compute", device, start, clock() - origin, step.stage)
            outcome.spans.append(span)
            for name in spent:
                store.drop(name)
        if not outcome.refusal:
            with outcome.noting_refusal():
                outcome.outputs = {name: store.take(store.whole(name)) for name in slot.outputs}
        outcome.seconds = clock() - origin
        for send in sends:
            self._wait(send)
        slot.encoded.clear()
        return outcome

    def _send(self, step: Send, slot: _Slot, store: Store, outcome: Outcome) -> MPI.Request:
        content = _NOTHING
        if not outcome.refusal:
            with outcome.noting_refusal():
                if (step.band, step.wire) not in slot.encoded:
                    slot.encoded[step.band, step.wire] = encode(step.wire, store.take(step.band))
                content = slot.encoded[step.band, step.wire]
        return self._devices.Isend(
            _bytes_of(content), self._load.ranks[step.to], slot.first_tag + step.message
        )

    def _receive(self, step: Receive, slot: _Slot, store: Store, outcome: Outcome) -> None:
        request, buffer = slot.receives[step.message]
        arrival = MPI.Status()
        self._status.awaiting = self._load.ranks[step.sender] + 1
        self._wait(request, arrival)
        self._status.awaiting = None
        if outcome.refusal:
            return
        content = buffer.reshape(-1).view(np.uint8)[: arrival.Get_count(MPI.BYTE)]
        values = decode(step.wire, content, buffer.shape, buffer.dtype.name)
        if values is None:
            cause = f"Rows of {step.band.tensor} arrived short of their planned size."
            outcome.refusal = Refusal(cause, second_hand=True)
            return
        with outcome.noting_refusal():
            store.put(step.band, values)

    def _compute(self, step: Compute, store: Store, outcome: Outcome) -> None:
        if outcome.refusal:
            return
        self._status.busy = True
        with outcome.noting_refusal():
            results = self._sessions[step.shard].run(
                {band.tensor: store.take(band) for band in step.inputs}
            )
            for band, values in zip(step.outputs, results, strict=True):
                store.put(band, values)
        self._status.busy = False
