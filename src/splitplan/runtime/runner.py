"""Warm ranks that execute a plan, frame after frame."""

import itertools
import statistics
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from splitplan.cutting.export import write_shards
from splitplan.cutting.frames import Frame, FrameLike, make_frame
from splitplan.errors import DeviceError, InputError, NoFitError, SplitplanError
from splitplan.files import PathLike
from splitplan.hardware.cluster import MAX_THREADS, check_threads
from splitplan.runtime import preflight
from splitplan.runtime.job import Job
from splitplan.runtime.messages import Infer, Load, Reply, pack
from splitplan.runtime.refusal import Refused
from splitplan.runtime.remarks import placement, provider_warnings, thread_warnings
from splitplan.runtime.scratch import scratch_folder
from splitplan.schedule.steps import LEADER, Compute, Span, shard_name
from splitplan.search.api import Plan, blueprint_of, load_plan, plan_for
from splitplan.units import parse_duration_s

DEFAULT_TIMEOUT = "10s"
_WARM_UP_FRAMES = 2
_KEPT_TIMES = 100_000
_KEPT_TIMELINES = 101


@dataclass(frozen=True)
class StageTiming:
    """The time of the stage's slowest device."""

    last_node: str
    measured_s: float
    predicted_s: float


@dataclass(frozen=True)
class DeviceTiming:
    """Memory is counted beyond `idle_memory_bytes`, once the shards are loaded.

    `host` is where the rank ran, and None for this machine. `providers` are those that the
    device names; each of them started.
    """

    name: str
    threads: int
    compute_s: float
    predicted_compute_s: float
    wait_s: float
    peak_memory_bytes: int | None
    predicted_peak_memory_bytes: int
    idle_memory_bytes: int | None
    host: str | None
    providers: tuple[str, ...] = ()


@dataclass(frozen=True)
class RunResult:
    """`latency_s` runs from the leader holding a frame to its holding the outputs.

    It is the median of the last `timed_frames` of the `frames`. `placement` says where they ran.
    """

    latency_s: float
    predicted_s: float
    frames: int
    stages: list[StageTiming]
    devices: list[DeviceTiming]
    timeline: list[Span]
    shard_bytes_sent: int
    failures: list[str]
    warnings: list[str]
    timed_frames: int
    placement: str


