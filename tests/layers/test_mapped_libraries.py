"""Real libraries that map their files, cold and warm, against the kernel's count of faults."""

import json
import sys

import pytest

from support import frameworks, tools
from support.mapped import drop, need_major_faults, spool_in_memory

MIB = 1 << 20
# For each: what writes the files in `set`, what is imported, and what reads all their pages.
LIBRARIES = {
    "numpy": (
        "np.arange(4 << 20, dtype='f8').tofile('set/a.bin')",
        "import numpy as np",
        "np.memmap('set/a.bin', dtype='f8', mode='r').sum()",
    ),
    "safetensors": (
        "save_file({f'w{n}': np.ones(1 << 20) for n in range(4)}, 'set/a.safetensors')",
        "import numpy as np; from safetensors import safe_open\n"
        "from safetensors.numpy import save_file",
        "f = safe_open('set/a.safetensors', 'np'); [f.get_tensor(k).sum() for k in f.keys()]",
    ),
    "lmdb": (
        "with lmdb.open('set', map_size=1 << 36).begin(write=True) as t:\n"
        "  [t.put(b'%04d' % n, bytes(16000)) for n in range(2048)]",
        "import lmdb",
        "env = lmdb.open('set', readonly=True, lock=False, readahead=False, map_size=1 << 36)\n"
        "t = env.begin(); [t.get(b'%04d' % (n * 1009 % 2048)) for n in range(2048)]",
    ),
    "datasets": (
        "datasets.Dataset.from_dict({'x': [bytes(16384)] * 2048}).save_to_disk('set')",
        "import datasets",
        "[len(row['x']) for row in datasets.load_from_disk('set').shuffle(1, keep_in_memory=True)]",
    ),
}
MEASURED = """
{imports}
import json, resource
before = resource.getrusage(resource.RUSAGE_SELF)
{read}
after = resource.getrusage(resource.RUSAGE_SELF)
print(json.dumps(after.ru_majflt - before.ru_majflt))
"""
HEAVY = [pytest.param(name, marks=pytest.mark.frameworks) for name in list(LIBRARIES)[1:]]


@pytest.mark.parametrize("library", ["numpy", *HEAVY])
def test_a_cold_file_is_fetched_once_and_a_warm_one_not_at_all(job, library):
    need_major_faults(job.data)
    python = sys.executable if library == "numpy" else frameworks.python()
    write, imports, read = LIBRARIES[library]
    job.env |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    (job.data / "set").mkdir()
    # Reading once brings the library's own code into the cache.
    for code in (write, read):
        job.run([python, "-c", f"{imports}\n{code}"], preload=False, timeout=300)
    file = max((job.data / "set").iterdir(), key=lambda path: path.stat().st_size)
    size, program = file.stat().st_size, MEASURED.format(imports=imports, read=read)
    assert 32 * MIB <= size < 40 * MIB

    def profile(*launcher):
        with spool_in_memory(job):
            argv = [*launcher, python, "-c", program]
            result = job.run(argv, preload=not launcher, may_warn=True, timeout=300)
        counters = job.files("mmap")[f"set/{file.name}"]
        assert counters["mapped_extent"] == size
        job.log().unlink()
        return counters, json.loads(result.stdout)

    for launcher in ([], [tools.command(), "run", "--"]):
        drop(file)
        cold, faults = profile(*launcher)
        assert cold["reads"] == pytest.approx(faults, rel=0.1, abs=3)
        assert cold["bytes_read"] == pytest.approx(size, rel=0.15)
    warm, _ = profile()
    assert (warm["reads"], warm["bytes_read"]) == (0, 0)
