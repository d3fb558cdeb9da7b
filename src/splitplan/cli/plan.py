"""`splitplan plan`."""

import itertools
from pathlib import Path
from typing import Any

import click

from splitplan.cli import common
from splitplan.errors import NoFitError
from splitplan.files import PathLike, refuse_overwrite, write_file
from splitplan.hardware.catalog import FOLDER_NAME, model_files
from splitplan.planning.plan_file import files_of_model
from splitplan.report.junit import gated, junit_xml
from splitplan.report.page import html_page
from splitplan.report.trace import timeline_trace
from splitplan.search.api import STRATEGIES, GoalMissed, blueprint_of, plan


def _hardware_files(arguments: dict[str, Any]) -> list[PathLike | None]:
    """The cluster file, and the latency models that the user keeps."""
    folders = filter(None, [arguments["models"], FOLDER_NAME])
    by_name = [paths for folder in folders for paths in model_files(Path(folder)).values()]
    return [arguments["cluster"], *itertools.chain.from_iterable(by_name)]


@click.command("plan")
@click.argument("model")
@click.option("--devices", metavar="A,B", help="A latency model for each device; the first leads.")
@click.option(
    "--bandwidth", help="One value, or one for each device.  [default: 160, in 2^20 bit/s]"
)
@click.option("--link-latency", metavar="TIME", help="One way.  [default: 1ms]")
@click.option("--medium", metavar="switched|shared", help="Wi-Fi is shared.  [default: switched]")
@click.option("--memory", metavar="SIZE", help="One limit, or one for each device, as in 512MiB.")
@click.option("--cluster", metavar="FILE.toml", help="Take all of the above from a file.")
@click.option("--wire", default="exact", metavar="exact|fp16|int8", help="How floats travel.")
@common.input_shape_option
@click.option("--image", metavar="rgb|bgr|gray", help="Take 8-bit pictures, in the model's order.")
@click.option("--mean", metavar="M[,M,M]", help="The model sees (pixel / 255 - mean) / std.")
@click.option("--std", metavar="S[,S,S]", help="See --mean.  [defaults: 0 and 1]")
@click.option("--fit", metavar="stretch|crop|letterbox", help="For a picture of another size.")
@click.option(
    "--strategy", default="best", show_default=True, help=f"One of {', '.join(STRATEGIES)}."
)
@click.option("--effort", default=1.0, show_default=True, help="Scale the search's budget.")
@click.option("--what-if", is_flag=True, help="Also vary the number of devices and the bandwidth.")
@common.models_option
@click.option("--objective", default="latency", metavar="latency|throughput", help="What to seek.")
@common.max_latency_option
@click.option("--min-fps", type=float, help="Exit 1 if no plan reaches this rate.")
@click.option("--like", metavar="OLD.json", help="Keep that plan, for a model with new weights.")
@click.option("-o", "--output", metavar="plan.json", help="Save the plan.")
@common.picture_options
@common.junit_option
@common.json_option
def command(
    what_if: bool,
    max_latency_s: float | None,
    output: str | None,
    report: str | None,
    trace: str | None,
    junit: str | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Find the best split of a whole network."""
    outputs = [output, report, trace, junit]
    refuse_overwrite(outputs, [arguments["model"], *_hardware_files(arguments)])
    with common.progress_bar("Planning") as progress:
        try:
            result, missed = plan(**arguments, max_latency=max_latency_s, progress=progress), ""
        except GoalMissed as error:
            result, missed = error.nearest, str(error)
        except NoFitError as error:
            if junit:
                refuse_overwrite([junit], files_of_model(arguments["model"]))
                write_file(junit, junit_xml("plan", [gated(arguments["model"], [str(error)], "")]))
            raise
        options = result.what_if(effort=arguments["effort"], progress=progress) if what_if else None
    refuse_overwrite(outputs, blueprint_of(result).files)
    if output:
        result.save(output)
    timelines = {"Predicted": result.timeline}
    if report:
        write_file(report, html_page(result, timelines))
    if trace:
        write_file(trace, timeline_trace([device.name for device in result.devices], timelines))
    if junit:
        case = gated(arguments["model"], [missed] if missed else [], result.headline())
        write_file(junit, junit_xml("plan", [case]))
    if as_json:
        extra = {"what_if": options, "frontier": options.frontier} if options else {}
        common.print_json(result.to_dict() | extra)
    else:
        from splitplan.report.plan import show_plan, show_what_if

        show_plan(result)
        if options:
            show_what_if(options, len(result.devices))
    if missed:
        click.echo(missed, err=True)
        raise SystemExit(1)
