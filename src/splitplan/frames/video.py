"""Frames of a video file or a camera, as 8-bit RGB."""

import re
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitplan.errors import InputError

SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".wmv", ".flv")
BARE_SUFFIXES = (".h264", ".h265", ".mjpeg", ".mjpg", ".y4m", ".nut")
_STREAM = re.compile(r"(rtsps?|rtmp|https?|tcp|udp|srt)://", re.IGNORECASE)
_PATIENCE_S = 10.0
_MICROSECONDS = 1e6

Pixels = NDArray[np.uint8]


def is_live(name: str) -> bool:
    """A camera's number or device, a stream's address, or a named pipe."""
    path = Path(name)
    if _STREAM.match(name) or (name.isdecimal() and not path.exists()):
        return True
    named_as_video = path.suffix.lower() in (*SUFFIXES, *BARE_SUFFIXES)
    return name.startswith(("/dev/video", "/dev/v4l/")) or (path.is_fifo() and named_as_video)


def shown(name: str) -> str:
    """Without the password that a camera's address may hold."""
    return re.sub(r"(?<=://)[^/]*@", "", name)


def _opened(name: str) -> Any:
    import av

    if _STREAM.match(name):
        return av.open(name, timeout=_PATIENCE_S)
    if is_live(name) and not Path(name).is_fifo():
        if sys.platform == "darwin":
            return av.open(name, format="avfoundation", options={"framerate": "30"})
        return av.open(f"/dev/video{name}" if name.isdecimal() else name, format="v4l2")
    # A file's name stays a name, and a playlist inside it reaches no other host.
    return av.open(f"file:{name}", options={"protocol_whitelist": "file"})


def _whole(container: Any, name: str) -> Iterator[Any]:
    """FFmpeg ends a truncated Matroska file without an error, so its stated length is checked."""
    video, end_s, count = container.streams.video[0], 0.0, 0
    for packet in container.demux():
        if packet.pts is not None:
            end_s = max(end_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index == video.index:
            frames = packet.decode()
            count += len(frames)
            yield from frames
    stated_s = (container.duration or 0) / _MICROSECONDS
    if "matroska" in container.format.name and count and stated_s > end_s * (1 + 2 / count):
        raise InputError(
            f"{name} breaks off after {count:,} frames, at {end_s:.1f} of its {stated_s:.1f} s."
        )


def decoded_frames(name: str) -> Iterator[Pixels]:
    """Every one, upright. Damage raises at its place."""
    import av

    count = 0
    try:
        with _opened(name) as container:
            if not container.streams.video:
                raise InputError(f"{shown(name)} holds no video.")
            for frame in _whole(container, shown(name)):
                yield np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                count += 1
    except av.FFmpegError as error:
        where = f" after {count:,} frames" if count else ""
        raise InputError(f"Cannot read {shown(name)}{where}: {error.strerror}.") from None
    if not count:
        raise InputError(f"{shown(name)} gave no frame.")


class Newest:
    """A live source does not wait. A thread takes all its frames, and keeps the newest."""

    def __init__(self, frames: Iterator[Pixels]) -> None:
        self._frames, self._changed = frames, threading.Condition()
        self._waiting: tuple[int, Pixels] | None = None
        self._ended = self._abandoned = False
        self._error: Exception | None = None
        self.dropped = 0

    def _read(self) -> None:
        try:
            for numbered in enumerate(self._frames):
                with self._changed:
                    if self._abandoned:
                        break
                    if self._waiting:
                        self.dropped += 1
                    self._waiting = numbered
                    self._changed.notify()
        except Exception as error:
            self._error = error
        del self._frames  # which lets go of the camera
        with self._changed:
            self._ended = True
            self._changed.notify()

    def _next(self) -> tuple[int, Pixels] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ended)
            numbered, self._waiting = self._waiting, None
            return numbered

    def __iter__(self) -> Iterator[tuple[int, Pixels]]:
        """Each with its number among all that the source gave."""
        threading.Thread(target=self._read, daemon=True).start()
        try:
            while numbered := self._next():
                yield numbered
        finally:
            self._abandoned = True
        if self._error:
            raise self._error
