"""Rank 0: it relays between the launcher and the boards.

The launcher stays outside the MPI job, because MPI ends every process in a job when one fails.
"""

import sys

from mpi4py import MPI

from splitplan.runtime import transport
from splitplan.runtime.heartbeat import beating
from splitplan.runtime.messages import GATEWAY


def _relay(folder: str) -> None:
    transport.WORLD.Split(MPI.UNDEFINED)
    unanswered, sends = 0, list[MPI.Request]()
    try:
        with transport.call_launcher(folder) as launcher:
            while True:
                while message := transport.poll():
                    unanswered -= 1
                    launcher.send_bytes(bytes([message[0]]) + message[1])
                sends = [send for send in sends if not send.Test()]
                if launcher.poll(transport.POLL_S if unanswered or sends else None):
                    if not (request := launcher.recv_bytes()):
                        MPI.Request.Waitall(sends)
                        return
                    unanswered += 1
                    sends.append(transport.start_send(request[1:], request[0]))
    except (EOFError, OSError):  # the launcher is gone, so take the job down
        transport.WORLD.Abort(1)


if __name__ == "__main__":
    with beating(GATEWAY):
        _relay(sys.argv[1])
