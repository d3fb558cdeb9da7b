"""A running MPI job, from the launcher's side."""

import os
import queue
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec

from splitplan.hardware.cluster import Device
from splitplan.runtime import preflight
from splitplan.runtime.messages import Chunk, Offer, Reply, Request, Stop
from splitplan.runtime.mpirun import mpirun_command, node_name
from splitplan.runtime.watch import Watch

SETUP_S = 120.0
"""Added to the deadline of a step of set-up: loading a shard can silence a rank's heartbeat."""
_CHUNK_BYTES = 2**22
_GRACE_S = 5.0


class Job:
    """One rank for each of `devices`, which are addressed by their place in that list."""

    def __init__(self, devices: Sequence[Device], ssh: str, timeout_s: float) -> None:
        here, ssh_words = preflight.this_machine(), preflight.ssh_command(ssh)
        self._devices, self._timeout_s = devices, timeout_s
        self.boards = preflight.inspect(devices, here, ssh_words)
        self._folder = tempfile.TemporaryDirectory(prefix="splitplan-")
        self._requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"{self._folder.name}/socket")
        self._listener.listen()
        self._listener.settimeout(0.1)
        command, environment = mpirun_command(
            devices, self.boards, here, ssh_words, Path(self._folder.name)
        )
        self._process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C reaches the launcher, which ends the job in order
        )
        assert self._process.stdout
        self._watch = Watch(self._process.stdout, devices, self.boards)
        self._settled = True
        threading.Thread(target=self._relay, daemon=True).start()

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
            try:
                content = self._replies.get(timeout=0.1)
                replies[content[0] - 1] = msgspec.msgpack.decode(
                    memoryview(content)[1:], type=Reply
                )
            except queue.Empty:
                if self._process.poll() is not None:
                    raise self._watch.ending() from None
                if error := self._watch.silence(silence_s, start):
                    raise error from None
                if time.monotonic() - start > limit_s:
                    raise self._watch.stall(limit_s) from None
        self._settled = True
        return replies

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
        exposed = (
            "This system refuses a private network, so mpirun's control port was open to others."
        )
        return [exposed] * self._watch.unconfined

    def fair_threads(self, place: int) -> int:
        """A host's cores, divided among its ranks."""
        nodes = [node_name(device) for device in self._devices]
        return max(1, self.boards[place].cores // nodes.count(nodes[place]))

    def close(self) -> None:
        if self._settled:
            for place in range(len(self._devices)):
                self._post(place, Stop())
        self._requests.put(b"")
        try:
            # mpirun passes a SIGTERM on to the ranks on every host.
            for ending in [None] * self._settled + [signal.SIGTERM]:
                if ending:
                    self._process.send_signal(ending)
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_GRACE_S)
                    break
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._folder.cleanup()
