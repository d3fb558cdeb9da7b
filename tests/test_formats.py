from pathlib import Path

import numpy as np
import pytest
from graphs import small_cnn
from known_files import JPEG, KNOWN, VALUES

import splitplan

EVEN = "--devices Pi4B,Pi4B --strategy even"


@pytest.mark.parametrize("kind", KNOWN)
def test_no_known_format_is_read_as_a_raw_tensor(cli, kind):
    make, word = KNOWN[kind]
    Path("x.bin").write_bytes(make())
    assert word in cli.error("compare x.bin x.bin")
    assert word in cli.error("compare x.bin x.bin --dtype uint8 --ref-dtype uint8")


@pytest.mark.parametrize(
    "start",
    [
        b"\xff\xd8\xff\xe0",
        b"\x1f\x8b\x08\x00",
        b"BM",
        b"\x80\x02",
        b"\x80\x04\x95",
        b"PK\x03\x04",
        b"\x08\x01\x10\x01\x4a",
        b"\x08\x07\x3a",
        b"\x10\0\0\0\0\0\0\0{",
        b"\xff\xfe",
        b"P6\n",
        b"RIFF",
        b'{"',
    ],
)
@pytest.mark.parametrize("rest", [VALUES, 0 * VALUES], ids=["values", "zeros"])
def test_a_raw_tensor_may_start_like_another_format(start, rest):
    content = start + rest.tobytes()[len(start) :]
    Path("x.bin").write_bytes(content)
    assert splitplan.load_bin("x.bin").tobytes() == content


@pytest.mark.parametrize(
    "values",
    [
        np.full(100, 12.078431, "f4"),  # AAAA
        np.frombuffer(b"x\nF?" * 100, "f4"),
        np.full(100, 8, "u1"),
        np.full(100, 16, "u1"),
        np.arange(40, 120, dtype="u1"),
        np.array([10, 100] * 50, "u1"),
        np.array([9, 10, 13] * 50, "u1"),
    ],
)
def test_raw_values_may_be_printable(values):
    values.tofile("x.bin")
    dtype = None if values.dtype == "f4" else values.dtype
    assert np.array_equal(splitplan.load_bin("x.bin", dtype), values)


@pytest.mark.parametrize("kind", ["lfs", "html", "jpeg", "gzip", "safetensors", "pickle4", "utf16"])
@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("m.onnx", f"plan m.onnx {EVEN}"),
        ("p.json", "verify p.json"),
        ("c.toml", "plan resnet18 --cluster c.toml"),
        ("Mine.txt", "partition --devices Mine --fm 8x8 --models ."),
        ("p.csv", "profile p.csv"),
        ("p.csv", "calibrate --name x --from p.csv"),
    ],
)
def test_a_wrong_file_is_named(cli, name, line, kind):
    make, word = KNOWN[kind]
    Path(name).write_bytes(make())
    assert word in cli.error(line)


def test_our_own_files_in_each_others_place(cli):
    cli(f"plan {small_cnn().save()} {EVEN} -o plan.json --trace trace.json")
    cli("export plan.json -o out")
    Path("c.toml").write_text('[[devices]]\nmodel = "Pi4B"\n')
    VALUES.tofile("x.bin")
    for line, cause in {
        "verify net.onnx": "is an ONNX model, not a plan",
        "verify x.bin": "is a binary file, not a plan",
        "verify c.toml": "is a cluster file",
        "verify trace.json": "is a trace",
        "verify out/manifest.json": "manifest of an export",
        "flops plan.json": "is a plan, not an ONNX model",
        "profile plan.json": "is a plan, not a profile",
        "plan net.onnx --cluster plan.json": "is a plan",
    }.items():
        assert cause in cli.error(line)


def test_a_picture_is_no_frame_even_of_the_right_size(cli):
    cli(f"plan {small_cnn().save()} {EVEN} -o plan.json")
    for size in (len(JPEG), 3 * 32 * 32 * 4):
        Path("cat.jpg").write_bytes(JPEG.ljust(size, b"\0"))
        assert "JPEG" in cli.error("verify plan.json --input cat.jpg")
