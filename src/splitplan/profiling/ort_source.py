"""Records from an ONNX Runtime session.

It shows a profile only when profiling ends, and cannot begin again. So the session's `run` is led
to a profiled twin, which is replaced now and then to release its records.
"""

import os
import tempfile
import threading
import time
import warnings
from collections.abc import Hashable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec

from splitplan.profiling.ort_profile import events
from splitplan.profiling.records import Record
from splitplan.profiling.subscription import take_lines

_USE_PER_BUILD = 50
"""A twin serves for this many times as long as it took to make, which bounds the overhead."""
_SHORTEST_USE_S, _LONGEST_USE_S = 0.2, 30.0


class OrtSource:
    def __init__(self, session: Any, name: str | None = None, warm_up: Any = None) -> None:
        """Each twin first runs unrecorded on the latest input, or on `warm_up`."""
        self.identity: Hashable = id(session)
        self._session, self._feeds, self._attached = session, warm_up, ExitStack()
        self._name = name or session.get_modelmeta().graph_name
        self._lock, self._used = threading.Lock(), False

    def attach(self, pipe: int, cleanup: ExitStack) -> None:
        self._pipe = pipe
        self._attached.callback(os.close, pipe)
        self._folder = cleanup.enter_context(tempfile.TemporaryDirectory())
        cleanup.enter_context(self._attached)
        self._make_twin()
        self._attached.callback(self._release)
        self._session.run = self._run
        self._attached.callback(delattr, self._session, "run")

    def detach(self) -> None:
        self._attached.close()
        if not self._used:
            warnings.warn("Nothing was recorded: only the session's `run` is.", stacklevel=1)

    def _make_twin(self) -> None:
        session, start = self._session, time.perf_counter()
        options, providers = session.get_session_options(), session.get_providers()
        before = options.enable_profiling, options.profile_file_prefix
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(self._folder, str(time.perf_counter_ns())))
        try:
            settings = [session.get_provider_options().get(name, {}) for name in providers]
            self._twin = type(session)(
                session._model_path or session._model_bytes, options, providers, settings
            )
        finally:
            options.enable_profiling, options.profile_file_prefix = before
        self._unrecorded = int(self._feeds is not None)
        if self._unrecorded:
            self._twin.run(None, self._feeds)
        use_s = _USE_PER_BUILD * (time.perf_counter() - start)
        self._replace_at = time.perf_counter() + min(max(use_s, _SHORTEST_USE_S), _LONGEST_USE_S)

    def _release(self) -> None:
        origin_ns = self._twin.get_profiling_start_time_ns()
        if path := self._twin.end_profiling():
            os.write(self._pipe, msgspec.json.encode([path, origin_ns, self._unrecorded]) + b"\n")

    def _run(self, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        with self._lock:
            self._used = True
            results = self._twin.run(output_names, input_feed, run_options)
            if time.perf_counter() > self._replace_at:
                self._feeds = input_feed
                self._release()
                self._make_twin()
        return results

    def decode(self, pending: bytearray) -> Iterator[Record]:
        for line in take_lines(pending):
            path, origin_ns, unrecorded = msgspec.json.decode(line)
            with Path(path).open(encoding="utf-8") as file:
                for event in events(file, path):
                    if event.name == "profile_truncated":
                        raise OverflowError("ONNX Runtime's profile was full")
                    if unrecorded:
                        unrecorded -= event.name == "model_run"
                    elif record := event.record(self._name, origin_ns):
                        yield record
            Path(path).unlink()
