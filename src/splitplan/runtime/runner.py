"""Warm ranks that execute a plan, frame after frame."""

import math
import os
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING, Self, cast

from splitplan.errors import InputError
from splitplan.files import PathLike
from splitplan.frames.conform import Frame, FrameLike, fitting_for, make_frame
from splitplan.hardware.cluster import check_threads
from splitplan.runtime import preflight
from splitplan.runtime.crew import Settings
from splitplan.runtime.deployment import deployment_of
from splitplan.runtime.flights import Deliver, Flights, Landing
from splitplan.runtime.refusal import Refused
from splitplan.runtime.results import RunResult
from splitplan.tensors.pictures import Fitting
from splitplan.units import parse_duration_s

if TYPE_CHECKING:
    from splitplan.search.api import Plan

DEFAULT_TIMEOUT = "10s"


def _failed(error: BaseException) -> Future[Frame]:
    future = Future[Frame]()
    future.set_exception(error)
    return future


class Runner:
    """`with Runner(plan) as runner: outputs = runner.infer(frame)`

    `plan` may also be a folder that `export` wrote. Several threads may share one.
    """

    def __init__(
        self,
        plan: "Plan | PathLike",
        *,
        threads: int | None = None,
        timeout: str | float = DEFAULT_TIMEOUT,
        replan: bool = False,
        ssh: str | None = None,
    ) -> None:
        launcher = preflight.check_launcher(ssh)
        check_threads(threads)
        timeout_s = parse_duration_s(timeout, "--timeout")
        if timeout_s < 1:
            raise InputError("--timeout: give at least 1s.")
        self._deployment = deployment_of(plan)
        if replan and not self._deployment.without:
            raise InputError("--replan needs the model, which a folder lacks. Run the plan itself.")
        self._flights = Flights(
            self._deployment, Settings(launcher, threads, timeout_s), replan=replan
        )

    @property
    def plan(self) -> "Plan":
        """With `replan`, it changes as boards fail and come back. A folder has only its figures."""
        return cast("Plan", self._flights.deployment.predicted)

    def fitting(self, width: int, height: int) -> Fitting:
        """Where a picture of this size lies in the model's input, to map boxes back."""
        return fitting_for(self._deployment.ports, width, height)

    def __enter__(self) -> Self:
        self._flights.open()
        return self

    def __exit__(self, *raised: object) -> None:
        """Frames in flight get their outputs, unless the program is ending."""
        interrupted = any(isinstance(each, KeyboardInterrupt | SystemExit) for each in raised)
        self._flights.close(finish=not interrupted)

    def _hand_over(self, frame: FrameLike, deliver: Deliver) -> None:
        start_s = time.perf_counter()
        try:
            if frame is None:  # what a failed camera read gives
                raise InputError("The frame is None.")
            inputs = make_frame(self._deployment.ports, frame)
        except InputError as error:
            return deliver(Landing(error))
        try:
            self._flights.submit(inputs, time.perf_counter() - start_s, deliver)
        except Refused as error:
            deliver(Landing(error))

    def _collect(self, landing: Landing) -> Frame:
        """The caller's clock stops here."""
        if isinstance(landing.outcome, BaseException):
            raise landing.outcome
        self._flights.measurements.end_to_end_s.append(time.perf_counter() - landing.handed_s)
        return landing.outcome

    def submit(self, frame: FrameLike) -> Future[Frame]:
        """A future of what `infer` returns. It blocks while all the frames in flight are taken."""
        future: Future[Frame] = Future()
        future.set_running_or_notify_cancel()

        def deliver(landing: Landing) -> None:
            try:
                future.set_result(self._collect(landing))
            except BaseException as error:
                future.set_exception(error)

        self._hand_over(frame, deliver)
        return future

    def infer(self, frame: FrameLike) -> Frame:
        """The outputs by name, for an array, a mapping of arrays, or a file."""
        box: queue.SimpleQueue[Landing] = queue.SimpleQueue()  # far less work than a future
        self._hand_over(frame, box.put)
        return self._collect(box.get())

    def _futures(self, frames: Iterable[FrameLike]) -> Iterator[Future[Frame]]:
        """A thread takes the frames, so that a slow source does not hold finished outputs back."""
        plan, futures = self.plan, queue.SimpleQueue[Future[Frame] | None]()
        overtaking = math.ceil(plan.fps * plan.loaded_latency_s)  # while the slowest lane does one
        room = threading.Semaphore(overtaking + sum(lane.in_flight for lane in plan.lanes))
        abandoned = threading.Event()

        def feed() -> None:
            try:
                for frame in frames:
                    futures.put(self.submit(frame))
                    room.acquire()
                    if abandoned.is_set():
                        break
            except BaseException as error:  # of the source or of the ranks: the stream ends
                futures.put(_failed(error))
            futures.put(None)

        threading.Thread(target=feed, daemon=True).start()
        try:
            for future in iter(futures.get, None):
                yield future
                room.release()
        finally:
            abandoned.set()
            room.release()

    def stream(self, frames: Iterable[FrameLike]) -> Iterator[Frame]:
        """Outputs in the frames' order. A bad frame raises, and `next` goes on after it."""
        if isinstance(frames, str | os.PathLike):
            raise InputError(f"stream takes frames. For a folder or a video, use run: {frames}.")
        return map(Future.result, self._futures(frames))

    def result(self) -> RunResult:
        """Measured beside predicted, for the frames since the last change of plan."""
        return self._flights.result()
