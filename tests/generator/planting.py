"""Faults planted in a right cut, one tensor at a time, for `verify` to catch."""

import itertools
from unittest import mock

import numpy as np
from graphs import run_whole
from onnx import helper, numpy_helper

from splitplan.planning import verify
from splitplan.planning.export import lower_blueprint
from splitplan.planning.interpreter import Interpreter
from splitplan.planning.steps import Send


class _Tampered(dict):
    """Messages in flight, of which some are spoilt on their way."""

    def __init__(self, messages, spoil):
        self._messages, self._spoil, self.changed = messages, spoil, False

    def __setitem__(self, message, values):
        spoilt = self._spoil(values) if message in self._messages else values
        self.changed |= not np.allclose(spoilt, values, rtol=1e-3, atol=0, equal_nan=True)
        super().__setitem__(message, spoilt)


def _verified_with(blueprint, feeds, target, replacement):
    with mock.patch.object(verify, target, replacement):
        return verify.verify_steps(blueprint.graph, *lower_blueprint(blueprint), feeds, None)


def zeroed_halos(blueprint, feeds):
    """For each tensor that travels, if zeroing its messages changes a value: the verdict."""
    manifest, _ = lower_blueprint(blueprint)
    sends = [s for device in manifest.devices for s in device.steps if isinstance(s, Send)]
    for name in dict.fromkeys(send.band.tensor for send in sends):
        if manifest.tensors[name].combine in ("max", "min"):
            continue  # the other devices' results may hide it
        in_flight = _Tampered({s.message for s in sends if s.band.tensor == name}, np.zeros_like)

        def interpreter(*arguments, in_flight=in_flight):
            made = Interpreter(*arguments)
            made._in_flight = in_flight
            return made

        result = _verified_with(blueprint, feeds, "Interpreter", interpreter)
        if in_flight.changed:
            yield name, result


def _off_by_one(shard, name, axis, height):
    """The shard, reading each row of an input from the row after it."""
    picks = numpy_helper.from_array(np.minimum(np.arange(height) + 1, height - 1), "planted:picks")
    for node in shard.graph.node:
        node.input[:] = ["planted" if read == name else read for read in node.input]
    shard.graph.initializer.append(picks)
    shard.graph.node.insert(
        0, helper.make_node("Gather", [name, picks.name], ["planted"], axis=axis)
    )
    return shard


def shifted_bands(blueprint, feeds):
    """For each tensor that shards read by rows, if a shift changes their results: the verdict."""
    graph, cut_shard = blueprint.graph, verify.cut_shard
    manifest, shards = lower_blueprint(blueprint)
    noticed, interpreter = set(), Interpreter(manifest, feeds)
    for call in interpreter.calls():
        regions = shards[call.step.stage, call.device].regions
        right = run_whole(cut_shard(graph, regions), call.feeds)
        for band, values in zip(call.step.outputs, right, strict=True):
            call.store.put(band, values)
        for name in call.feeds:
            axis = manifest.tensors[name].axis
            partial = any(manifest.tensors[band.tensor].combine for band in call.step.outputs)
            if axis is None or partial or name in noticed:
                continue
            wrong = run_whole(
                _off_by_one(cut_shard(graph, regions), name, axis, regions.required[name].height),
                call.feeds,
            )
            if not all(itertools.starmap(_alike, zip(wrong, right, strict=True))):
                noticed.add(name)
    for name in sorted(noticed):

        def faulty(graph, regions, name=name):
            shard = cut_shard(graph, regions)
            if name not in regions.required:
                return shard
            return _off_by_one(
                shard, name, manifest.tensors[name].axis, regions.required[name].height
            )

        yield name, _verified_with(blueprint, feeds, "cut_shard", faulty)


def _alike(first, second):
    scale = np.abs(second[np.isfinite(second)].astype(float)).max(initial=0)
    return first.shape == second.shape and np.allclose(first, second, 0, 0.01 * scale + 1e-5, True)


def assert_planted_faults_are_caught(blueprint, feeds):
    """Returns how many were planted."""
    halos, shifts = list(zeroed_halos(blueprint, feeds)), list(shifted_bands(blueprint, feeds))
    for name, result in halos:
        assert not result.passed and result.first_difference.tensor == name, ("halo", name)
    for name, result in shifts:
        assert not result.passed, ("shift", name)
    return len(halos) + len(shifts)
