"""Planted faults that `compare --isolate` finds: culprits.py MODEL.onnx INPUT.npy [TRIALS]

Each trial plants one to three, and further trials plant none. The dumps are FP16, of the
convolutions and products, and of a random share of the other tensors.
"""

import os
import random
import sys
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import numpy as np
import onnx
from npu import dump, every_tensor, with_faults

import splitplan

path, frame, *count = sys.argv[1:]
model, trials = onnx.load(path), int(count[0]) if count else 100
layers = {node.output[0] for node in model.graph.node if node.op_type in ("Conv", "Gemm")}
exact, alarms, clean = 0, 0, trials // 5
for seed in range(trials + clean):
    rng = random.Random(seed)
    faulty, planted = with_faults(model, rng.randint(1, 3) if seed < trials else 0, rng)
    pixels = np.roll(np.load(frame), seed, axis=-1)
    tensors, share = every_tensor(faulty, {model.graph.input[0].name: pixels}), rng.random()
    kept = {name: v for name, v in tensors.items() if name in layers or rng.random() < share}
    with tempfile.TemporaryDirectory() as folder:
        found = splitplan.compare_dumps(
            dump(kept, folder), path, input=pixels, isolate=True
        ).culprits
    if set(found) != planted.keys():
        missed = {name: fault for name, fault in planted.items() if name not in found}
        print(
            f"seed {seed}: missed {missed}, blamed {sorted(set(found) - planted.keys())}",
            flush=True,
        )
    exact += bool(planted) and set(found) == planted.keys()
    alarms += bool(found) and not planted
print(
    f"{exact} of {trials} exact [target 95%]; {alarms} of {clean} clean trials alarmed [target 0]"
)
