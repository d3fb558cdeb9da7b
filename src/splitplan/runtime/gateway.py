"""Rank 0: it relays between the launcher and the devices.

The launcher stays outside the MPI job, because MPI ends every process in a job when one fails.
"""

import os
import sys
import time
from multiprocessing.connection import Client

from mpi4py import MPI

from splitplan.runtime import transport
from splitplan.runtime.heartbeat import beating
from splitplan.runtime.messages import GATEWAY, SOCKET_NAME

_EAGER_POLL_S, _LAZY_POLL_S = 0.001, 0.01


def _relay(folder: str) -> None:
    transport.WORLD.Split(MPI.UNDEFINED)
    asked_at = answer_s = 0.0
    try:
        os.chdir(folder)  # the whole path may be too long for a socket's address
        with Client(SOCKET_NAME, "AF_UNIX") as launcher:
            while True:
                while message := transport.poll():
                    answer_s = time.monotonic() - asked_at
                    launcher.send_bytes(bytes([message[0]]) + message[1])
                # Polling takes time from local ranks, so hurry only when an answer is about due.
                quiet_s = asked_at + 0.8 * answer_s - time.monotonic()
                if launcher.poll(min(max(quiet_s, _EAGER_POLL_S), _LAZY_POLL_S)):
                    if not (request := launcher.recv_bytes()):
                        return
                    transport.send(request[1:], request[0])
                    asked_at = time.monotonic()
    except (EOFError, OSError):  # the launcher is gone, so take the job down
        transport.WORLD.Abort(1)


if __name__ == "__main__":
    with beating(GATEWAY):
        _relay(sys.argv[1])
