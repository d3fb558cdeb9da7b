"""`splitplan flops`."""

import click

from splitplan.block.profile import count_block
from splitplan.cli import common
from splitplan.report.block import show_counts


@click.command("flops")
@click.option("--fm", required=True, metavar="HxW", help="Count the block on this unpadded input.")
@common.block_options
@common.json_option
def command(fm: str, channels: str, strides: str | None, kernel: int, as_json: bool) -> None:
    """Count FLOPs, MACs and parameters, layer by layer."""
    counts = count_block(fm, channels=channels, strides=strides, kernel=kernel)
    (common.print_json if as_json else show_counts)(counts)
