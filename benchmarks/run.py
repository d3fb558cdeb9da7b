"""One frame on two ranks, on the caller's clock: run.py [MODEL or FOLDER]...

Against ONNX Runtime's own threads and against EdgeDI's layout, and a rank's memory.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from lab import LOCAL_LINK, Whole, json_of, median_s, models_named, network

import splitplan

MODELS = models_named(sys.argv[1:], ["resnet18", "resnet50", "vgg16"])
ROUNDS, FRAMES = 11, 5


def against_threads(model):
    """The three take turns, and each ratio is the median of the rounds' own."""
    one, two, rounds = Whole(model, 1), Whole(model, 2), []
    with splitplan.Runner(splitplan.plan(model, "here,here", **LOCAL_LINK), threads=1) as runner:
        for _ in range(ROUNDS):
            two_s = two.seconds(FRAMES)
            time.sleep(0.2)  # its threads spin on for a while
            ours_s = median_s(lambda: runner.infer(one.frame), FRAMES)
            rounds.append((ours_s, two_s / ours_s, one.seconds(FRAMES) / ours_s))
        result = runner.result()
    ours_s, of_two, of_one = np.median(rounds, axis=0)
    print(
        f"{Path(model).stem}: {ours_s * 1e3:.1f} ms, {of_two:.0%} of two threads' speed and "
        f"{of_one:.2f}x one's; hand-over {(result.end_to_end_s - result.latency_s) * 1e3:.2f} ms",
        flush=True,
    )
    return of_two


def against_edgedi(boards, model, rate):
    boards.shape(rate)
    Path("c.toml").write_text(
        boards.cluster("here", top=f'bandwidth="{rate}"\nlink_latency="0.1ms"')
    )
    times = {}
    for strategy in ("best", "edgedi", "edgedi_tuned"):
        splitplan.plan(model, cluster="c.toml", strategy=strategy).save("p.json")
        times[strategy] = json_of(boards.splitplan("run p.json --repeat 5"))["end_to_end_s"]
    cells = (f"{k} {s * 1e3:.0f} ms ({s / times['best']:.2f}x)" for k, s in times.items())
    print(f"{model} at {rate}: {', '.join(cells)}")


def memory():
    with splitplan.Runner(splitplan.plan("resnet18", "Pi5,Pi5", **LOCAL_LINK), threads=1) as runner:
        for frame in range(1, 1001):
            runner.infer(np.zeros((1, 3, 224, 224), np.float32))
            if frame in (10, 1000):
                rank = runner.result().devices[0]
                print(
                    f"peak after {frame} frames: {rank.peak_memory_bytes / 2**20:.1f} MiB over an "
                    f"idle {rank.idle_memory_bytes / 2**20:.0f}; predicted "
                    f"{rank.predicted_peak_memory_bytes / 2**20:.1f} [target 25%]"
                )


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    splitplan.calibrate("here", threads=1)
    print(f"median: {statistics.median(map(against_threads, MODELS)):.0%} [target 80%, goal 95%]")
    memory()
    if reason := network.why_unavailable():
        raise SystemExit(f"No shaped links: {reason}.")
    with network.boards(folder, 2) as pair:
        for speed in ("100mbit", "1gbit"):
            against_edgedi(pair, "resnet50", speed)
