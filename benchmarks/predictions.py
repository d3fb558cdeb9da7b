"""Predicted against measured after one calibration: predictions.py FOLDER_OF_ONNX_FILES

The files need their weights. FLOPs-only is the calibrated file's first line by itself.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from lab import LOCAL_LINK, Whole, json_of, network

import splitplan
from splitplan.planning.plan_file import load_blueprint
from splitplan.planning.simulator import Simulator, Workload

MODELS = sorted(Path(sys.argv[1]).resolve().glob("*.onnx"))


def predictions_s(model, **cluster):
    """Plan into p.json. Returns its prediction, the FLOPs-only one, and the devices used."""
    plan = splitplan.plan(model, **cluster, effort=0.3)
    plan.save("p.json")
    plain = splitplan.plan(model, **cluster, strategy="even", models="plain")
    plain.save("plain.json")
    ours, other = load_blueprint("p.json"), load_blueprint("plain.json")
    outcome = Simulator(Workload(ours.graph), other.cluster).run(ours.layout)
    return plan.latency_s, outcome.latency_s, sum(d.compute_s > 0 for d in plan.devices)


def table(title, target, measure, **cluster):
    errors = []
    for model in MODELS:
        *predicted, used = predictions_s(model, **cluster)
        measured = measure(model)
        errors.append([seconds / measured - 1 for seconds in predicted])
        print(
            f"  {model.stem} on {used}: {measured * 1e3:.1f} ms, {errors[-1][0]:+.0%}, "
            f"FLOPs-only {errors[-1][1]:+.0%}",
            flush=True,
        )
    ours, plain = ([abs(error) for error in column] for column in zip(*errors, strict=True))
    print(
        f"{title}: median {statistics.median(ours):.0%}, worst {max(ours):.0%} [target {target}]; "
        f"FLOPs-only {statistics.median(plain):.0%}, {max(plain):.0%}"
    )


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    start = time.perf_counter()
    (result,) = splitplan.calibrate("here", threads=1).models
    print(
        f"calibrated in {time.perf_counter() - start:.0f} s, held-out error {result.error:.0%}",
        *result.warnings,
    )
    Path("plain").mkdir()
    Path("plain/here.txt").write_text(Path(result.path).read_text().splitlines()[0])
    table("whole", "10%, 30%", lambda model: Whole(model, 1).seconds(15), devices="here")
    table(
        "two local ranks",
        "15%",
        lambda _: splitplan.run("p.json", repeat=15).latency_s,
        devices="here,here",
        **LOCAL_LINK,
    )
    if reason := network.why_unavailable():
        raise SystemExit(f"No shaped links: {reason}.")
    with network.boards(folder, 2) as boards:
        boards.shape("100mbit")
        # TCP delivers about 95% of the shaped rate.
        Path("c.toml").write_text(
            boards.cluster("here", top='bandwidth="95Mbit"\nlink_latency="0.1ms"')
        )
        command = boards.splitplan("run p.json --repeat 9")
        table(
            "two ranks at 100 Mbit",
            "15%",
            lambda _: json_of(command)["latency_s"],
            cluster="c.toml",
        )
