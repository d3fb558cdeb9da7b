"""What subscribing costs ResNet-18, in PyTorch and in ONNX Runtime, on one thread."""

import statistics
import time

import torch
from lab import Whole
from torch import nn

import splitplan

ROUNDS, RUNS = 150, 2


def unit(before, after, size, stride):
    return [nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after)]


class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        stride = after // before
        self.body = nn.Sequential(
            *unit(before, after, 3, stride), nn.ReLU(), *unit(after, after, 3, 1)
        )
        self.skip = nn.Sequential(*unit(before, after, 1, stride)) if stride > 1 else nn.Identity()
        self.relu = nn.ReLU()

    def forward(self, x):
        return self.relu(self.body(x) + self.skip(x))


def resnet18():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [*unit(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    return nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head).eval()


def seconds(run):
    start = time.perf_counter()
    for _ in range(RUNS):
        run()
    return time.perf_counter() - start


def overhead(name, subscribed, run_subscribed, run_plain):
    with splitplan.subscribe(subscribed, lambda record: None):
        pairs = [(seconds(run_subscribed), seconds(run_plain)) for _ in range(ROUNDS)]
    typical = statistics.median(a / b for a, b in pairs) - 1
    total = sum(a for a, _ in pairs) / sum(b for _, b in pairs) - 1
    print(f"{name}: {typical:+.1%} median, {total:+.1%} in total [target 5%]")


torch.set_num_threads(1)
first, second, image = resnet18(), resnet18(), torch.randn(1, 3, 224, 224)
with torch.inference_mode():
    overhead("PyTorch", first, lambda: first(image), lambda: second(image))
one, other = Whole("resnet18", 1), Whole("resnet18", 1)
overhead(
    "ONNX Runtime",
    one.session.native,
    lambda: one.session.run(one.frame),
    lambda: other.session.run(one.frame),
)
