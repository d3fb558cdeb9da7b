"""`splitplan verify`."""

from typing import Any

import click

from splitplan.cli import common
from splitplan.compare.verdict import MAX_RELATIVE_L2, MIN_COSINE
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
@click.option(
    "--min-cosine", default=MIN_COSINE, show_default=True, help="For outputs over a lossy wire."
)
@click.option(
    "--max-error", default=MAX_RELATIVE_L2, show_default=True, help="Their largest relative L2."
)
@common.json_option
def command(plan: str, frame: str | None, as_json: bool, **gates: Any) -> None:
    """Prove that a plan's pieces equal the whole model."""
    result = verify(plan, frame, **gates)
    (common.print_json if as_json else show_verification)(result)
    if not result.passed:
        raise SystemExit(1)
