"""A stand-in for pyACL that enforces the rules of its subscription API."""

import ctypes
import os
import select
import struct
import sys
import threading
from types import SimpleNamespace

_LIBC = ctypes.PyDLL(None)  # unlike CDLL, it keeps the GIL during a call
_PATIENCE_MS = 10_000
_PIECE_BYTES = 997  # cuts across records, and always fits a pipe that polls as writable


class FakeAcl:
    def __init__(self, record_bytes=80, old=False):
        self.size, self.broken, self.calls = record_bytes, [], []
        self._texts, self._contexts, self._fd = {}, set(), None
        self._pending = b""
        self.rt = SimpleNamespace(get_context=lambda: (7, 0), set_context=self._set_context)
        self.prof = SimpleNamespace(
            create_subscribe_config=self._create,
            model_subscribe=self._subscribe,
            model_un_subscribe=self._unsubscribe,
            destroy_subscribe_config=self._destroy,
            get_op_desc_size=lambda: (self.size, 0),
            get_op_num=lambda ptr, length: (len(self._records(ptr, length)), 0),
        )
        for field, getter in enumerate(
            ("get_model_id", "get_op_start", "get_op_end", "get_op_duration"), 1
        ):
            setattr(self.prof, getter, lambda p, n, i, field=field: self._records(p, n)[i][field])
        for kind, room in (("name", 257), ("type", 65)):
            setattr(
                self.prof,
                f"get_op_{kind}" + "_v2" * (not old),
                self._text_getter(kind, (room,) * old),
            )

    def _require(self, condition, rule):
        if not condition:
            self.broken.append(rule)
            raise AssertionError(rule)

    def _set_context(self, context):
        self._contexts.add((threading.get_ident(), context))
        return 0

    def _create(self, timing, metrics, fd):
        self._require((timing, metrics) == (1, 0xFF), "timing on, no metrics")
        self.calls.append("create")
        return {"fd": fd}

    def _subscribe(self, model_id, config):
        if self._fd is not None or model_id != 3:
            return 148047
        self.calls.append("subscribe")
        self._fd = config["fd"]
        self._pipe = os.fstat(self._fd).st_ino
        return 0

    def _unsubscribe(self, model_id):
        self.calls.append("unsubscribe")
        try:
            self._flush()
        finally:
            os.close(self._fd)
            self._fd = None
        return 0

    def _flush(self):
        """Write without once letting go of the GIL. Where pyACL would hang, this gives up."""
        content, self._pending = self._pending, b""
        request = ctypes.create_string_buffer(struct.pack("ihh", self._fd, select.POLLOUT, 0))
        interval_s = sys.getswitchinterval()
        sys.setswitchinterval(1000)
        try:
            for at in range(0, len(content), _PIECE_BYTES):
                ready = _LIBC.poll(request, ctypes.c_ulong(1), _PATIENCE_MS)
                self._require(ready, "empty the pipe without the GIL")
                piece = content[at : at + _PIECE_BYTES]
                _LIBC.write(self._fd, piece, ctypes.c_size_t(len(piece)))
        finally:
            sys.setswitchinterval(interval_s)

    def _destroy(self, config):
        self._require(self._fd is None, "unsubscribe before destroying the config")
        self._require(
            not any("_drain" in t.name for t in threading.enumerate()), "join the reader first"
        )
        self.calls.append("destroy")
        return 0

    def _records(self, ptr, length):
        self._require((threading.get_ident(), 7) in self._contexts, "set the context first")
        self._require(length % self.size == 0, "whole records only")
        self._require(length <= 10 * self.size, "about ten records at a time")
        content = ctypes.string_at(ptr, length)
        return [struct.unpack_from("5Q", content, at) for at in range(0, length, self.size)]

    def _text_getter(self, kind, extra):
        def get(ptr, length, index, *rest):
            key = self._records(ptr, length)[index][0], kind
            self._require(rest == extra and key in self._texts, "fetch each text once")
            return self._texts.pop(key), 0

        return get

    def execute(self, operators, *, flush=True):
        """Operator i takes i + 1 microseconds. Unflushed records wait for the unsubscription."""
        content = bytearray()
        for index, name in enumerate([*(f"op{i}" for i in range(operators)), "keypoint_op"]):
            self._texts |= {(index, "name"): name, (index, "type"): "Conv2D"}
            start, duration = 1_736_405_443_881_410_321 + index, 1000 * (index + 1)
            content += struct.pack("5Q", index, 3, start, start + duration, duration).ljust(
                self.size
            )
        self._pending += bytes(content)
        if flush:
            self._flush()
