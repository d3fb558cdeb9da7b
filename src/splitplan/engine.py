"""The one place that imports ONNX Runtime."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from splitplan.errors import InputError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, at import

import onnxruntime

Feeds = dict[str, NDArray[Any]]
VERSION: str = onnxruntime.__version__


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its error types share no base of their own
        cause = re.sub(r"\[ONNXRuntimeError\] : \d+ : ", "", " ".join(str(error).split()))
        raise InputError(f"ONNX Runtime refused the model: {cause[:400]}") from None


class Session:
    def __init__(self, model: bytes | str, *, threads: int = 0, optimise: bool = True) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = threads
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        with _explained():
            self._session = onnxruntime.InferenceSession(
                model,
                options,
                providers=["CPUExecutionProvider"],
                # That pass moves zero padding into a MaxPool, which is wrong below zero.
                disabled_optimizers=["Pad_Fusion"],
            )
        self.outputs: list[str] = [output.name for output in self._session.get_outputs()]

    def run(self, feeds: Feeds) -> list[NDArray[Any]]:
        with _explained():
            results: list[NDArray[Any]] = self._session.run(self.outputs, feeds)
        return results
