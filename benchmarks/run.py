"""`run` against ONNX Runtime's own threads and against EdgeDI's layout, and a rank's memory."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
from lab import LOCAL_LINK, Whole, json_of, network

import splitplan

ROUNDS, FRAMES = 7, 5


def against_threads(model):
    one, two = Whole(model, 1), Whole(model, 2)
    threaded = []
    with splitplan.Runner(splitplan.plan(model, "here,here", **LOCAL_LINK), threads=1) as runner:
        for _ in range(ROUNDS):
            threaded.append(two.seconds(FRAMES))
            time.sleep(0.3)  # its threads spin on for a while
            for _ in range(FRAMES):
                runner.infer(one.frame)
        ours, theirs = runner.result().latency_s, sorted(threaded)[ROUNDS // 2]
    print(
        f"{model}: one thread {one.seconds() * 1e3:.0f} ms, two threads {theirs * 1e3:.0f} ms, "
        f"two ranks {ours * 1e3:.0f} ms: {theirs / ours:.0%} of their speed [target 80%]"
    )


def against_edgedi(boards, model, rate):
    boards.shape(rate)
    Path("c.toml").write_text(
        boards.cluster("here", top=f'bandwidth="{rate}"\nlink_latency="0.1ms"')
    )
    times = {}
    for strategy in ("best", "edgedi", "edgedi_tuned"):
        splitplan.plan(model, cluster="c.toml", strategy=strategy).save("p.json")
        times[strategy] = json_of(boards.splitplan("run p.json --repeat 5"))["latency_s"]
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
    splitplan.calibrate("here", threads=1, duration="10s")
    for name in ("resnet50", "vgg16"):
        against_threads(name)
    memory()
    if reason := network.why_unavailable():
        raise SystemExit(f"No shaped links: {reason}.")
    with network.boards(folder, 2) as pair:
        for speed in ("100mbit", "1gbit"):
            against_edgedi(pair, "resnet50", speed)
