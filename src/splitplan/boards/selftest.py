"""`python -m splitplan.boards.selftest` loads what a board needs, and prints its code's digest."""

import hashlib
import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path

_LOADED = ("splitplan.engine", "splitplan.cli.main", "av", "mpi4py.MPI", "msgspec", "PIL.Image")
_FOUND = ("jinja2", "ml_dtypes", "platformdirs", "rich")


def package_files() -> dict[str, bytes]:
    """This very splitplan, whether it lies in a clone or in site-packages."""
    package = Path(__file__).parents[1]
    return {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for path in sorted(package.rglob("[!.]*"))
        if path.is_file() and path.parent.name != "__pycache__"
    }


def code_digest(files: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name in sorted(files):
        if name.endswith((".py", ".html", ".css")):
            digest.update(name.encode() + hashlib.sha256(files[name]).digest())
    return digest.hexdigest()


def main() -> None:
    import mpi4py

    mpi4py.rc.initialize = False  # load the library, but open no port
    for module in _LOADED:
        importlib.import_module(module)
    for module in _FOUND:
        if not importlib.util.find_spec(module):
            sys.exit(f"No module named {module!r}")
    print(code_digest(package_files()))


if __name__ == "__main__":
    main()
