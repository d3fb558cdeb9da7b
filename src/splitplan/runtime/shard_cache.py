"""A board's shards, kept by hash so that each travels once."""

import hashlib
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from splitplan.files import cache_folder, replacing

MAX_CACHE_BYTES = 2**32


class ShardCache:
    def __init__(self) -> None:
        self.folder = cache_folder() / "shards"
        self._stack = ExitStack()
        self._file: BinaryIO | None = None

    def _is_whole(self, name: str) -> bool:
        with suppress(OSError), (self.folder / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == name:
                os.utime(self.folder / name)
                return True
        return False

    def missing(self, names: list[str]) -> list[str]:
        """Also makes room, by dropping the shards that were used longest ago."""
        lacking = [name for name in names if not self._is_whole(name)]
        with suppress(OSError):
            kept_bytes = 0
            for path in sorted(self.folder.iterdir(), key=lambda p: -p.stat().st_mtime):
                kept_bytes += path.stat().st_size
                if kept_bytes > MAX_CACHE_BYTES and path.name not in names:
                    path.unlink()
        return lacking

    def append(self, name: str, content: bytes, *, last: bool) -> None:
        self._file = self._file or self._stack.enter_context(
            replacing(self.folder / Path(name).name)
        )
        self._file.write(content)
        if last:
            self._file = None
            self._stack.close()
