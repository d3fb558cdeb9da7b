"""Layers that slide a window or resample, with every attribute at random."""

import numpy as np


def _geometry(rng, sides, *, dilates):
    kernel = [rng.choice([1, 2, 3, 3, 4, 5, side]) for side in sides]
    settings = {"kernel_shape": kernel}
    if rng.random() < 0.6:
        settings["strides"] = [rng.randint(1, 4) for _ in sides]
    if dilates and rng.random() < 0.35:
        settings["dilations"] = [rng.randint(1, 3) for _ in sides]
    if rng.random() < 0.3:
        settings["auto_pad"] = rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    elif rng.random() < 0.8:
        settings["pads"] = [rng.randrange(size + (rng.random() < 0.1)) for size in kernel * 2]
    return settings


def convolution(net, rng, shape):
    settings = _geometry(rng, shape[2:], dilates=True)
    groups = rng.choice([g for g in (1, 1, 2, shape[1]) if shape[1] % g == 0])
    width = groups * rng.randint(1, 4)
    weights = [net.weight(width, shape[1] // groups, *settings["kernel_shape"])]
    if rng.random() < 0.7:
        weights.append(net.weight(width))
    if rng.random() < 0.5:
        del settings["kernel_shape"]
    if rng.random() < 0.1:
        settings |= {"domain": "com.microsoft", "activation": "Relu"}
    net.add("FusedConv" if "domain" in settings else "Conv", *weights, group=groups, **settings)


def transposed(net, rng, shape):
    settings = _geometry(rng, shape[2:], dilates=True)
    strides = settings.get("strides", [1] * len(shape[2:]))
    if rng.random() < 0.4:
        settings["output_padding"] = [rng.randrange(stride) for stride in strides]
    if rng.random() < 0.2:
        sides = zip(shape[2:], strides, strict=True)
        settings["output_shape"] = [max(1, n * s + rng.randint(-2, 2)) for n, s in sides]
    groups = rng.choice([1, shape[1]])
    width = rng.randint(1, 3)
    weight = net.weight(shape[1], width, *settings["kernel_shape"])
    net.add("ConvTranspose", weight, net.weight(width * groups), group=groups, **settings)


def pool(net, rng, shape):
    op = rng.choice(["MaxPool", "AveragePool", "LpPool"])
    dilates_from = {"MaxPool": 10, "AveragePool": 19, "LpPool": 18}[op]
    settings = _geometry(rng, shape[2:], dilates=net.opset >= dilates_from)
    if rng.random() < 0.4:
        settings["ceil_mode"] = 1
    if op == "AveragePool":
        settings["count_include_pad"] = rng.randint(0, 1)
    if op == "LpPool":
        settings["p"] = rng.randint(1, 3)
    if op == "MaxPool" and rng.random() < 0.15:
        pooled = net.add(op, outputs=2, **settings)
        net.add("Cast", first=pooled + "_", to=1)
        net.add("Add", pooled)
    else:
        net.add(op, **settings)


def pad(net, rng, shape):
    mode = rng.choice(["constant", "constant", "reflect", "edge", "wrap"])
    axes = list(range(len(shape)))
    pads = [rng.choice([0, 1, 2, 3, -1, -2]) if axis > 1 else 0 for axis in axes * 2]
    if mode == "constant" and rng.random() < 0.2:
        pads[1] = 2
    if net.opset < 11:
        net.add("Pad", pads=pads, mode=mode, value=0.5)
    elif net.opset >= 18 and rng.random() < 0.4:
        net.add("Pad", pads[2 :: len(axes)], "", [2 - len(axes)], mode=mode)
    else:
        net.add("Pad", pads, np.float32(-1.5), mode=mode)


def resize(net, rng, shape):
    factors = [0.3, 0.5, 0.7, 1, 1, 1.05, 1.1, 4 / 3, 1.5, 2, 2, 2, 2.3, 3]
    scales = np.float32([1, 1, *(rng.choice(factors) for _ in shape[2:])])
    settings = {"mode": rng.choice(["nearest", "nearest", "linear", "linear", "cubic"])}
    if net.opset < 9:
        net.add("Upsample", scales=scales.tolist(), **settings)
        return
    if net.opset < 11:
        net.add("Upsample" if net.opset == 9 else "Resize", scales, **settings)
        return
    coordinates = """half_pixel asymmetric align_corners pytorch_half_pixel half_pixel_symmetric
        tf_half_pixel_for_nn tf_crop_and_resize"""
    settings["coordinate_transformation_mode"] = rng.choice(coordinates.split())
    settings["nearest_mode"] = rng.choice(
        ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
    )
    roi = empty = np.float32([])
    if settings["coordinate_transformation_mode"] == "tf_crop_and_resize":
        roi = np.float32([0, 0, *[0.2] * len(shape[2:]), 1, 1, *[0.9] * len(shape[2:])])
    sizes = [*shape[:2], *(rng.choice([1, 2 * n, rng.randint(1, 30)]) for n in shape[2:])]
    if net.opset >= 18 and rng.random() < 0.4 and not roi.size:
        axes = rng.sample(range(2, len(shape)), len(shape) - 2)
        scales, sizes, settings["axes"] = scales[axes], [sizes[axis] for axis in axes], axes
        if rng.random() < 0.3:
            settings["keep_aspect_ratio_policy"] = rng.choice(["not_larger", "not_smaller"])
        if rng.random() < 0.2:
            settings["antialias"] = 1
    net.add("Resize", roi, *rng.choice([[scales], [empty, sizes]]), **settings)


LAYERS = [convolution] * 4 + [transposed, pool, pad, resize] * 3
