"""A plan as ONNX shards and a manifest of steps."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import msgspec

from splitplan.errors import InputError
from splitplan.files import PathLike, write_file
from splitplan.graph.shard import cut_shard
from splitplan.planning.lowering import Lowering, Shards
from splitplan.planning.plan_file import Blueprint
from splitplan.planning.steps import MANIFEST_VERSION, Compute, DeviceSteps, Manifest, TensorInfo

MANIFEST_NAME = "manifest.json"
_SHARD_PATTERN = "stage*-device*.onnx"


def lower_blueprint(blueprint: Blueprint) -> tuple[Manifest, Shards]:
    graph = blueprint.graph
    schedule, shards = Lowering(graph).lower(blueprint.layout)
    names = [*graph.inputs, *(band.tensor for shard in shards.values() for band in shard.outputs)]
    tensors = {
        t.name: TensorInfo(t.dtype.name, t.shape, t.axis, t.rows, t.combine)
        for t in map(graph.tensors.__getitem__, names)
    }
    devices = list(
        map(DeviceSteps, (device.name for device in blueprint.cluster.devices), schedule)
    )
    return Manifest(MANIFEST_VERSION, graph.inputs, graph.outputs, tensors, devices), shards


def write_shards(
    blueprint: Blueprint, folder: Path, name: Callable[[int, int, bytes], str]
) -> Manifest:
    """`name` is given each shard's stage, device and content."""
    manifest, shards = lower_blueprint(blueprint)
    for device, entry in enumerate(manifest.devices):
        for step in entry.steps:
            if isinstance(step, Compute):
                shard = cut_shard(blueprint.graph, shards[step.stage, device].regions)
                content = shard.SerializeToString(deterministic=True)
                step.shard = name(step.stage, device, content)
                write_file(folder / step.shard, content)
    return manifest


def export_blueprint(blueprint: Blueprint, folder: PathLike) -> list[str]:
    """Nothing in `folder` changes until every shard is made. An earlier export is replaced."""
    target = Path(folder)
    manifest_path = target / MANIFEST_NAME
    earlier = list(target.glob(_SHARD_PATTERN))
    if manifest_path.exists() and not earlier:
        raise InputError(
            f"{manifest_path} exists and is not from an export. Choose another folder."
        )
    try:
        with tempfile.TemporaryDirectory() as scratch:
            manifest = write_shards(
                blueprint, Path(scratch), lambda s, d, _: f"stage{s:03}-device{d}.onnx"
            )
            write_file(
                Path(scratch, MANIFEST_NAME), msgspec.json.format(msgspec.json.encode(manifest))
            )
            target.mkdir(parents=True, exist_ok=True)
            files = [
                Path(shutil.move(f, target / f.name))
                for f in sorted(Path(scratch).iterdir(), reverse=True)
            ]
        for stale in set(earlier) - set(files):
            stale.unlink()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror or error}.") from None
    return sorted(map(str, files))
