"""A stand-in for an NPU: ONNX Runtime on a model with planted faults, and its dumps."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

FAULTS = ("flipped kernel", "wrong scale", "dropped bias")


def every_tensor(model, feeds):
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    names = [
        name for node in model.graph.node if node.op_type != "Constant" for name in node.output
    ]
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(exposed.SerializeToString(), options)
    outputs = [output.name for output in session.get_outputs()]
    return dict(zip(outputs, session.run(outputs, feeds), strict=True))


def _spoilt(node, fault, weights, rng):
    """The position and the new values of an operand, or None where the fault cannot show."""
    kernel = weights[node.input[1]]
    if fault == "wrong scale":
        return 1, kernel * np.float32(rng.choice([0.5, 0.9, 1.1, 2]))
    if fault == "flipped kernel":
        return (1, kernel[..., ::-1, ::-1]) if kernel.shape[2:] not in ((), (1, 1)) else None
    bias = weights.get(node.input[2]) if node.input[2:] else None
    return (2, bias * 0) if bias is not None and bias.any() else None


def with_faults(model, count, rng):
    """A copy in which so many layers are wrong, and the fault of each one's output."""
    faulty, planted = onnx.ModelProto(), {}
    faulty.CopyFrom(model)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in faulty.graph.initializer}
    layers = [
        n for n in faulty.graph.node if n.op_type in ("Conv", "Gemm") and n.input[1] in weights
    ]
    while len(planted) < count:
        node, fault = rng.choice(layers), rng.choice(FAULTS)
        if node.output[0] not in planted and (change := _spoilt(node, fault, weights, rng)):
            node.input[change[0]] = name = f"spoilt{len(planted)}"
            faulty.graph.initializer.append(numpy_helper.from_array(change[1].copy(), name))
            planted[node.output[0]] = fault
    return faulty, planted


def dump(tensors, folder, dtype=np.float16, suffix=".raw"):
    """Under names as QNN mangles them."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, values in tensors.items():
        with np.errstate(over="ignore"):
            stored = values.astype(dtype) if values.dtype.kind == "f" else values
        path = Path(folder, re.sub(r"\W", "_", name) + suffix)
        np.save(path, stored) if suffix == ".npy" else stored.tofile(path)
    return folder
