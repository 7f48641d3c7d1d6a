"""Copies through NVIDIA's cuda-bindings, which finds the driver as CuPy and JAX do."""

from cuda.bindings import driver


def ok(returned):
    error, *values = returned
    assert error == driver.CUresult.CUDA_SUCCESS, error
    return values[0] if values else None


ok(driver.cuInit(0))
ok(driver.cuCtxSetCurrent(ok(driver.cuDevicePrimaryCtxRetain(ok(driver.cuDeviceGetCount()) - 1))))
memory, pinned = ok(driver.cuMemAlloc(4096)), ok(driver.cuMemAllocHost(4096))
stream, back = ok(driver.cuStreamCreate(0)), bytearray(1000)
ok(driver.cuMemcpyHtoD(memory, b"x" * 1000, 1000))
ok(driver.cuMemcpyDtoH(back, memory, 1000))
ok(driver.cuMemcpyHtoDAsync(memory, pinned, 4096, stream))
ok(driver.cuStreamSynchronize(stream))
assert back == b"x" * 1000
