"""A video to boxes, on two ranks: detect_video.py DETR.onnx VIDEO"""

import itertools
import sys

import av
import numpy as np

import splitplan

model, video = sys.argv[1:]
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
plan = splitplan.plan(
    model, "Pi5,Pi5", objective="throughput", image="rgb", fit="letterbox", **IMAGENET
)
*_, height, width = next(iter(plan.input_shapes.values()))

with av.open(video) as container, splitplan.Runner(plan) as runner:
    decoded = container.decode(video=0)
    frames = (np.rot90(frame.to_ndarray(format="rgb24"), frame.rotation // 90) for frame in decoded)
    first = next(frames)
    fitting = runner.fitting(first.shape[1], first.shape[0])
    for number, outputs in enumerate(runner.stream(itertools.chain([first], frames))):
        logits, boxes = (values[0] for values in outputs.values())
        scores = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
        scores = scores[:, :-1]  # the last class is "nothing"
        centres, sizes = boxes[:, :2], boxes[:, 2:]
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2]) * ((width, height) * 2)
        for score, box in zip(scores, fitting.to_picture(corners), strict=True):
            if score.max() > 0.9:
                print(f"frame {number}: class {score.argmax()} at {box.round().tolist()}")
