"""Whole messages over MPI, and a process's line to the launcher. Importing this joins the job."""

import os
import threading
import time
from multiprocessing.connection import Client, Connection

from mpi4py import MPI

from splitplan.runtime.messages import GATEWAY, SOCKET_NAME

WORLD = MPI.COMM_WORLD
POLL_S = 0.0005
_IDLE_POLL_S, _IDLE_AFTER_S = 0.02, 1.0


def start_send(content: bytes, rank: int) -> MPI.Request:
    return WORLD.Isend([content, MPI.BYTE], rank)


def poll() -> tuple[int, bytearray] | None:
    """A waiting message and its sender. A blocking receive would spin on a core."""
    status = MPI.Status()
    # The first probe may only be what makes the message arrive.
    if not (WORLD.Iprobe(status=status) or WORLD.Iprobe(status=status)):
        return None
    content = bytearray(status.Get_count(MPI.BYTE))
    WORLD.Recv([content, MPI.BYTE], status.Get_source())
    return status.Get_source(), content


def call_launcher(folder: str) -> Connection:
    os.chdir(folder)  # the whole path may be too long for a socket's address
    launcher = Client(SOCKET_NAME, "AF_UNIX")
    launcher.send_bytes(bytes([WORLD.Get_rank()]))
    return launcher


class DirectLine:
    """For a rank on the launcher's machine. It sleeps until there is a request."""

    def __init__(self, folder: str) -> None:
        self._launcher, self._lock = call_launcher(folder), threading.Lock()

    def receive(self) -> memoryview:
        try:
            return memoryview(self._launcher.recv_bytes())[1:]
        except (EOFError, OSError):  # the launcher is gone
            os._exit(1)

    def send(self, content: bytes) -> None:
        with self._lock:
            self._launcher.send_bytes(bytes([WORLD.Get_rank()]) + content)


class RelayedLine:
    """For a board, through the gateway. It polls less often once the job is idle."""

    def __init__(self) -> None:
        self._active_at = time.monotonic()

    def receive(self) -> memoryview:
        while not (message := poll()):
            idle = time.monotonic() - self._active_at > _IDLE_AFTER_S
            time.sleep(_IDLE_POLL_S if idle else POLL_S)
        self._active_at = time.monotonic()
        return memoryview(message[1])

    def send(self, content: bytes) -> None:
        request = start_send(content, GATEWAY)
        while not request.Test():
            time.sleep(POLL_S)
        self._active_at = time.monotonic()
