"""arrays.py LIBRARY COUNT BYTES: sends as many arrays to the device, and fetches each again."""

import sys

import numpy as np


def by_cupy(host):
    import cupy

    return (cupy.asarray(host) * 2).get()


def by_jax(host):
    import jax

    on_device = jax.device_put(host, jax.devices("gpu")[0])
    return np.asarray(on_device + on_device)


def by_numba(host):
    from numba import cuda

    return cuda.to_device(host).copy_to_host() * 2


library, count, size = sys.argv[1:]
for index in range(int(count)):
    host = np.arange(int(size) // 4, dtype=np.int32) + index
    assert (globals()[f"by_{library}"](host) == host * 2).all()
