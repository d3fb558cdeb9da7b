"""Rank 0: it relays between the launcher and the devices.

The launcher stays outside the MPI job, because MPI ends every process in a job when one fails.
"""

import sys
from multiprocessing.connection import Client

from mpi4py import MPI

from splitplan.runtime import transport

_POLL_S = 0.002


def main(address: str) -> None:
    transport.WORLD.Split(MPI.UNDEFINED)
    try:
        with Client(address, "AF_UNIX") as launcher:
            while True:
                while message := transport.poll():
                    launcher.send_bytes(bytes([message[0]]) + message[1])
                if launcher.poll(_POLL_S):
                    if not (request := launcher.recv_bytes()):
                        return
                    transport.send(request[1:], request[0])
    except (EOFError, OSError):  # the launcher is gone, so take the job down
        transport.WORLD.Abort(1)


if __name__ == "__main__":
    main(sys.argv[1])
