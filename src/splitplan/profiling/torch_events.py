"""The operators and device kernels of a trace from PyTorch's profiler, in order of start."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import IO, Any

import msgspec

from splitplan.errors import InputError
from splitplan.profiling.json_entries import TOP_LEVEL, entries

_WANTED = "a trace from PyTorch's profiler"
_OPERATOR_CATEGORIES = ("cpu_op", "Operator")
_KERNEL_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset")
_LEGACY_PROCESS = "CPU functions"
"""Where the profiler without Kineto, which writes no categories, puts its operators."""
_LATEST_US = 4 * 10**15
"""A start and a duration of this size still add up to a 64-bit count of nanoseconds."""


class _Arguments(msgspec.Struct):
    external_id: int | None = msgspec.field(default=None, name="External id")
    older_external_id: int | None = msgspec.field(default=None, name="external id")
    dimensions: list[Any] = msgspec.field(default_factory=list, name="Input Dims")
    values: list[str] = msgspec.field(default_factory=list, name="Concrete Inputs")

    @property
    def link(self) -> str | None:
        """What a kernel shares with the operator that launched it. Zero means none."""
        identity = self.external_id or self.older_external_id
        return str(identity) if identity else None


class _Event(msgspec.Struct):
    """Times are microseconds, with more digits than a float holds."""

    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = ""
    tid: int | str = ""
    ts: Decimal | None = None
    dur: Decimal | None = None
    args: _Arguments = msgspec.field(default_factory=_Arguments)

    @property
    def is_operator(self) -> bool:
        if self.name.startswith("ProfilerStep"):  # older releases file it under operators
            return False
        return self.cat in _OPERATOR_CATEGORIES or self.pid == _LEGACY_PROCESS


@dataclass(frozen=True)
class Operator:
    thread: str
    name: str
    start_ns: int
    end_ns: int
    dimensions: list[Any]
    """For each argument: a tensor's shape, a list of shapes, or nothing."""
    values: list[str]
    """For each argument: a number or a list of them, as text, or nothing."""
    kernels_ns: int
    """The time of the kernels that it launched itself."""

    @property
    def duration_ns(self) -> int:
        return self.end_ns - self.start_ns

    def encloses(self, later: "Operator") -> bool:
        within = later.start_ns < self.end_ns and later.end_ns <= self.end_ns
        return within and later.thread == self.thread


@dataclass(frozen=True)
class Kernel:
    name: str
    start_ns: int
    end_ns: int
    launched_by: str | None


class Trace:
    """Events come in any order and any number, so they wait in a database on disk."""

    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        self._execute, self._name = database.execute, name
        self.has_operators = self.has_kernels = self.has_launches = False
        self._execute("CREATE TABLE operators (thread, name, start_ns, end_ns, link, arguments)")
        self._execute("CREATE TABLE kernels (name, start_ns, end_ns, link)")
        self._execute("CREATE INDEX operator_links ON operators (link)")
        self._execute("CREATE INDEX kernel_links ON kernels (link)")

    def _span_ns(self, event: _Event) -> tuple[int, int]:
        def nanoseconds(time_us: Decimal | None) -> int:
            if time_us is None or not time_us.is_finite() or not 0 <= time_us <= _LATEST_US:
                raise InputError(f"{self._name}: an event of {event.name} has no valid ts or dur.")
            return round(time_us * 1000)

        start_ns = nanoseconds(event.ts)
        return start_ns, start_ns + nanoseconds(event.dur)

    def add(self, event: _Event) -> None:
        if event.ph != "X":  # only a complete event has a duration
            return
        if event.cat in _KERNEL_CATEGORIES:
            self.has_kernels = True
            self._execute(
                "INSERT INTO kernels VALUES (?, ?, ?, ?)",
                (event.name, *self._span_ns(event), event.args.link),
            )
        elif event.is_operator:
            self.has_operators = True
            thread, arguments = f"{event.pid}/{event.tid}", msgspec.json.encode(event.args)
            self._execute(
                "INSERT INTO operators VALUES (?, ?, ?, ?, ?, ?)",
                (thread, event.name, *self._span_ns(event), event.args.link, arguments),
            )
        elif "LaunchKernel" in event.name:
            self.has_launches = True

    def operators(self) -> Iterator[Operator]:
        """Thread by thread, each before those that it encloses."""
        for thread, name, start_ns, end_ns, encoded, kernels_ns in self._execute(
            "SELECT thread, name, start_ns, end_ns, arguments,"
            " (SELECT total(end_ns - start_ns) FROM kernels WHERE link = operators.link)"
            " FROM operators ORDER BY thread, start_ns, end_ns DESC, rowid"
        ):
            given = msgspec.json.decode(encoded, type=_Arguments)
            yield Operator(
                thread, name, start_ns, end_ns, given.dimensions, given.values, int(kernels_ns)
            )

    def kernels(self) -> Iterator[Kernel]:
        for row in self._execute(
            "SELECT name, start_ns, end_ns, (SELECT name FROM operators WHERE link = kernels.link)"
            " FROM kernels ORDER BY start_ns, rowid"
        ):
            yield Kernel(*row)


@contextmanager
def loaded_trace(file: IO[str], name: str) -> Iterator[Trace]:
    is_bare_array = file.read(4096).lstrip().startswith("[")
    file.seek(0)
    array = TOP_LEVEL if is_bare_array else "traceEvents.item"
    try:
        with closing(sqlite3.connect("")) as database:  # no name makes it a temporary file
            trace = Trace(database, name)
            for event in entries(file, name, _Event, _WANTED, array):
                trace.add(event)
            if not (trace.has_operators or trace.has_kernels):
                raise InputError(
                    f"{name} is a trace, not a profile: it holds no operator or kernel from "
                    f"PyTorch's profiler."
                )
            yield trace
    except sqlite3.OperationalError as error:
        raise InputError(f"Cannot sort {name} in a temporary file: {error}.") from None
