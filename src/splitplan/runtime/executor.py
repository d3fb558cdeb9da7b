"""One device's steps, on ONNX Runtime and MPI."""

import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from splitplan.engine import Feeds, Session, keep_heap
from splitplan.planning.steps import Compute, Receive, Send, Span, last_reads
from splitplan.planning.store import Store
from splitplan.runtime.messages import Load, Status

_PUMP_S = 0.001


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


class Executor:
    def __init__(self, load: Load, folder: Path, devices: MPI.Comm, status: Status) -> None:
        self._load, self._devices, self._status = load, devices, status
        manifest = load.manifest
        self._steps = manifest.devices[load.device].steps
        self._sessions: dict[int, Session] = {}
        self._receives: dict[int, tuple[MPI.Prequest, NDArray[Any]]] = {}
        keep_heap(keep=False)
        for step in self._steps:
            if isinstance(step, Compute):
                self._sessions[step.stage] = Session(
                    str(folder / step.shard), threads=load.threads, shard=True
                )
            elif isinstance(step, Receive):
                info = manifest.tensors[step.band.tensor]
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

    def infer(self, inputs: Feeds) -> tuple[Feeds, float, list[Span]]:
        """The outputs, the frame's time and its spans, on a clock that starts with the leader's."""
        load, status, clock = self._load, self._status, time.perf_counter
        store, sends, spans = Store(load.manifest.tensors), list[MPI.Request](), []
        for name, values in inputs.items():
            store.put(store.whole(name), values)
        MPI.Prequest.Startall([request for request, _ in self._receives.values()])
        status.busy = False
        self._devices.Barrier()
        origin = clock()
        for step, spent in zip(self._steps, self._spent, strict=True):
            start = clock() - origin
            if isinstance(step, Send):
                sends.append(
                    self._devices.Isend(
                        _bytes_of(store.take(step.band)), load.ranks[step.to], step.message
                    )
                )
                spans.append(
                    Span("send", load.device, start, clock() - origin, None, step.to, step.band)
                )
            elif isinstance(step, Receive):
                request, buffer = self._receives[step.message]
                status.awaiting = load.ranks[step.sender] + 1
                request.Wait()
                status.awaiting = None
                store.put(step.band, buffer)
                spans.append(
                    Span("wait", load.device, start, clock() - origin, None, step.sender, step.band)
                )
            else:
                status.busy = True
                self._compute(step, store)
                status.busy = False
                spans.append(Span("compute", load.device, start, clock() - origin, step.stage))
            for name in spent:
                store.drop(name)
        outputs = {name: store.take(store.whole(name)) for name in self._outputs}
        seconds = clock() - origin
        MPI.Request.Waitall(sends)
        return outputs, seconds, spans

    def _compute(self, step: Compute, store: Store) -> None:
        results = self._sessions[step.stage].run(
            {band.tensor: store.take(band) for band in step.inputs}
        )
        for band, values in zip(step.outputs, results, strict=True):
            store.put(band, values)
