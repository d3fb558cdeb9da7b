"""Which boards are ready, in the terminal."""

from splitplan.boards.check import Readiness
from splitplan.report.terminal import say


def show_readiness(readiness: Readiness) -> None:
    for device in readiness.devices:
        state = "ready" if device.ready else "not ready"
        if device.name in readiness.installed:
            state = f"installed, {state}"
        say(f"{device.name}: {state}", "green" if device.ready else "red")
        for problem in device.problems:
            say(f"  {problem}")
