"""What a script can rely on, one fact a line, as seen through the public API and the commands.

Run in a copy of the pinned folder, this prints that release's `surface.txt`.
"""

import inspect
import json
from pathlib import Path

import click
import numpy as np
from click.testing import CliRunner

import splitplan
from splitplan.cli.main import main

JSON_COMMANDS = {
    "partition": "partition --devices Pi3B+,Pi4B --fm 12x12",
    "flops --fm": "flops --fm 12x12",
    "flops": "flops models/residual.onnx",
    "devices": "devices",
    "compare": "compare actual/a.npy reference/a.npy --atol 0.1",
    "compare dumps": "compare actual reference",
    "plan": "plan models/barrier.onnx --devices slow,quick --link-latency 1us --effort 0.1 "
    "--what-if",
    "verify": "verify plans/even.json",
    "export": "export plans/even.json -o exported",
    "run": "run plans/best.json",
    "profile": "profile models/residual.onnx --runs 1",
    "calibrate": "calibrate --name fitted --from profile.csv --models fitted --force",
}


def write_tensors():
    """Two folders of dumps that differ, so that a verdict has all its parts."""
    reference = np.random.default_rng(0).standard_normal((1, 3, 8, 8), "f4")
    for folder, values in (("reference", reference), ("actual", reference[:, ::-1])):
        Path(folder).mkdir(exist_ok=True)
        np.save(f"{folder}/a.npy", values)
        np.save(f"{folder}/b.npy", reference)


def _arguments(label, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    yield f"argument {label} requires {[p.name for p in named if p.default is p.empty]}"
    for position, parameter in enumerate(named):
        subject = f"argument {label}({parameter.name})"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{subject} at position {position}"
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            yield f"{subject} by keyword"
        if parameter.default is not parameter.empty:
            yield f"{subject} defaults to {parameter.default!r}"


def _public(value):
    return [name for name in dir(value) if not name.startswith("_")]


def _methods(label, kind):
    for name in _public(kind):
        if inspect.isfunction(method := getattr(kind, name)):
            yield from _arguments(f"{label}.{name}", method)


def names():
    for name in splitplan.__all__:
        yield f"name {name}"
        value = getattr(splitplan, name)
        if inspect.isclass(value) and issubclass(value, Exception):
            bases = [base for base in value.__mro__ if not base.__name__.startswith("_")]
            yield from (f"name {name} is a {base.__name__}" for base in bases)


def arguments():
    for name in splitplan.__all__:
        if not inspect.isclass(value := getattr(splitplan, name)):
            yield from _arguments(name, value)
    yield from _arguments("Runner", splitplan.Runner)
    yield from _methods("Runner", splitplan.Runner)
    yield from _methods("Plan", splitplan.Plan)


def _attributes(path, value):
    if isinstance(value, list | tuple):
        for item in value:
            yield from _attributes(f"{path}[]", item)
    elif type(value).__module__.startswith("splitplan."):
        for name in _public(value):
            if not callable(member := getattr(value, name)):
                yield f"attribute {path}.{name}"
                yield from _attributes(f"{path}.{name}", member)


def _subscribed_records():
    from manifest_reader import open_session

    session = open_session("models/residual.onnx")
    with splitplan.subscribe(session) as subscription:
        session.run(None, {"x": np.zeros(session.get_inputs()[0].shape, "f4")})
    return [*subscription.read(), *subscription]


def attributes():
    write_tensors()
    plan = splitplan.plan("models/barrier.onnx", "slow,quick", link_latency="1us", effort=0.1)
    results = {
        "partition": splitplan.partition("Pi3B+,Pi4B", "12x12"),
        "count_block": splitplan.count_block("12x12"),
        "count_model": splitplan.count_model("models/residual.onnx"),
        "latency_models": splitplan.latency_models(),
        "compare_arrays": splitplan.compare_arrays([1.0, 2.0], [1.0, 3.0]),
        "compare_files": splitplan.compare_files("actual/a.npy", "reference/a.npy", atol=0.1),
        "compare_dumps": splitplan.compare_dumps("actual", "reference"),
        "plan": plan,
        "load_plan": splitplan.load_plan("plans/even.json"),
        "what_if": plan.what_if(effort=0.1),
        "verify": splitplan.verify("plans/even.json"),
        "run": splitplan.run("plans/best.json"),
        "profile": splitplan.profile("profile.jsonl"),
        "subscribe": _subscribed_records(),
        "calibrate": splitplan.calibrate("fitted", source="profile.csv", force=True),
    }
    for name, result in results.items():
        yield from _attributes(f"{name}()", result)


def _flags(label, command):
    positional = [p for p in command.params if isinstance(p, click.Argument)]
    for position, _ in enumerate(positional):
        yield f"flag {label} takes an argument at position {position}"
    yield f"flag {label} requires {sum(p.required for p in command.params)} values"
    for option in command.params:
        if option in positional:
            continue
        default = option.to_info_dict()["default"]
        for flag in option.opts:
            yield f"flag {label} {flag} {'stands alone' if option.is_flag else 'takes a value'}"
            if option.multiple:
                yield f"flag {label} {flag} repeats"
            if default is not None and not option.is_flag:
                yield f"flag {label} {flag} defaults to {default!r}"


def flags():
    yield from _flags("splitplan", main)
    context = click.Context(main)
    for name in main.list_commands(context):
        yield from _flags(name, main.get_command(context, name))


def _keys(path, value):
    if isinstance(value, list):
        for item in value:
            yield from _keys(f"{path}[]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"key {path}.{key}"
            yield from _keys(f"{path}.{key}", item)


def _printed(line):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == (1 if line.startswith("compare") else 0), result.output
    return result.stdout


def keys():
    write_tensors()
    for label, line in JSON_COMMANDS.items():
        yield from _keys(f"{label}: ", json.loads(_printed(f"{line} --json")))
    for line in _printed("profile profile.jsonl --follow --csv again.csv").splitlines():
        yield from _keys("profile --follow: ", json.loads(line))
    header = Path("again.csv").read_text().splitlines()[0]
    yield from (f"key profile --csv: {column}" for column in header.split(","))


KINDS = {"name": names, "argument": arguments, "attribute": attributes, "flag": flags, "key": keys}

if __name__ == "__main__":
    for observe in KINDS.values():
        print(*sorted(set(observe())), sep="\n")
