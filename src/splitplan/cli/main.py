"""The `splitplan` command. A subcommand's module is imported only when it is named."""

import importlib
import io
import sys
import warnings
from typing import Any

import click

from splitplan.errors import SplitplanError
from splitplan.version import __version__

_COMMANDS = (
    "partition",
    "flops",
    "devices",
    "compare",
    "plan",
    "verify",
    "export",
    "run",
    "profile",
    "calibrate",
)


def _tell(kind: str, message: object) -> None:
    from splitplan.report.terminal import printable

    click.echo(f"{kind}: {printable(str(message))}", err=True)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"splitplan.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="replace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: _tell("Warning", message)
                return super().invoke(ctx)
        except SplitplanError as error:
            _tell("Error", error)
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            ctx.exit(130)  # click's own 1 would read as a failed gate


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="splitplan")
def main() -> None:
    """Split a CNN by rows across unequal boards."""
