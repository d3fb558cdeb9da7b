"""Reading a job's output, to tell which device is at fault."""

import re
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

import msgspec

from splitplan.errors import DeviceError
from splitplan.hardware.cluster import Device
from splitplan.runtime.board import Board
from splitplan.runtime.confine import UNCONFINED_MARK
from splitplan.runtime.messages import STATUS_MARK, Status
from splitplan.runtime.mpirun import EXIT_MARK, node_name

_EXIT = re.compile(rf"{EXIT_MARK} ([1-9]\d*) (\d+)")
_BY_SIGNAL = 128
_LOST_NODE = re.compile(r"Remote (?:daemon:.* on node|host:) +(\S+)")


class Watch:
    def __init__(
        self, output: IO[bytes], devices: Sequence[Device], boards: Sequence[Board]
    ) -> None:
        self._devices, self._boards = devices, boards
        self._heard = dict.fromkeys(range(1, len(devices) + 1), time.monotonic())
        self._statuses = {rank: Status(rank) for rank in self._heard}
        self._lines: deque[str] = deque(maxlen=200)
        self.unconfined = False
        self.reader = threading.Thread(target=self._read, args=(output,), daemon=True)
        self.reader.start()

    def _read(self, output: IO[bytes]) -> None:
        with output:
            for line in output:
                text, marked, status = line.decode(errors="replace").partition(STATUS_MARK)
                self.unconfined |= UNCONFINED_MARK in text
                if not marked and text.strip("-\0\n "):
                    self._lines.append(text.strip())
                with suppress(msgspec.DecodeError):
                    beat = msgspec.json.decode(status, type=Status)
                    self._statuses[beat.rank], self._heard[beat.rank] = beat, time.monotonic()

    def _error(self, rank: int, what: str) -> DeviceError:
        return DeviceError(self._devices[rank - 1].name, what)

    def _quietest(self) -> int:
        return min(self._heard, key=self._heard.__getitem__)

    def silence(self, limit_s: float, since: float) -> DeviceError | None:
        rank = self._quietest()
        if time.monotonic() - max(since, self._heard[rank]) > limit_s:
            return self._error(rank, f"it gave no sign of life for {limit_s:g} s")
        return None

    def stall(self, limit_s: float) -> DeviceError:
        """All are alive: blame one that never finishes its step, else the one most waited for."""
        statuses = self._statuses.values()
        awaited = Counter(status.awaiting for status in statuses if status.awaiting)
        suspects = [s.rank for s in statuses if s.busy] + [
            rank for rank, _ in awaited.most_common()
        ]
        return self._error(
            [*suspects, self._quietest()][0], f"it held the others up for {limit_s:.0f} s"
        )

    def ending(self) -> DeviceError:
        """Why the job ended by itself."""
        self.reader.join(2)
        text = "\n".join(self._lines.copy())
        for status in self._statuses.values():
            if status.error:
                return self._error(status.rank, status.error.rstrip("."))
        if lost := _LOST_NODE.search(text):
            # mpirun knows a host by either name, and boards may share a default host name.
            suspects = [
                rank
                for rank, (device, board) in enumerate(
                    zip(self._devices, self._boards, strict=True), 1
                )
                if lost[1] in (node_name(device), board.hostname, board.hostname.partition(".")[0])
            ]
            if suspects:
                return self._error(
                    min(suspects, key=self._heard.__getitem__),
                    "the connection to its host was lost",
                )
        exits = [(int(rank), int(status)) for rank, status in _EXIT.findall(text)]
        if signalled := [(rank, status) for rank, status in exits if status > _BY_SIGNAL]:
            rank, code = signalled[0]
            return self._error(rank, f"its process died of signal {code - _BY_SIGNAL}")
        if exits and "Socket closed" not in text:
            return self._error(exits[0][0], f"its process ended: {' '.join(text.split())[:400]}")
        return self._error(self._quietest(), f"MPI ended the job: {' '.join(text.split())[-400:]}")
