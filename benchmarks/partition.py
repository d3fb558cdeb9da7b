"""Whole-process time of `partition`, against the imports that it cannot avoid."""

import os
import shutil
import tempfile

from timing import medians, python, show_ratio, splitplan

with tempfile.TemporaryDirectory() as cache:
    os.environ["SPLITPLAN_CACHE"] = cache
    job = splitplan("partition --devices Pi3B+,Pi4B --fm 12x12")
    many = ",".join(["Pi3B+", "Pi4B", "Pi5", "PiZero2W"] * 16)
    times = medians(
        {
            "import numpy, click": python("import numpy, click"),
            "import torch": python("import torch"),
            "new block": job,
            "known block": job,
            "64 devices": splitplan(f"partition --devices {many} --fm 16384x64"),
        },
        rounds=7,
        before_round=lambda: shutil.rmtree(f"{cache}/blocks", ignore_errors=True),
    )
show_ratio(times, "known block", "import numpy, click", "[target 2.5x]")
show_ratio(times, "new block", "import torch", "[target 1.5x]")
show_ratio(times, "64 devices", "known block", "[target 2x]")
