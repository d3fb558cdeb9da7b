"""Verifying and exporting, as Python programs and the commands call them."""

from typing import TYPE_CHECKING

from splitplan.cutting.export import cut_out, export_blueprint
from splitplan.errors import InputError
from splitplan.files import PathLike
from splitplan.search.api import Plan, blueprint_of

if TYPE_CHECKING:
    from splitplan.cutting.frames import FrameLike
    from splitplan.cutting.verify import Verification


def verify(
    plan: Plan | PathLike, input: "FrameLike" = None, *, tolerance: float | None = None
) -> "Verification":
    """Interpret the plan's steps on `input`, or on a seeded frame, against the unsplit model."""
    from splitplan.cutting.frames import make_frame
    from splitplan.cutting.verify import verify_cutout

    if tolerance is not None and not tolerance >= 0:
        raise InputError(f"--tolerance: {tolerance} is not zero or more.")
    blueprint = blueprint_of(plan)
    return verify_cutout(cut_out(blueprint), make_frame(blueprint.graph, input), tolerance)


def export(plan: Plan | PathLike, folder: PathLike) -> list[str]:
    """Write the plan's ONNX shards and manifest to `folder`, and return their paths."""
    return export_blueprint(blueprint_of(plan), folder)
