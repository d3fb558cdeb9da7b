"""One device's steps, on ONNX Runtime and MPI."""

import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from splitplan.engine import Feeds, Session, keep_heap
from splitplan.runtime.messages import POLL_S, Load, Refusal, Status
from splitplan.runtime.refusal import MODEL_ERRORS, refusal_of
from splitplan.runtime.shortcut import home_of
from splitplan.schedule.steps import (
    Band,
    Compute,
    Manifest,
    Receive,
    Send,
    Step,
    last_reads,
)
from splitplan.schedule.store import Store
from splitplan.schedule.wire import Wire, decode, encode

_EAGER_S, _LEAST_BUSY_NAP_S = 0.0003, 0.002
_NOTHING = np.empty(0, np.uint8)


class Pump:
    """Over TCP a large message only advances inside MPI calls, so make some during a compute."""

    def __init__(self, devices: MPI.Comm) -> None:
        self.wanted, self.nap_s = threading.Event(), POLL_S
        self._devices, self._lock, self._stopped = devices, threading.Lock(), False
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        while self.wanted.wait():
            time.sleep(self.nap_s)
            with self._lock:
                if self._stopped:
                    return
                self._devices.Iprobe()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True


@dataclass
class Outcome:
    """One frame on one device. `times_s` has each step's start and end, since it was asked."""

    outputs: Feeds = field(default_factory=dict)
    seconds: float = 0.0
    times_s: list[float] = field(default_factory=list)
    refusal: Refusal | None = None


class _CutShort(Exception):
    """A peer had a refusal, and sent an empty message in place of its rows."""


class _Inbox(NamedTuple):
    request: MPI.Prequest
    values: NDArray[Any]
    content: NDArray[np.uint8]


class _Slot:
    """One frame's place in a lane: this device's steps there, and all that is made ready for them.

    After each compute the caches are cold, and every line of Python between two costs dearly.
    """

    def __init__(self, lane: Manifest, load: Load, devices: MPI.Comm, first_tag: int) -> None:
        self.steps, self.first_tag = lane.devices[load.device].steps, first_tag
        self.store, self.arrival = Store(lane.tensors), MPI.Status()
        self.is_home = load.device == home_of(lane)
        self.outputs = lane.outputs if self.is_home else []
        self.sends: list[MPI.Request] = []
        self.encoded: dict[tuple[Band, Wire], NDArray[Any]] = {}
        self.inboxes: dict[int, _Inbox] = {}
        for step in self.steps:
            if isinstance(step, Receive):
                info = lane.tensors[step.band.tensor]
                # Of the exact size, since a band that would be spoilt is not encoded.
                values = np.empty(info.band_shape(step.band), info.dtype)
                content = values.reshape(-1).view(np.uint8)
                sender, tag = load.ranks[step.sender], first_tag + step.message
                request = devices.Recv_init([content, MPI.BYTE], sender, tag)
                self.inboxes[step.message] = _Inbox(request, values, content)
        self.receives = [inbox.request for inbox in self.inboxes.values()]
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
        talks = not load.handover or any(not isinstance(step, Compute) for step in steps)
        self.at_once = sum(bool(slot.steps) for slot in self._slots) if talks else 1
        """How many frames to work on together. Without messages, one has nothing to wait for."""
        keep_heap(keep=True)

    def is_home(self, number: int) -> bool:
        return self._slots[number].is_home

    def _wait(self, request: MPI.Request, arrival: MPI.Status | None = None) -> None:
        """MPI's own wait spins, which would take the core from another frame's compute."""
        if self.at_once == 1:
            request.Wait(arrival)
            return
        eager_until = time.perf_counter() + _EAGER_S
        while not request.Test(arrival):
            if self._computing.locked():
                time.sleep(max(_LEAST_BUSY_NAP_S, self._load.nap_s))
            elif time.perf_counter() > eager_until:
                time.sleep(self._load.nap_s / 3)

    def infer(self, number: int, inputs: Feeds, rooms: Feeds) -> Outcome:
        """An output that must be joined is joined in its array among `rooms`, if it has one."""
        slot, outcome, origin = self._slots[number], Outcome(), time.perf_counter()
        MPI.Prequest.Startall(slot.receives)
        try:
            for name, values in inputs.items():
                slot.store.put(slot.store.whole(name), values)
            self._take_steps(slot, origin, outcome.times_s)
            for name in slot.outputs:
                outcome.outputs[name] = slot.store.take(slot.store.whole(name), rooms.get(name))
        except _CutShort as error:
            outcome.refusal = Refusal(str(error), second_hand=True)
        except MODEL_ERRORS as error:
            outcome.refusal = refusal_of(error)
        outcome.seconds = time.perf_counter() - origin
        if outcome.refusal:
            self._free_peers(slot, slot.steps[len(outcome.times_s) // 2 :])
        while slot.sends:
            self._wait(slot.sends.pop())
        slot.encoded.clear()
        slot.store.clear()
        return outcome

    def _take_steps(self, slot: _Slot, origin: float, times_s: list[float]) -> None:
        clock = time.perf_counter
        for step, spent in zip(slot.steps, slot.spent, strict=True):
            start = clock()
            if isinstance(step, Send):
                self._send(step, slot, self._encoded(step, slot))
            elif isinstance(step, Receive):
                slot.store.put(step.band, self._received(step, slot))
            else:
                slot.sends = [send for send in slot.sends if not send.Test()]  # frees their bands
                slot.encoded.clear()
                with self._computing:
                    start = clock()
                    self._compute(step, slot.store)
            times_s += start - origin, clock() - origin
            for name in spent:
                slot.store.drop(name)

    def _free_peers(self, slot: _Slot, steps: list[Step]) -> None:
        """After a refusal a device computes no more, and sends empty messages."""
        self._status.busy = False
        for step in steps:
            if isinstance(step, Send):
                self._send(step, slot, _NOTHING)
            elif isinstance(step, Receive):
                self._await(step, slot)

    def _encoded(self, step: Send, slot: _Slot) -> NDArray[Any]:
        if step.wire == "exact":
            return slot.store.take(step.band)
        if (step.band, step.wire) not in slot.encoded:
            slot.encoded[step.band, step.wire] = encode(step.wire, slot.store.take(step.band))
        return slot.encoded[step.band, step.wire]

    def _send(self, step: Send, slot: _Slot, content: NDArray[Any]) -> None:
        receiver, tag = self._load.ranks[step.to], slot.first_tag + step.message
        slot.sends.append(self._devices.Isend([content, MPI.BYTE], receiver, tag))

    def _await(self, step: Receive, slot: _Slot) -> _Inbox:
        inbox = slot.inboxes[step.message]
        self._status.awaiting = self._load.ranks[step.sender] + 1
        self._wait(inbox.request, slot.arrival)
        self._status.awaiting = None
        return inbox

    def _received(self, step: Receive, slot: _Slot) -> NDArray[Any]:
        _, exact, content = self._await(step, slot)
        if (size := slot.arrival.Get_count(MPI.BYTE)) == len(content):
            return exact
        values = decode(step.wire, content[:size], exact.shape, exact.dtype.name)
        if values is None:
            raise _CutShort(f"Rows of {step.band.tensor} arrived short of their planned size.")
        return values

    def _compute(self, step: Compute, store: Store) -> None:
        self._status.busy = True
        feeds = {band.tensor: store.take(band) for band in step.inputs}
        for band, values in zip(step.outputs, self._sessions[step.shard].run(feeds), strict=True):
            store.put(band, values)
        self._status.busy = False
