"""The launcher's sockets: one to the gateway, and one to each rank on this machine."""

import os
import queue
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from splitplan.errors import SplitplanError
from splitplan.runtime.messages import SOCKET_NAME

_SMALL_BYTES = 256
"""So many requests of this size as can be in flight fit a socket's buffer."""
ACCEPT_S = 0.1


def listen(folder: Path) -> socket.socket:
    """A socket's address holds about 100 bytes. Linux has a short path to any open folder."""
    listener, descriptor = socket.socket(socket.AF_UNIX), os.open(folder, os.O_RDONLY)
    path = f"/proc/self/fd/{descriptor}" if sys.platform == "linux" else folder
    try:
        listener.bind(f"{path}/{SOCKET_NAME}")
    except OSError as error:
        listener.close()
        raise SplitplanError(f"Cannot make a socket in {folder}: {error}. Set TMPDIR.") from None
    finally:
        os.close(descriptor)
    listener.listen(128)
    listener.settimeout(ACCEPT_S)
    return listener


class Channel:
    """It is served by threads, so that a stuck process at its other end cannot block the caller."""

    def __init__(self, on_message: Callable[[bytes], None]) -> None:
        self._on_message = on_message
        self._waiting: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._queued = 0
        self._lock = threading.Lock()
        self._connection: Connection | None = None

    def attach(self, connection: Connection) -> None:
        self._connection = connection
        threading.Thread(target=self._write, args=(connection,), daemon=True).start()

    def _read(self, connection: Connection) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._on_message(connection.recv_bytes())

    def _write(self, connection: Connection) -> None:
        reader = threading.Thread(target=self._read, args=(connection,), daemon=True)
        reader.start()
        with suppress(OSError):
            for content in iter(self._waiting.get, None):
                connection.send_bytes(content)
                with self._lock:
                    self._queued -= 1
        reader.join()
        with self._lock:
            connection.close()

    def send(self, content: bytes) -> None:
        """A small message goes at once, since waking a thread takes longer than writing it."""
        with self._lock, suppress(OSError):
            if self._connection and not self._queued and len(content) <= _SMALL_BYTES:
                self._connection.send_bytes(content)
            else:
                self._queued += 1
                self._waiting.put(content)

    def close(self) -> None:
        self._waiting.put(None)
