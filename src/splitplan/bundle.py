"""The folder that `export` writes, as all that a run needs. Reading one takes no onnx."""

import hashlib
from pathlib import Path

import msgspec

from splitplan.errors import InputError
from splitplan.files import read_text, reading
from splitplan.formats import Format
from splitplan.hardware.cluster import Cluster, check_cluster
from splitplan.schedule.steps import MANIFEST_VERSIONS, Compute, Manifest
from splitplan.schedule.summary import Summary

MANIFEST_NAME = "manifest.json"
_MAX_MANIFEST_BYTES = 2**28


class ModelMetadata(msgspec.Struct, frozen=True):
    """As ONNX Runtime's `get_modelmeta` gives it. Applications keep their class names here."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class Bundle(msgspec.Struct, frozen=True):
    """It stands in the manifest, beside the steps. `shards` has each file's SHA-256."""

    cluster: Cluster
    shards: dict[str, str]
    metadata: ModelMetadata
    predicted: Summary


class _Envelope(msgspec.Struct):
    format: int
    bundle: Bundle | None = None


def computes_of(manifest: Manifest) -> list[Compute]:
    steps = (step for lane in manifest.lanes for device in lane.devices for step in device.steps)
    return [step for step in steps if isinstance(step, Compute)]


def digest_of(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def format_manifest(manifest: Manifest, bundle: Bundle) -> bytes:
    content = msgspec.to_builtins(manifest) | {"bundle": bundle}
    return msgspec.json.format(msgspec.json.encode(content))


def _check_shards(folder: Path, manifest: Manifest, bundle: Bundle) -> None:
    for name in dict.fromkeys(step.shard for step in computes_of(manifest)):
        if Path(name).name != name or name not in bundle.shards:
            raise InputError(f"{folder / MANIFEST_NAME} names an unknown shard {name!r}.")
        if not (folder / name).is_file():
            raise InputError(f"The shard {folder / name} is missing. Copy the whole folder again.")
        if digest_of(folder / name) != bundle.shards[name]:
            raise InputError(f"The shard {folder / name} has changed since it was exported.")


def read_bundle(folder: Path) -> tuple[Manifest, Bundle]:
    """With every shard checked."""
    path = folder / MANIFEST_NAME
    if not path.is_file():
        raise InputError(f"{folder} holds no {MANIFEST_NAME}. Write one with splitplan export.")
    text = read_text(path, _MAX_MANIFEST_BYTES, "a manifest", own=(Format.MANIFEST, Format.JSON))
    try:
        version, bundle = msgspec.structs.astuple(msgspec.json.decode(text, type=_Envelope))
        if version not in MANIFEST_VERSIONS:
            raise InputError(f"{path} has format {version}; this release reads 1 and 2.")
        manifest = msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a valid manifest: {error}. Export again.") from None
    if bundle is None:
        raise InputError(
            f"{path} has the steps, but neither the devices nor the shards' hashes. Export its "
            "plan again to run the folder."
        )
    check_cluster(bundle.cluster, str(path))
    if len(bundle.cluster.devices) != len(manifest.devices):
        raise InputError(f"{path}: the cluster and the steps have different devices. Export again.")
    _check_shards(folder, manifest, bundle)
    return manifest, bundle
