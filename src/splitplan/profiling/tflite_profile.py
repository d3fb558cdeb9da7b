"""Records from TensorFlow Lite's `benchmark_model`, checked against the log's own totals."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from splitplan.errors import InputError
from splitplan.profiling.records import Record
from splitplan.profiling.tflite_log import Node, Section, read_sections

_WITHIN_DELEGATE = "DelegateOpInvoke"
_LAST_DIGIT = 0.001
_CSV_PRECISION = 1e-5
"""The CSV form has six significant digits."""


def _require_whole(section: Section, name: str) -> None:
    found = len(section.nodes)
    if section.stated_nodes is None:
        percent = sum(node.percent for node in section.nodes)
        if not percent < 100 - _LAST_DIGIT * (found + 1):
            return
        problem = f"its rows add up to {percent:.3f}% of a run"
    elif section.stated_nodes == found:
        return
    else:
        problem = f"it has {found:,} rows for {section.stated_nodes:,} nodes"
    raise InputError(
        f"{name}: the Run Order table is cut short or edited: {problem}. If logcat cut it, write "
        f"it with --profiling_output_csv_file."
    )


def _compare_with_summary(section: Section, name: str) -> None:
    by_type: defaultdict[str, list[Node]] = defaultdict(list)
    for node in section.nodes:
        by_type[node.type].append(node)
    for kind, stated_ms in section.stated_ms.items():
        if not (nodes := by_type[kind]):
            raise InputError(
                f"{name}: the summary has the type {kind!r}, but no row does. If a logger put "
                f"something before each line, remove that."
            )
        summed_ms = sum(node.call_ms * node.calls for node in nodes)
        rounding_ms = _LAST_DIGIT * sum(1 + node.calls / 2 for node in nodes)
        if abs(summed_ms - stated_ms) > rounding_ms + _CSV_PRECISION * stated_ms:
            warnings.warn(
                f"{name}: the rows of {kind} add up to {summed_ms:.3f} ms, but the summary says "
                f"{stated_ms:.3f} ms. A node may be called more often in some runs than in others.",
                stacklevel=1,
            )


def _warn_inside(title: str, name: str) -> None:
    warnings.warn(
        f"{name}: {title} was left out, since the node that calls it already counts its time.",
        stacklevel=1,
    )


def _outer_nodes(section: Section, name: str) -> list[Node]:
    """Older releases list a delegate's operators beside the node that holds them."""
    outer = [node for node in section.nodes if node.type != _WITHIN_DELEGATE]
    if 0 < len(outer) < len(section.nodes):
        _warn_inside(_WITHIN_DELEGATE, name)
    return outer or section.nodes


def read_nodes(file: IO[str], name: str) -> Iterator[Record]:
    """One average run."""
    if not (sections := read_sections(file, name)):
        raise InputError(
            f"{name} has no Run Order table of the regular benchmark runs. Run benchmark_model "
            f"with --enable_op_profiling=true, and save all of its output."
        )
    primary, *others = sections
    for section in others:
        if section.inside is None:
            raise InputError(f"{name} holds several benchmarks. Save each in a file of its own.")
        _warn_inside(section.inside, name)
    _require_whole(primary, name)
    _compare_with_summary(primary, name)
    for node in _outer_nodes(primary, name):
        yield Record(
            model=Path(name).stem,
            name=node.name,
            type=node.type,
            duration_s=node.call_ms * node.calls / 1e3,
            count=max(1, node.calls),
        )
