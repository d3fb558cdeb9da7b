"""Run a command in a network namespace of its own, where loopback is all there is.

mpirun always opens a control port on every interface, and has no setting against it. A job
without hosts needs no network, so it gets none.
"""

import ctypes
import os
import socket
import struct
import sys
from pathlib import Path

UNCONFINED_MARK = "splitplan-unconfined"
_NEW_USER, _NEW_NETWORK = 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def _confine() -> None:
    import fcntl

    if sys.platform != "linux":
        raise OSError
    user, group, unshare = os.geteuid(), os.getegid(), ctypes.CDLL(None).unshare
    if unshare(_NEW_NETWORK):  # only root may; others first become owners of a user namespace
        if unshare(_NEW_USER | _NEW_NETWORK):
            raise OSError
        for name, text in (
            ("setgroups", "deny"),
            ("uid_map", f"{user} {user} 1"),
            ("gid_map", f"{group} {group} 1"),
        ):
            Path("/proc/self", name).write_text(text)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _works_in_a_child() -> bool:
    """There is no way back out of a namespace that then proves unusable."""
    if not (child := os.fork()):
        try:
            _confine()
        except OSError:
            os._exit(1)
        os._exit(0)
    return not os.waitpid(child, 0)[1]


if __name__ == "__main__":
    if _works_in_a_child():
        _confine()
    else:
        print(UNCONFINED_MARK, flush=True)
    os.execv(sys.argv[1], sys.argv[1:])
