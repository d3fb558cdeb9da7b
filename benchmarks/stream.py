"""Streams on single-thread ranks, on the caller's clock.

stream.py rates [MODEL or FOLDER]... | links [MODEL or FOLDER]... | memory | kills [COUNT]
"""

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
from lab import LOCAL_LINK, Whole, json_of, models_named, network
from ranks import find_rank

import splitplan

FRAMES = 40


def idle_share():
    """Of one core, for this process and the whole job."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    before = sum(sum(process.cpu_times()[:2]) for process in family)
    time.sleep(2)
    return (sum(sum(process.cpu_times()[:2]) for process in family) - before) / 2


def independent_fps(sessions, frames):
    """Each takes the next frame as it is free, as the ranks do."""
    turns, start = iter(range(frames)), time.perf_counter()
    with ThreadPoolExecutor(len(sessions)) as pool:
        list(pool.map(lambda whole: [whole.session.run(whole.frame) for _ in turns], sessions))
    return frames / (time.perf_counter() - start)


def rate(model):
    sessions, rounds = [Whole(model, 1), Whole(model, 1)], []
    plan = splitplan.plan(model, "here,here", objective="throughput", **LOCAL_LINK)
    frames = max(20, round(plan.fps))
    with splitplan.Runner(plan, threads=1) as runner:
        for _ in range(5):
            theirs, start = independent_fps(sessions, frames), time.perf_counter()
            sum(1 for _ in runner.stream(itertools.repeat(sessions[0].frame, frames)))
            ours = frames / (time.perf_counter() - start)
            rounds.append((ours, ours / theirs))
        idle = idle_share()
    fps, share = np.median(rounds, axis=0)
    print(
        f"{Path(model).stem}: {fps:.1f} fps, {share:.0%} of two sessions [target 90%]; predicted "
        f"{plan.fps / fps - 1:+.0%} [15%]; idle, {idle:.1%} of a core [3%]",
        flush=True,
    )


def rates(*models):
    splitplan.calibrate("here", threads=1)
    for model in models or ["resnet18", "resnet50"]:
        rate(model)


def links(*models):
    """Float frames fill a link of 100 Mbit/s, where pictures may leave the boards as the limit."""
    with network.boards(Path.cwd(), 2) as pair:
        Path("boards.toml").write_text(pair.cluster("Pi4B"))
        pair.shape("100mbit")
        json_of(pair.splitplan("calibrate --name lab --cluster boards.toml --duration 15s"))
        for model, image in itertools.product(models or ["resnet18"], [None, "rgb"]):
            plan = splitplan.plan(model, cluster="lab.toml", objective="throughput", image=image)
            plan.save("plan.json")
            fps = json_of(pair.splitplan(f"run plan.json --repeat {round(5 * plan.fps)}"))["fps"]
            print(
                f"{Path(model).stem}, {image or 'float'}: {fps:.1f} fps, predicted "
                f"{plan.fps / fps - 1:+.0%} [target 15%], limited by {plan.fps_limit}",
                flush=True,
            )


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
arguments = models_named(arguments, [])
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    {"rates": rates, "links": links, "memory": memory, "kills": kills}[trial](*arguments)
