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
from splitplan.schedule.steps import Band, Compute, Receive, Send, Span, last_reads
from splitplan.schedule.store import Store
from splitplan.schedule.wire import Wire, decode, encode

_PUMP_S = 0.001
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
    """One frame on one device, on a clock that starts with the leader's."""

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


class Executor:
    def __init__(self, load: Load, folder: Path, devices: MPI.Comm, status: Status) -> None:
        self._load, self._devices, self._status = load, devices, status
        manifest = load.manifest
        self._steps = manifest.devices[load.device].steps
        self._sessions: dict[str, Session] = {}
        self._encoded: dict[tuple[Band, Wire], NDArray[Any]] = {}
        self._receives: dict[int, tuple[MPI.Prequest, NDArray[Any]]] = {}
        keep_heap(keep=False)
        # A shard takes twice its size while it loads, so the largest go while memory is emptiest.
        shards = [step.shard for step in self._steps if isinstance(step, Compute)]
        for shard in sorted(shards, key=lambda name: -(folder / name).stat().st_size):
            self._sessions[shard] = Session(
                str(folder / shard), threads=load.threads, shard=True, providers=load.providers
            )
        for step in self._steps:
            if isinstance(step, Receive):
                info = manifest.tensors[step.band.tensor]
                # Of the exact size, since a band that would be spoilt is not encoded.
                buffer = np.empty(info.band_shape(step.band), info.dtype)
                request = devices.Recv_init(
                    _bytes_of(buffer), load.ranks[step.sender], step.message
                )
                self._receives[step.message] = request, buffer
        keep_heap(keep=True)
        self._outputs = manifest.outputs if load.device == 0 else []
        self._spent: list[list[str]] = [[] for _ in self._steps]
        for name, index in last_reads(self._steps).items():
            if name not in self._outputs:
                self._spent[index].append(name)

    def infer(self, inputs: Feeds) -> Outcome:
        """After a refusal it computes no more, and sends empty messages to free its peers."""
        device, clock = self._load.device, time.perf_counter
        store, sends, outcome = Store(self._load.manifest.tensors), list[MPI.Request](), Outcome()
        with outcome.noting_refusal():
            for name, values in inputs.items():
                store.put(store.whole(name), values)
        MPI.Prequest.Startall([request for request, _ in self._receives.values()])
        self._status.busy = False
        self._devices.Barrier()
        origin = clock()
        for step, spent in zip(self._steps, self._spent, strict=True):
            start = clock() - origin
            if isinstance(step, Send):
                sends.append(self._send(step, store, outcome))
                span = Span("send", device, start, clock() - origin, None, step.to, step.band)
            elif isinstance(step, Receive):
                self._receive(step, store, outcome)
                span = Span("wait", device, start, clock() - origin, None, step.sender, step.band)
            else:
                sends = [request for request in sends if not request.Test()]  # frees their bands
                self._compute(step, store, outcome)
                span = Span("compute", device, start, clock() - origin, step.stage)
            outcome.spans.append(span)
            for name in spent:
                store.drop(name)
        if not outcome.refusal:
            with outcome.noting_refusal():
                outcome.outputs = {name: store.take(store.whole(name)) for name in self._outputs}
        outcome.seconds = clock() - origin
        MPI.Request.Waitall(sends)
        self._encoded.clear()
        return outcome

    def _send(self, step: Send, store: Store, outcome: Outcome) -> MPI.Request:
        content = _NOTHING
        if not outcome.refusal:
            with outcome.noting_refusal():
                if (step.band, step.wire) not in self._encoded:
                    self._encoded[step.band, step.wire] = encode(step.wire, store.take(step.band))
                content = self._encoded[step.band, step.wire]
        return self._devices.Isend(_bytes_of(content), self._load.ranks[step.to], step.message)

    def _receive(self, step: Receive, store: Store, outcome: Outcome) -> None:
        request, buffer = self._receives[step.message]
        arrival = MPI.Status()
        self._status.awaiting = self._load.ranks[step.sender] + 1
        request.Wait(arrival)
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
