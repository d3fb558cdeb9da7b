"""A plan as ONNX shards and a manifest of steps."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from splitplan.errors import InputError
from splitplan.files import PathLike, refuse_overwrite, write_file
from splitplan.graph.shard import cut_shard
from splitplan.planning.lowering import Lowering, Shards
from splitplan.planning.plan_file import Blueprint
from splitplan.planning.steps import MANIFEST_VERSION, Compute, DeviceSteps, Manifest, TensorInfo

MANIFEST_NAME = "manifest.json"
_SHARD_NAME = re.compile(r"stage\d{3,}-device\d+\.onnx")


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


def _shard_names(manifest: Manifest) -> set[str]:
    steps = (step for device in manifest.devices for step in device.steps)
    return {step.shard for step in steps if isinstance(step, Compute)}


def _earlier_export(folder: Path) -> list[str]:
    """The files of the export that `folder` holds, the manifest first."""
    path = folder / MANIFEST_NAME
    if not os.path.lexists(path):
        return []
    foreign = InputError(f"{path} exists and is not from an export. Choose another folder.")
    if path.is_symlink() or not path.is_file():
        raise foreign
    try:
        manifest = msgspec.json.decode(path.read_bytes(), type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise foreign from None
    if manifest.format != MANIFEST_VERSION:
        raise foreign
    # An edited manifest may list files that no export wrote.
    shards = filter(_SHARD_NAME.fullmatch, sorted(_shard_names(manifest)))
    return [MANIFEST_NAME, *(name for name in shards if (folder / name).is_file())]


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Make every move, or take back those that were made."""
    try:
        for origin, destination in moves:
            origin.rename(destination)
    except BaseException:
        for origin, destination in reversed(moves):
            if os.path.lexists(destination) and not os.path.lexists(origin):
                destination.rename(origin)
        raise


def _install(staged: Path, names: list[str], folder: Path, earlier: list[str]) -> None:
    """Put the files `names` in the place of `earlier`, which are removed only once all are in."""
    folder.mkdir(parents=True, exist_ok=True)
    aside = Path(tempfile.mkdtemp(prefix=".splitplan-earlier-", dir=folder))
    moves = [(folder / name, aside / name) for name in earlier]
    moves += [(staged / name, folder / name) for name in names]
    try:
        _move_all(moves)
    except BaseException:
        with suppress(OSError):  # it stays if it holds a file that could not be moved back
            aside.rmdir()
        raise
    shutil.rmtree(aside)


def _stage(blueprint: Blueprint, staged: Path) -> list[str]:
    """Write the export, and name its files, the manifest last."""
    manifest = write_shards(blueprint, staged, lambda s, d, _: f"stage{s:03}-device{d}.onnx")
    write_file(staged / MANIFEST_NAME, msgspec.json.format(msgspec.json.encode(manifest)))
    return [*sorted(_shard_names(manifest)), MANIFEST_NAME]


def export_blueprint(blueprint: Blueprint, folder: PathLike) -> list[str]:
    """Replace what the folder's own manifest lists, and nothing else. A failure changes nothing."""
    target = Path(folder)
    try:
        earlier = _earlier_export(target)
        refuse_overwrite([target / name for name in earlier], blueprint.files)
        # On the folder's own file system, where moving a file cannot half succeed.
        nearest = next(place for place in (target, *target.parents) if place.exists())
        with tempfile.TemporaryDirectory(prefix=".splitplan-", dir=nearest) as staged:
            names = _stage(blueprint, Path(staged))
            for name in names:
                if name not in earlier and os.path.lexists(target / name):
                    raise InputError(
                        f"{target / name} exists, and no export's manifest there lists it. Move "
                        "it, or choose another folder."
                    )
            _install(Path(staged), names, target, earlier)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror or error}.") from None
    return sorted(str(target / name) for name in names)