class Runner:
    """`with Runner(plan) as runner: outputs = runner.infer(frame)`

    Several threads may share one. Their frames take turns.
    """

    def __init__(
        self,
        plan: Plan | PathLike,
        *,
        threads: int | None = None,
        timeout: str | float = DEFAULT_TIMEOUT,
        replan: bool = False,
        ssh: str | None = None,
    ) -> None:
        self._launcher = preflight.check_launcher(ssh)
        check_threads(threads)
        self._timeout_s = parse_duration_s(timeout, "--timeout")
        if self._timeout_s < 1:
            raise InputError("--timeout: give at least 1s.")
        self._threads, self._replan = threads, replan
        self.plan = plan if isinstance(plan, Plan) else load_plan(plan)
        self._files = list(blueprint_of(self.plan).files)
        if not isinstance(plan, Plan):
            self._files.append(plan)
        self._job: Job | None = None
        self._lock = threading.RLock()
        self._numbers = itertools.count()
        self._open = self._warm = False
        self._frames = self._sent_bytes = 0
        self._failures: list[str] = []
        self._warnings: list[str] = []
        self._times_s: deque[float] = deque(maxlen=_KEPT_TIMES)
        self._recent: deque[dict[int, Reply]] = deque(maxlen=_KEPT_TIMELINES)
        self._loads: dict[int, Load] = {}

    def __enter__(self) -> Self:
        with self._lock:
            self._open = True
            try:
                self._surviving(None)
            except BaseException:
                self._open = False
                raise
        return self

    def __exit__(self, *_: object) -> None:
        """Another thread's frame in flight gets its outputs. Those that wait behind it do not."""
        self._open = False
        with self._lock:
            self._stop()

    def infer(self, frame: FrameLike) -> Frame:
        """The outputs by name, for an array, a mapping of arrays, or a file."""
        if frame is None:  # what a failed camera read gives
            raise InputError("The frame is None.")
        inputs = make_frame(blueprint_of(self.plan).graph, frame)
        with self._lock:
            replies = self._surviving(inputs)
            self._frames += 1
            self._times_s.append(replies[LEADER].seconds)
            self._recent.append(replies)
        outputs = replies[LEADER].outputs
        return {name: outputs.pop(name).unpack() for name in list(outputs)}

    def _stop(self) -> None:
        job, self._job = self._job, None
        if job:
            job.close()

    def _surviving(self, frame: Frame | None) -> dict[int, Reply]:
        while self._open:
            try:
                job = self._job or self._start()
                return {} if frame is None else self._infer_warm(job, frame)
            except Refused:
                raise
            except BaseException as error:
                self._stop()
                if not (isinstance(error, DeviceError) and self._replan and self.plan.devices[1:]):
                    raise
                self._plan_without(error)
        raise InputError("Use a Runner inside `with`, which starts and ends its ranks.")

    def _plan_without(self, error: DeviceError) -> None:
        blueprint = blueprint_of(self.plan)
        devices = tuple(d for d in blueprint.cluster.devices if d.name != error.device)
        try:
            self.plan = plan_for(
                blueprint.model,
                blueprint.workload,
                replace(blueprint.cluster, devices=devices),
            )
        except NoFitError:
            raise DeviceError(
                error.device, f"{error.cause}, and the model does not fit the others"
            ) from None
        self._failures.append(str(error))
        self._times_s.clear()
        self._recent.clear()

    def _start(self) -> Job:
        try:
            job = self._load()
        except Refused:  # no frame can run on these ranks
            self._stop()
            raise
        self._warm = False
        with suppress(Refused):  # a model may take the caller's frames and not a random one
            self._warm_up(job, make_frame(blueprint_of(self.plan).graph, None))
        return job

    def _load(self) -> Job:
        """A device that the plan leaves idle gets no rank."""
        blueprint = blueprint_of(self.plan)
        with scratch_folder() as scratch:
            manifest = write_shards(
                blueprint, scratch.folder, lambda _, content: shard_name(content)
            )
            used = [d for d, entry in enumerate(manifest.devices) if entry.steps]
            devices = [blueprint.cluster.devices[d] for d in used]
            self._job = job = Job(devices, self._launcher, self._timeout_s)
            places = {device: place for place, device in enumerate(used)}
            shards = {
                place: [s.shard for s in manifest.devices[d].steps if isinstance(s, Compute)]
                for d, place in places.items()
            }
            self._sent_bytes += job.deliver(scratch.folder, shards)
            threads = [
                self._threads
                or device.threads
                or min(device.model.threads or MAX_THREADS, job.fair_threads(place))
                for place, device in enumerate(devices)
            ]
            self._loads = {
                place: Load(manifest, d, places, threads[place], devices[place].named_providers)
                for d, place in places.items()
            }
            job.ask(self._loads)
        self._warnings = (
            job.warnings + thread_warnings(devices, threads) + provider_warnings(devices)
        )
        return job

    def _warm_up(self, job: Job, frame: Frame) -> None:
        for _ in range(_WARM_UP_FRAMES):
            self._infer(job, frame)
        self._warm = True

    def _infer_warm(self, job: Job, frame: Frame) -> dict[int, Reply]:
        if not self._warm:
            self._warm_up(job, frame)
        return self._infer(job, frame)

    def _infer(self, job: Job, frame: Frame) -> dict[int, Reply]:
        number = next(self._numbers)
        inputs = {name: pack(values) for name, values in frame.items()}
        graph, leader = blueprint_of(self.plan).graph, self.plan.devices[LEADER]
        transfer_s = 8 * graph.frame_bytes / leader.bandwidth_bps
        expected_s = max(self.plan.latency_s, self._times_s[-1] if self._times_s else 0, transfer_s)
        known_s = expected_s if self._warm else None
        patience_s = 2 * job.deadlines_s(known_s)[1]
        requests = {
            place: Infer(number, inputs if place == LEADER else {}, patience_s)
            for place in self._loads
        }
        replies = job.ask(requests, known_s)
        for reply in replies.values():
            if reply.frame != number:
                raise SplitplanError(f"Frame {number} got the answer to frame {reply.frame}.")
        return replies

    def result(self) -> RunResult:
        """Measured beside predicted, for the frames since the last change of plan."""
        with self._lock:
            return self._result()

    def _result(self) -> RunResult:
        if not self._recent:
            raise InputError("No frame has been run yet.")
        typical = sorted(self._recent, key=lambda replies: replies[LEADER].seconds)[
            len(self._recent) // 2
        ]
        timeline = [span for reply in typical.values() for span in reply.spans]

        def slowest_s(spans: list[Span], stage: int) -> float:
            by_device: dict[int, float] = {}
            for span in spans:
                if span.stage == stage:
                    by_device[span.device] = (
                        by_device.get(span.device, 0) + span.end_s - span.start_s
                    )
            return max(by_device.values())

        stages = [
            StageTiming(
                stage.last_node, slowest_s(timeline, index), slowest_s(self.plan.timeline, index)
            )
            for index, stage in enumerate(self.plan.stages)
        ]
        devices = [self._device_timing(place, typical[place].spans) for place in self._loads]
        members = blueprint_of(self.plan).cluster.devices
        latency_s = statistics.median(self._times_s)
        return RunResult(
            latency_s,
            self.plan.latency_s,
            self._frames,
            stages,
            devices,
            timeline,
            self._sent_bytes,
            list(self._failures),
            list(self._warnings),
            len(self._times_s),
            placement([members[load.device] for load in self._loads.values()]),
        )

    def _device_timing(self, place: int, spans: list[Span]) -> DeviceTiming:
        load, last = self._loads[place], self._recent[-1][place]
        predicted = self.plan.devices[load.device]
        return DeviceTiming(
            name=predicted.name,
            threads=load.threads,
            compute_s=sum(s.end_s - s.start_s for s in spans if s.kind == "compute"),
            predicted_compute_s=predicted.compute_s,
            wait_s=sum(s.end_s - s.start_s for s in spans if s.kind == "wait"),
            peak_memory_bytes=last.memory_bytes and last.memory_bytes - (last.idle_bytes or 0),
            predicted_peak_memory_bytes=predicted.peak_memory_bytes,
            idle_memory_bytes=last.idle_bytes,
            host=blueprint_of(self.plan).cluster.devices[load.device].host,
            providers=tuple(provider.name for provider in load.providers),
        )
