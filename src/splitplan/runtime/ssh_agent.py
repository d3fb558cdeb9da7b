"""The `ssh` that mpirun calls.

mpirun supposes that Open MPI lies at the same path on every host. This puts each board's own path,
and its user name, into the command.
"""

import json
import os
import re
import shlex
import sys

ROUTES_VARIABLE = "SPLITPLAN_ROUTES"


def main(arguments: list[str]) -> None:
    routes = json.loads(os.environ[ROUTES_VARIABLE])
    at = next(index for index, word in enumerate(arguments) if word in routes)
    *ssh, daemon = routes[arguments[at]]
    options = re.split(r"\bprted\s+(?=-)", " ".join(arguments[at + 1 :]), maxsplit=1)[1]
    os.execvp(ssh[0], [*ssh, f"{shlex.quote(daemon)} {options}"])


if __name__ == "__main__":
    main(sys.argv[1:])
