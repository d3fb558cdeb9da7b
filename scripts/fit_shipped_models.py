"""Fit liner_model/*.txt: python scripts/fit_shipped_models.py [FOLDER]

ncnn_timings.csv holds whole-network float timings on four threads, from benchmark/README.md of
Tencent/ncnn at commit a4d2ea1d (BSD-3-Clause), contributed by that project's users. The counts
beside them were computed from its .param files. VGG16 is left out, because ncnn runs it with
Winograd convolutions and so does far fewer operations than are counted.
"""

import csv
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

from splitplan.files import write_file
from splitplan.hardware.latency import SLOPE_UNIT_S, LatencyModel
from splitplan.hardware.latency_file import format_latency_model

HERE = Path(__file__).parent
NAMES = {
    "pi3b+": "Pi3B+",
    "pi4b": "Pi4B",
    "pi5": "Pi5",
    "pizero2w": "PiZero2W",
    "jetson-nano": "JetsonNano",
}
ASSUMED_CALL_S = 0.0003


def fit(name: str, rows: list[dict[str, str]]) -> LatencyModel:
    """Least squares on the relative error, with no intercept: it would be a whole network's."""
    seconds = np.array([float(row["min_ms"]) / 1e3 for row in rows])
    work = np.array([[2 * int(row["macs"]), int(row["conv_io_elems"])] for row in rows])
    relative = work / seconds[:, None]

    def solve(samples: np.ndarray) -> np.ndarray:
        return nnls(samples, np.ones(len(samples)))[0]

    flop_s, element_s = solve(relative)
    errors = [abs(row @ solve(np.delete(relative, i, 0)) - 1) for i, row in enumerate(relative)]
    return LatencyModel(
        name,
        float(f"{flop_s / SLOPE_UNIT_S:.3g}"),
        ASSUMED_CALL_S,
        {"conv_io_elements": float(f"{element_s:.3g}")},
        {
            "basis": "published",
            "source": "Tencent/ncnn benchmark/README.md at a4d2ea1d (BSD-3-Clause)",
            "engine": "ncnn, CPU",
            "threads": "4",
            "error": f"{np.mean(errors):.0%} mean, leave-one-out on {len(rows)} networks",
            "note": "b is an assumption: whole-network timings cannot show the cost of one call",
        },
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else HERE.parent / "liner_model"
    timings = list(csv.DictReader((HERE / "ncnn_timings.csv").read_text().splitlines()))
    for device, name in NAMES.items():
        model = fit(name, [row for row in timings if row["device"] == device])
        write_file(folder / f"{name}.txt", format_latency_model(model))
