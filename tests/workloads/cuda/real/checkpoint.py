"""checkpoint.py HOW COUNT BYTES: makes as many arrays on the device, and has JAX move each to
pinned host memory, or Orbax save them all.
"""

import sys
from pathlib import Path

import jax

how, count, size = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
arrays = [jax.numpy.full(size // 4, index, "int32") for index in range(count)]
if how == "orbax":
    import orbax.checkpoint

    with orbax.checkpoint.StandardCheckpointer() as saver:
        saver.save(Path("checkpoint").resolve(), {str(at): it for at, it in enumerate(arrays)})
else:
    pinned = jax.sharding.SingleDeviceSharding(jax.devices("gpu")[0], memory_kind="pinned_host")
    jax.block_until_ready(jax.device_put(arrays, pinned))
