"""Run one CNN in FP16 and in FP32, write both outputs raw to this folder, and compare them."""

import subprocess
import sys

import torch
from torch import nn

import splitplan

torch.manual_seed(0)
network = nn.Sequential(
    nn.Conv2d(3, 16, 3, padding=1),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Conv2d(16, 32, 3, padding=1),
    nn.ReLU(),
    nn.Conv2d(32, 8, 1),
).eval()
image = torch.randn(1, 3, 64, 64)
with torch.no_grad():
    splitplan.save_bin("ref.bin", network(image).numpy())
    splitplan.save_bin("npu.bin", network.half()(image.half()).numpy())

command = ["compare", "npu.bin", "ref.bin", "--shape", "1x8x32x32"]
sys.exit(subprocess.run([sys.executable, "-m", "splitplan", *command]).returncode)
