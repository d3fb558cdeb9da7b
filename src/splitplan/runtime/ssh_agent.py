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
NO_PRIVATE_ADDRESSES = "240.0.0.0/4"
"""Open MPI supposes that no route joins a public address to a private one. This range is unused."""
DAEMON_SETTINGS = {"PMIX_MCA_pmix_net_private_ipv4": NO_PRIVATE_ADDRESSES}


def main(arguments: list[str]) -> None:
    routes = json.loads(os.environ[ROUTES_VARIABLE])
    at = next(index for index, word in enumerate(arguments) if word in routes)
    *ssh, daemon = routes[arguments[at]]
    options = re.split(r"\bprted\s+(?=-)", " ".join(arguments[at + 1 :]), maxsplit=1)[1]
    settings = [f"{name}={value}" for name, value in DAEMON_SETTINGS.items()]
    os.execvp(ssh[0], [*ssh, f"{shlex.join(['env', *settings, daemon])} {options}"])


if __name__ == "__main__":
    main(sys.argv[1:])
