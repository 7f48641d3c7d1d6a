"""epoch.py FOLDER read|decode: one shuffled epoch over the files that FOLDER/list names."""

import random
import sys
import zlib
from pathlib import Path

folder, work = Path(sys.argv[1]), sys.argv[2]
names = (folder / "list").read_text().split()
random.Random(0).shuffle(names)
checksum = 0
for name in names:
    with open(f"{folder}/{name}", "rb") as file:
        sample = file.read()
    checksum = zlib.crc32(zlib.decompress(sample) if work == "decode" else sample, checksum)
