"""A running MPI job, from the launcher's side."""

import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec

from splitplan.errors import SplitplanError
from splitplan.hardware.cluster import Device
from splitplan.runtime import preflight
from splitplan.runtime.messages import SOCKET_NAME, Chunk, Offer, Reply, Request, Stop
from splitplan.runtime.mpirun import mpirun_command
from splitplan.runtime.refusal import Refused
from splitplan.runtime.scratch import Scratch, scratch_folder
from splitplan.runtime.watch import Watch

SETUP_S = 120.0
"""Added to the deadline of a step of set-up: loading a shard can silence a rank's heartbeat."""
_CHUNK_BYTES = 2**22
_GRACE_S = 5.0
_POLL_S = 0.1
_SUSPENDED_S = 2.0


def _listen(folder: Path) -> socket.socket:
    """A socket's address holds about 100 bytes. Linux has a short path to any open folder."""
    listener, descriptor = socket.socket(socket.AF_UNIX), os.open(folder, os.O_RDONLY)
    path = f"/proc/self/fd/{descriptor}" if sys.platform == "linux" else folder
    try:
        listener.bind(f"{path}/{SOCKET_NAME}")
    except OSError as error:
        listener.close()
        raise SplitplanError(f"Cannot make a socket in {folder}: {error}. Set TMPDIR.") from None
    finally:
        os.close(descriptor)
    listener.listen()
    listener.settimeout(_POLL_S)
    return listener


def _spawn(
    command: list[str], environment: dict[str, str], scratch: Scratch
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[scratch.lease],
            start_new_session=True,  # Ctrl-C reaches the launcher, which ends the job in order
        )
    except OSError as error:
        raise SplitplanError(f"Cannot run {command[0]}: {error.strerror}.") from None


class Job:
    """One rank for each of `devices`, which are addressed by their place in that list."""

    def __init__(
        self, devices: Sequence[Device], launcher: preflight.Launcher, timeout_s: float
    ) -> None:
        self._devices, self._timeout_s, self._here = devices, timeout_s, launcher.here
        self.boards = preflight.inspect(devices, launcher)
        self._requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._settled = False
        with ExitStack() as stack:
            scratch = stack.enter_context(scratch_folder())
            self._listener = _listen(scratch.folder)
            command, environment = mpirun_command(devices, self.boards, launcher, scratch.folder)
            self._process = _spawn(command, environment, scratch)
            stack.callback(self._end)
            assert self._process.stdout
            self._watch = Watch(self._process.stdout, devices, self.boards)
            threading.Thread(target=self._relay, daemon=True).start()
            self._resources = stack.pop_all()

    def _relay(self) -> None:
        """The socket is served by threads, so that a stuck gateway cannot block the caller."""

        def read(gateway: Connection) -> None:
            with suppress(EOFError, OSError):
                while True:
                    self._replies.put(gateway.recv_bytes())

        with self._listener, suppress(OSError):
            while self._process.poll() is None:
                with (
                    suppress(TimeoutError),
                    Connection(self._listener.accept()[0].detach()) as gateway,
                ):
                    reader = threading.Thread(target=read, args=(gateway,), daemon=True)
                    reader.start()
                    for request in iter(self._requests.get, b""):
                        gateway.send_bytes(request)
                    gateway.send_bytes(b"")
                    reader.join()
                    return

    def _post(self, place: int, request: Request) -> None:
        self._requests.put(bytes([place + 1]) + msgspec.msgpack.encode(request))

    def deadlines_s(self, expected_s: float | None) -> tuple[float, float]:
        """How long a rank may be silent, and how long a request may take."""
        silence_s = self._timeout_s + SETUP_S * (expected_s is None)
        return silence_s, silence_s + max(self._timeout_s, 20 * (expected_s or 0))

    def ask(
        self, requests: Mapping[int, Request], expected_s: float | None = None
    ) -> dict[int, Reply]:
        """Every device's reply. A step of set-up has no `expected_s`, and gets more patience."""
        self._settled, start = False, time.monotonic()
        for place, request in requests.items():
            self._post(place, request)
        silence_s, limit_s = self.deadlines_s(expected_s)
        replies: dict[int, Reply] = {}
        while len(replies) < len(requests):
            polled_at = time.monotonic()
            try:
                content = self._replies.get(timeout=_POLL_S)
                replies[content[0] - 1] = msgspec.msgpack.decode(
                    memoryview(content)[1:], type=Reply
                )
            except queue.Empty:
                if time.monotonic() - polled_at > _SUSPENDED_S:
                    start = time.monotonic()  # it was this process that did not listen
                code = self._process.poll()
                if code is not None or self._watch.has_long_lost_a_rank():
                    raise self._watch.ending(code or 0) from None
                if error := self._watch.silence(silence_s, start):
                    raise error from None
                if time.monotonic() - start > limit_s:
                    raise self._watch.stall(limit_s) from None
        self._settled = True
        self._raise_refusal(replies)
        return replies

    def _raise_refusal(self, replies: Mapping[int, Reply]) -> None:
        refusals = {place: reply.refusal for place, reply in replies.items() if reply.refusal}
        if not refusals:
            return
        place = min(refusals, key=lambda place: (refusals[place].second_hand, place))
        cause, version = refusals[place].cause, self.boards[place].onnxruntime
        if version != self._here.onnxruntime:
            cause += (
                f" (That was onnxruntime {version}, on {self._devices[place].host}. "
                f"This machine has {self._here.onnxruntime}.)"
            )
        raise Refused(cause)

    def deliver(self, folder: Path, shards: Mapping[int, list[str]]) -> int:
        """Give each device the shards that it lacks, and return the bytes sent."""
        offers = {
            place: Offer(names, None if self._devices[place].host else str(folder))
            for place, names in shards.items()
        }
        sent = 0
        for place, reply in self.ask(offers).items():
            for name in dict.fromkeys(reply.missing):
                size = (folder / name).stat().st_size
                with (folder / name).open("rb") as file:
                    while content := file.read(_CHUNK_BYTES):
                        self.ask({place: Chunk(name, content, file.tell() == size)})
                sent += size
        return sent

    @property
    def warnings(self) -> list[str]:
        warnings = [
            f"Device {device.name} {doubt}"
            for device, there in zip(self._devices, self.boards, strict=True)
            if there.provider_trial
            for doubt in there.provider_trial.doubts
        ]
        if self._watch.unconfined:
            warnings.append(
                "This system refuses a private network, so mpirun's control port was open to "
                "others."
            )
        return warnings

    def fair_threads(self, place: int) -> int:
        """A host's cores, divided among its ranks."""
        nodes = [preflight.node_name(device) for device in self._devices]
        return max(1, self.boards[place].cores // nodes.count(nodes[place]))

    def close(self) -> None:
        self._resources.close()

    def _end(self) -> None:
        try:
            if self._settled:
                for place in range(len(self._devices)):
                    self._post(place, Stop())
            self._requests.put(b"")
            if self._settled:
                self._allow_grace()
            self._process.terminate()  # mpirun passes that on to the ranks on every host
            self._allow_grace()
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _allow_grace(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_S)
