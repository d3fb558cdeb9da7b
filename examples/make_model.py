"""Write a small CNN as net.onnx, a frame as x.npy, and PyTorch's output for it as ref.npy."""

import warnings

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
layers = []
for before, after, stride in [(3, 32, 2), (32, 64, 2), (64, 64, 1), (64, 128, 2), (128, 128, 1)]:
    layers += [nn.Conv2d(before, after, 3, stride, padding=1), nn.ReLU()]
network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)).eval()
frame = torch.randn(1, 3, 256, 256)

warnings.simplefilter("ignore", DeprecationWarning)  # the newer exporter needs a further package
torch.onnx.export(network, (frame,), "net.onnx", input_names=["image"], dynamo=False)
np.save("x.npy", frame.numpy())
np.save("ref.npy", network(frame).detach().numpy())
print("Wrote net.onnx, x.npy and ref.npy.")
