"""Whole messages over MPI. Importing this joins the MPI job."""

from mpi4py import MPI

WORLD = MPI.COMM_WORLD


def send(content: bytes, rank: int) -> None:
    WORLD.Send([content, MPI.BYTE], rank)


def poll() -> tuple[int, bytearray] | None:
    """A waiting message and its sender. A blocking receive would spin on a core."""
    status = MPI.Status()
    # The first probe may only be what makes the message arrive.
    if not (WORLD.Iprobe(status=status) or WORLD.Iprobe(status=status)):
        return None
    content = bytearray(status.Get_count(MPI.BYTE))
    WORLD.Recv([content, MPI.BYTE], status.Get_source())
    return status.Get_source(), content
