"""Whole messages over MPI, and a process's line to the launcher. Importing this joins the job."""

import os
import threading
import time
from collections import deque
from multiprocessing.connection import Client, Connection

from mpi4py import MPI

from splitplan.runtime.messages import GATEWAY, POLL_S, SOCKET_NAME

WORLD = MPI.COMM_WORLD
_IDLE_POLL_S, _IDLE_AFTER_S = 0.02, 1.0


def start_send(content: bytes | memoryview, rank: int) -> MPI.Request:
    return WORLD.Isend([content, MPI.BYTE], rank)


class Mailbox:
    """It never waits. MPI would spin on a core for as long as a frame is on the wire."""

    def __init__(self) -> None:
        self._status = MPI.Status()
        self._arriving: deque[tuple[MPI.Request, int, bytearray]] = deque()

    def poll(self) -> tuple[int, bytearray] | None:
        """The earliest message and its sender, once all of it is here."""
        status = self._status
        # The first probe may only be what makes the message arrive.
        while WORLD.Iprobe(status=status) or WORLD.Iprobe(status=status):
            sender, content = status.Get_source(), bytearray(status.Get_count(MPI.BYTE))
            self._arriving.append((WORLD.Irecv([content, MPI.BYTE], sender), sender, content))
        if self._arriving and self._arriving[0][0].Test():
            return self._arriving.popleft()[1:]
        return None

    @property
    def awaits(self) -> bool:
        return bool(self._arriving)


def call_launcher(folder: str) -> Connection:
    os.chdir(folder)  # the whole path may be too long for a socket's address
    launcher = Client(SOCKET_NAME, "AF_UNIX")
    launcher.send_bytes(bytes([WORLD.Get_rank()]))
    return launcher


class DirectLine:
    """For a rank on the launcher's machine. It sleeps until there is a request."""

    def __init__(self, folder: str) -> None:
        self._launcher, self._lock = call_launcher(folder), threading.Lock()
        self._sender = bytes([WORLD.Get_rank()])

    def receive(self) -> memoryview:
        try:
            return memoryview(self._launcher.recv_bytes())[1:]
        except (EOFError, OSError):  # the launcher is gone
            os._exit(1)

    def send(self, content: bytes) -> None:
        with self._lock:
            self._launcher.send_bytes(self._sender + content)


class RelayedLine:
    """For a board, through the gateway. It polls less often once the job is idle."""

    def __init__(self) -> None:
        self._mailbox, self._active_at, self.nap_s = Mailbox(), time.monotonic(), POLL_S

    def receive(self) -> memoryview:
        while not (message := self._mailbox.poll()):
            idle = not self._mailbox.awaits and time.monotonic() - self._active_at > _IDLE_AFTER_S
            time.sleep(_IDLE_POLL_S if idle else self.nap_s)
        self._active_at = time.monotonic()
        return memoryview(message[1])

    def send(self, content: bytes) -> None:
        request = start_send(content, GATEWAY)
        while not request.Test():
            time.sleep(self.nap_s)
        self._active_at = time.monotonic()
