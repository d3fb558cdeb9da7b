"""What a board says of itself. This file is sent there, so it uses only the standard library."""

import json
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

_MEMORY_FILE = Path("/proc/meminfo")
_PLATFORM_DEVICES = Path("/sys/devices/platform")
_THROTTLING_FILE = "soc*/*firmware/get_throttled"


@dataclass(frozen=True)
class Platform:
    """All that decides which wheels fit. `glibc` is empty under another C library."""

    system: str
    machine: str
    bits: int
    glibc: str
    python: str


@dataclass
class Facts:
    """`throttling` holds the flags of a Raspberry Pi's firmware, and is 0 on other boards."""

    platform: Platform
    hostname: str
    connection: list[str]
    free_bytes: int | None
    throttling: int


def _platform() -> Platform:
    library, version = platform.libc_ver()
    return Platform(
        platform.system(),
        platform.machine(),
        sys.maxsize.bit_length() + 1,  # a 64-bit kernel may run a 32-bit system
        version if library == "glibc" else "",
        f"{sys.version_info.major}.{sys.version_info.minor}",
    )


def _free_bytes() -> int | None:
    with suppress(OSError):
        if found := re.search(r"MemAvailable:\s*(\d+) kB", _MEMORY_FILE.read_text()):
            return int(found[1]) * 1024
    return None


def _throttling() -> int:
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        printed = subprocess.check_output(["vcgencmd", "get_throttled"], text=True, timeout=5)
        return int(printed.removeprefix("throttled="), 16)
    for path in _PLATFORM_DEVICES.glob(_THROTTLING_FILE):
        with suppress(OSError, ValueError):
            return int(path.read_text(), 16)
    return 0


def gather() -> Facts:
    connection = os.environ.get("SSH_CONNECTION", "").split()
    return Facts(_platform(), platform.node(), connection, _free_bytes(), _throttling())


if __name__ == "__main__":
    print(json.dumps(asdict(gather())))
