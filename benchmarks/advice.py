"""Causes and advice against planning again: advice.py (MODEL or FOLDER)... [plan's flags]

Each cause that a flag can remove is removed, and each piece of advice is followed, by the command.
"""

import argparse
import gc
import json
from pathlib import Path

from click.testing import CliRunner
from lab import models_named

from splitplan.cli.main import main

LINKS = {
    "30 Mbit/s": "--bandwidth 30Mbit --link-latency 0.3ms",
    "Wi-Fi": "--bandwidth 77Mbit --link-latency 3ms --medium shared",
    "gigabit, 20 ms": "--bandwidth 940Mbit --link-latency 20ms",
    "gigabit": "--bandwidth 940Mbit --link-latency 0.3ms",
}
REMOVALS = {"bandwidth": "--bandwidth 100000Gbit", "link latency": "--link-latency 0ms"}


def planned(*words):
    done = CliRunner().invoke(main, ["plan", *words, "--json"], catch_exceptions=False)
    gc.collect()  # the command leaves its garbage, weights included, for the end of the process
    return json.loads(done.stdout)


def advice_error(command, advice):
    followed = planned(*command, *advice["flags"])
    key = "fps" if followed["objective"] == "throughput" else "latency_s"
    return advice[key] / followed[key] - 1


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("files", nargs="+")
parser.add_argument("--devices", default=",".join(["Pi4B-ncnn"] * 4))
options, others = parser.parse_known_args()
firsts, errors = [], []
for file in models_named(options.files, []):
    for name, link in LINKS.items():
        command = [file, "--devices", options.devices, *link.split(), *others]
        plan = planned(*command, "--advice")
        latency_s, losses_s = plan["latency_s"], plan["losses_s"]
        gains_s = {
            cause: latency_s - planned(*command, *flags.split())["latency_s"]
            for cause, flags in REMOVALS.items()
        }
        first, largest = max(losses_s, key=losses_s.get), max(gains_s, key=gains_s.get)
        if name != "gigabit":
            firsts.append(first == largest)
        own = {advice["change"]: advice_error(command, advice) for advice in plan["advice"]}
        errors += own.values()
        causes = (
            f"{c} {losses_s[c] / latency_s:.0%} ({gains_s[c] / latency_s:.0%})" for c in gains_s
        )
        print(
            f"{Path(file).stem}, {name}: first {first}; named (planned again): {', '.join(causes)}"
        )
        print(
            "   ", ", ".join(f"{change} {error:+.1%}" for change, error in own.items()), flush=True
        )
close = sum(abs(error) <= 0.05 for error in errors)
print(
    f"On the slow links, the first cause gains most in {sum(firsts)} of {len(firsts)} [target all]"
)
print(f"{close} of {len(errors)} pieces of advice are within 5% [target all];", end=" ")
print(f"the worst is {max(errors, key=abs):+.1%}")
