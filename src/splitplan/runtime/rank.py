"""A device's process. It needs neither torch nor onnx."""

import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from mpi4py import MPI

from splitplan.engine import warm_up
from splitplan.runtime import transport
from splitplan.runtime.board import cores
from splitplan.runtime.executor import Executor, Pump
from splitplan.runtime.heartbeat import beating
from splitplan.runtime.messages import (
    GATEWAY,
    Chunk,
    Echo,
    Infer,
    Load,
    Offer,
    Reply,
    Request,
    Status,
    Stop,
    Time,
    TimeWire,
    pack,
)
from splitplan.runtime.refusal import MODEL_ERRORS, refusal_of
from splitplan.runtime.shard_cache import ShardCache
from splitplan.runtime.timing import time_shards, time_wire

_POLL_S = 0.0005
_PROCESS = Path("/proc/self")


def _memory_bytes(field: str) -> int | None:
    """From Linux's own accounts, less the libraries' code, which is paged in as it is first run."""
    with suppress(OSError):
        sizes = dict(re.findall(r"(\w+):\s*(\d+) kB", (_PROCESS / "status").read_text()))
        return (int(sizes[field]) - int(sizes.get("RssFile", 0))) * 1024
    return None


def _keep_apart(neighbours: MPI.Comm, threads: int) -> None:
    """Ranks on one host tend to wake on one core, so each takes a share of the cores if it can."""
    place, count = neighbours.Get_rank(), neighbours.Get_size()
    if sys.platform == "linux" and count * threads <= cores():
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[place::count])


class _Rank:
    def __init__(self, status: Status, *, networked: bool) -> None:
        self._status, self._devices = status, transport.WORLD.Split(0)
        self._neighbours = self._devices.Split_type(MPI.COMM_TYPE_SHARED)
        self._cache = ShardCache()
        self._folder = self._cache.folder
        self._executor: Executor | None = None
        self._pump, self._networked = Pump(self._devices), networked
        warm_up()
        self._idle_bytes = _memory_bytes("VmRSS")

    def serve(self) -> None:
        while True:
            while not (message := transport.poll()):
                time.sleep(_POLL_S)
            request = msgspec.msgpack.decode(message[1], type=Request)
            del message
            if isinstance(request, Stop):
                self._pump.stop()
                return
            self._status.busy = True
            if isinstance(request, Infer):
                self._status.give_up_at = time.monotonic() + request.patience_s
            reply = msgspec.msgpack.encode(self._answer(request))
            self._status.busy = False
            transport.send(reply, GATEWAY)
            self._status.give_up_at = None
            del request, reply

    def _answer(self, request: Request) -> Reply:
        if isinstance(request, Offer):
            self._folder = Path(request.folder or self._folder)
            return Reply(missing=[] if request.folder else self._cache.missing(request.shards))
        if isinstance(request, Chunk):
            self._cache.append(request.shard, request.content, last=request.last)
        elif isinstance(request, Load | Time):
            try:
                return self._load(request) if isinstance(request, Load) else self._time(request)
            except MODEL_ERRORS as error:
                return Reply(refusal=refusal_of(error))
        elif isinstance(request, Infer) and self._executor:
            return self._infer(self._executor, request)
        elif isinstance(request, TimeWire):
            return Reply(prices_s=time_wire())
        elif isinstance(request, Echo):
            return Reply(seconds=self._echo(request))
        return Reply()

    def _load(self, request: Load) -> Reply:
        _keep_apart(self._neighbours, request.threads)
        self._executor = Executor(request, self._folder, self._devices, self._status)
        with suppress(OSError):
            (_PROCESS / "clear_refs").write_text("5")  # start the peak afresh, after loading
        return Reply()

    def _time(self, request: Time) -> Reply:
        paths = [self._folder / name for name in request.shards]
        return Reply(
            rounds=time_shards(paths, request.threads, request.budget_s, request.providers)
        )

    def _echo(self, request: Echo) -> float:
        """The median time one way. The first trip, which may open the connection, is left out."""
        content, times = bytearray(request.size_bytes), []
        legs: list[Callable[..., object]] = [self._devices.Send, self._devices.Recv]
        for _ in range(request.trips + 1):
            start = time.perf_counter()
            for leg in legs if request.starts else reversed(legs):
                leg(content, request.peer)
            times.append(time.perf_counter() - start)
        return statistics.median(times[1:]) / 2

    def _infer(self, executor: Executor, request: Infer) -> Reply:
        if self._networked:
            self._pump.wanted.set()
        inputs = {name: request.inputs.pop(name).unpack() for name in list(request.inputs)}
        outcome = executor.infer(inputs)
        self._pump.wanted.clear()
        return Reply(
            frame=request.frame,
            refusal=outcome.refusal,
            memory_bytes=_memory_bytes("VmHWM"),
            idle_bytes=self._idle_bytes,
            outputs={name: pack(values) for name, values in outcome.outputs.items()},
            spans=outcome.spans,
            seconds=outcome.seconds,
        )


def main(*, networked: bool) -> None:
    with beating(transport.WORLD.Get_rank()) as status:
        _Rank(status, networked=networked).serve()


if __name__ == "__main__":
    main(networked="networked" in sys.argv)
