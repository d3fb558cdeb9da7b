"""Timing shards on this machine, as a rank would run them. A board does this without onnx."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from splitplan.engine import Session, keep_heap
from splitplan.providers import Provider

_MIN_ROUNDS, _MAX_ROUNDS = 3, 60


def time_shards(
    paths: list[Path], threads: int, budget_s: float, providers: Sequence[Provider] = ()
) -> list[list[float]]:
    """Seconds by round, then by shard.

    The shards take turns, so that each finds the caches as it would in a network, filled by others.
    """
    rng = np.random.default_rng(0)
    sessions = [
        Session(str(path), threads=threads, shard=True, providers=providers) for path in paths
    ]
    frames = [
        {
            name: rng.random(shape, np.float32).astype(dtype)
            for name, shape, dtype in session.inputs()
        }
        for session in sessions
    ]
    keep_heap(keep=True)
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + budget_s
    while len(rounds) <= _MIN_ROUNDS or (
        time.perf_counter() < deadline and len(rounds) <= _MAX_ROUNDS
    ):
        rounds.append([])
        for session, frame in zip(sessions, frames, strict=True):
            pieces = {name: values.copy() for name, values in frame.items()}  # as if just computed
            start = time.perf_counter()
            session.run({name: values.copy() for name, values in pieces.items()})  # joined to halos
            rounds[-1].append(time.perf_counter() - start)
    keep_heap(keep=False)
    return rounds[1:]
