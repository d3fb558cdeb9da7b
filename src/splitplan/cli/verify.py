"""`splitplan verify`."""

import click

from splitplan.cli import common
from splitplan.cutting.api import verify
from splitplan.report.plan import show_verification


@click.command("verify")
@click.argument("plan")
@click.option(
    "--input", "frame", metavar="FILE", help="A .npy, .npz or raw frame.  [default: seeded]"
)
@click.option(
    "--tolerance",
    type=float,
    help="For each stage, and if given also for the outputs end to end.  [default: 1e-4]",
)
@common.json_option
def command(plan: str, frame: str | None, tolerance: float | None, as_json: bool) -> None:
    """Prove that a plan's pieces equal the whole model."""
    result = verify(plan, frame, tolerance=tolerance)
    (common.print_json if as_json else show_verification)(result)
    if not result.passed:
        raise SystemExit(1)
