"""Options and output that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click
import msgspec

from splitplan.units import format_duration, parse_duration_s

F = TypeVar("F", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
models_option = click.option("--models", metavar="DIR", help="Look here first for latency models.")
max_latency_option = click.option(
    "--max-latency",
    "max_latency_s",
    metavar="TIME",
    callback=lambda _c, _p, text: None if text is None else parse_duration_s(text, "--max-latency"),
    help="Exit 1 if the predicted latency is above this, as in 80ms.",
)


def block_options(command: F) -> F:
    channels = click.option(
        "--channels",
        default="256,512,512",
        show_default=True,
        help="Channels of the input, then of each layer.",
    )
    strides = click.option("--strides", help="One stride for each layer.  [default: all 1]")
    kernel = click.option("--kernel", default=3, show_default=True, help="Side of every kernel.")
    return channels(strides(kernel(command)))


def print_json(result: object) -> None:
    """Strict JSON: msgspec writes null for a value that is not finite."""
    click.echo(msgspec.json.encode(result))


def gate_latency(latency_s: float, max_latency_s: float | None) -> None:
    if max_latency_s is not None and latency_s > max_latency_s:
        click.echo(
            f"The predicted {format_duration(latency_s)} is above --max-latency "
            f"{format_duration(max_latency_s)}.",
            err=True,
        )
        raise SystemExit(1)
