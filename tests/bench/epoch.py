"""epoch.py FOLDER read|decode|images: one shuffled epoch over the files that FOLDER/list names,
or with `images` over the JPEGs of FOLDER/photos, which Pillow decodes and resizes.

epoch.py --photo prints such a JPEG, of the usual size in ImageNet.
"""

import importlib
import random
import sys
import zlib
from pathlib import Path

if sys.argv[-1] in ("images", "--photo"):
    Image = importlib.import_module("PIL.Image")
if sys.argv[1] == "--photo":
    coarse = Image.frombytes("RGB", (250, 188), random.Random(0).randbytes(3 * 250 * 188))
    coarse.resize((500, 375)).save(sys.stdout.buffer, "JPEG")
    sys.exit()

folder, work = Path(sys.argv[1]), sys.argv[2]
names = (folder / ("photos" if work == "images" else "list")).read_text().split()
random.Random(0).shuffle(names)
checksum = 0
for name in names:
    with open(f"{folder}/{name}", "rb") as file:
        if work == "images":
            sample = Image.open(file).convert("RGB").resize((224, 224), Image.BILINEAR).tobytes()
        else:
            sample = file.read()
    checksum = zlib.crc32(zlib.decompress(sample) if work == "decode" else sample, checksum)
