"""Makes the data for loop.py in the working folder: prepare.py SCENE"""

import compileall
import os
import sys
from pathlib import Path

import numpy as np
from PIL import Image


def evict(path):
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


scene, chance = sys.argv[1], np.random.default_rng(1)
if scene == "loader-cpu":
    os.mkdir("photos")
    for index in range(32):
        pixels = chance.integers(256, size=(192, 256, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((1024, 768)).save(f"photos/{index}.jpg", quality=90)
elif scene in ("page-faults", "healthy-prefetch"):
    with open("rows", "wb") as rows:
        rows.write(chance.bytes(256 << 20))
        os.fsync(rows.fileno())
    if scene == "page-faults":
        evict("rows")
elif scene == "slow-imports":
    for package in range(10):
        folder = Path(f"far/plugin_{package}")
        folder.mkdir(parents=True)
        names = [f"part_{number}" for number in range(100)]
        for name in names:
            (folder / f"{name}.py").write_text(f"NAME = {name!r}\n")
        (folder / "__init__.py").write_text(f"from . import {', '.join(names)}\n")
    compileall.compile_dir("far", quiet=1)
