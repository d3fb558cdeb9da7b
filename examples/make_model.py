"""Write a small CNN, a video, a picture, and PyTorch's output for that picture."""

import warnings

import av
import numpy as np
import torch
from PIL import Image
from torch import nn

MEAN, STD = 0.5, 0.25

torch.manual_seed(0)
layers = []
for before, after, stride in [(3, 32, 2), (32, 64, 2), (64, 64, 1), (64, 128, 2), (128, 128, 1)]:
    layers += [nn.Conv2d(before, after, 3, stride, padding=1, bias=False), nn.ReLU()]
head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10, bias=False)]
network = nn.Sequential(*layers, *head).eval()

rows, columns = np.indices((256, 256), np.uint8)
picture = np.dstack([rows, columns // 2, rows ^ columns])
frame = (torch.from_numpy(picture).permute(2, 0, 1)[None] / 255 - MEAN) / STD

warnings.simplefilter("ignore", DeprecationWarning)  # the newer exporter needs a further package
torch.onnx.export(network, (frame,), "net.onnx", input_names=["image"], dynamo=False)
Image.fromarray(picture).save("photo.png")
np.save("ref.npy", network(frame).detach().numpy())

with av.open("clip.mp4", "w") as video:
    stream = video.add_stream("mpeg4", rate=30, width=320, height=240)
    for shift in range(120):
        video.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(picture, shift, 1), "rgb24")))
    video.mux(stream.encode())
print("Wrote net.onnx, clip.mp4, photo.png and ref.npy.")
