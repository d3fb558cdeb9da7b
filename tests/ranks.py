"""Plans that need several ranks, and the processes of a job that a test has started."""

import sys
from contextlib import suppress

import psutil
import pytest

import splitplan

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="looks at Linux's processes")
needs_mpi = pytest.mark.skipif(sys.platform == "win32", reason="Open MPI has no Windows build")


def even(net, count, *outputs):
    return splitplan.plan(net.save("net.onnx", *outputs), ["Pi4B"] * count, strategy="even")


def find_rank(number, launcher=None):
    """A rank's Python among the descendants of `launcher`, or of this process. 0 is the gateway."""
    for process in psutil.Process(launcher).children(recursive=True):
        with suppress(psutil.Error):
            is_python = process.cmdline()[1:3] == ["-P", "-m"]
            if is_python and process.environ().get("OMPI_COMM_WORLD_RANK") == str(number):
                return process
    return None


def find_mpirun():
    return find_rank(0).parent().parent()


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
