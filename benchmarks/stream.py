"""Streams on single-thread ranks, on the caller's clock: stream.py [rates MODEL|memory|kills N]"""

import itertools
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import numpy as np
import psutil
from graphs import run_whole, small_cnn
from lab import LOCAL_LINK, Whole
from ranks import find_rank

import splitplan

FRAMES = 40


def idle_share():
    """Of one core, for this process and the whole job."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    before = sum(sum(process.cpu_times()[:2]) for process in family)
    time.sleep(2)
    return (sum(sum(process.cpu_times()[:2]) for process in family) - before) / 2


def independent_fps(sessions):
    start = time.perf_counter()
    with ThreadPoolExecutor(len(sessions)) as pool:
        list(pool.map(lambda whole: whole.seconds(FRAMES // 2 - 1), sessions))  # and a warm-up
    return FRAMES / (time.perf_counter() - start)


def rates(model="resnet50"):
    splitplan.calibrate("here", threads=1, duration="8s")
    sessions = [Whole(model, 1), Whole(model, 1)]
    plan = splitplan.plan(model, "here,here", objective="throughput", **LOCAL_LINK)
    ours, theirs = [], []
    with splitplan.Runner(plan, threads=1) as runner:
        for _ in range(3):
            theirs.append(independent_fps(sessions))
            start = time.perf_counter()
            list(runner.stream(itertools.repeat(sessions[0].frame, FRAMES)))
            ours.append(FRAMES / (time.perf_counter() - start))
        print(f"idle: {idle_share():.1%} of a core [target 3%]")
    fps = np.median(ours)
    print(f"{fps:.1f} fps: {fps / np.median(theirs):.0%} of two sessions [target 90%]")
    print(f"predicted {plan.fps:.1f} fps ({plan.fps / fps - 1:+.0%}) [target 15%]")
    with splitplan.Runner(splitplan.plan(model, "here,here", **LOCAL_LINK), threads=1) as runner:
        for _ in range(FRAMES):
            runner.infer(sessions[0].frame)
        result = runner.result()
    print(f"hand-over: {(result.end_to_end_s - result.latency_s) * 1e3:.2f} ms [target 0.5 ms]")


def small_plan(count):
    net = small_cnn()
    return net, splitplan.plan(net.save("net.onnx"), ["Pi4B"] * count, strategy="even")


def memory():
    net, plan = small_plan(2)
    with splitplan.Runner(plan, threads=1) as runner:
        for count, _ in enumerate(runner.stream(itertools.repeat(net.feeds, 10_000)), 1):
            if count in (1000, 10_000):
                sizes = [p.memory_info().rss / 2**20 for p in (psutil.Process(), find_rank(1))]
                print(f"after {count} frames: caller {sizes[0]:.1f} MiB, leader {sizes[1]:.1f} MiB")


def kills(count=100):
    (net, plan), rng, wrong = small_plan(3), random.Random(0), 0
    frames = [net.feeds["x"] * np.float32(1 + index) for index in range(FRAMES)]
    expected = [run_whole(net.model(), {"x": frame})[0] for frame in frames]
    for _ in range(int(count)):
        with splitplan.Runner(plan, threads=1, replan=True) as runner:
            victim, moment, outputs = find_rank(rng.randint(1, 3)), rng.randrange(FRAMES - 10), []
            for index, each in enumerate(runner.stream(frames)):
                outputs.append(each[net.last])
                if index == moment:
                    victim.kill()
        wrong += len(outputs) != FRAMES or not np.allclose(outputs, expected, 1e-3, 1e-3)
    print(f"{wrong} of {count} streams lost, doubled or misplaced a frame [target 0]")


trial, *arguments = sys.argv[1:] or ["rates"]
arguments = [str(Path(word).resolve()) if Path(word).exists() else word for word in arguments]
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    {"rates": rates, "memory": memory, "kills": kills}[trial](*arguments)
