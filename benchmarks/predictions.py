"""Predicted against measured after one calibration: predictions.py FOLDER_OF_ONNX_FILES

The files need their weights. FLOPs-only is the calibrated file's first line by itself. Each
network is timed once in each pass over the folder, so no single noisy spell decides its median.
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
from splitplan.planning.simulator import Simulator

MODELS = sorted(Path(sys.argv[1]).resolve().glob("*.onnx"))
PASSES = 3


def predictions_s(model, **cluster):
    """Plan into NAME.plan. Returns its prediction, the FLOPs-only one, and the devices used."""
    plan = splitplan.plan(model, **cluster, effort=0.3)
    plan.save(f"{model.stem}.plan")
    plain = splitplan.plan(model, **cluster, strategy="even", models="plain")
    plain.save("plain.json")
    ours, other = load_blueprint(f"{model.stem}.plan"), load_blueprint("plain.json")
    outcome = Simulator(ours.workload, other.cluster).run(ours.layout)
    return plan.latency_s, outcome.latency_s, sum(d.compute_s > 0 for d in plan.devices)


def table(title, target, measure, **cluster):
    errors = []
    plans = [predictions_s(model, **cluster) for model in MODELS]
    passes = [[measure(model) for model in MODELS] for _ in range(PASSES)]
    for model, (*predicted, used), *times in zip(MODELS, plans, *passes, strict=True):
        measured = statistics.median(times)
        errors.append([seconds / measured - 1 for seconds in predicted])
        print(
            f"  {model.stem} on {used}: {measured * 1e3:.1f} ms "
            f"({min(times) * 1e3:.1f} to {max(times) * 1e3:.1f}), {errors[-1][0]:+.0%}, "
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
        lambda model: splitplan.run(f"{model.stem}.plan", repeat=15).latency_s,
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
        table(
            "two ranks at 100 Mbit",
            "15%",
            lambda model: json_of(boards.splitplan("run --repeat 9", f"{model.stem}.plan"))[
                "latency_s"
            ],
            cluster="c.toml",
        )
