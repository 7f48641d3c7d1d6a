/* The least that stands for libcuda.so.1 in the benchmark. It copies nothing, and answers the
 * queries that iolens makes of a driver. The first page of addresses is the device's memory. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { MEMORY_TYPE = 2, DEVICE_MEMORY = 2 };

int cuMemcpyHtoD_v2(uintptr_t to, const void *from, size_t size) { return 0; }

int cuMemcpyHtoDAsync_v2(uintptr_t to, const void *from, size_t size, void *stream) { return 0; }

int cuPointerGetAttributes(unsigned count, const int *attributes, void **answers, uintptr_t at) {
    for (unsigned i = 0; i < count; i++)
        *(int *)answers[i] = attributes[i] == MEMORY_TYPE && at < 4096 ? DEVICE_MEMORY : 0;
    return 0;
}

int cuStreamIsCapturing(void *stream, int *status) { return *status = 0; }

int cuDeviceGetUuid(void *uuid, int device) {
    memset(uuid, 1, 16);
    return 0;
}
