/* Times small copies on a real GPU, each batch beside one that goes straight to the driver.
 *
 * A line is a title, the nanoseconds of a call, and how many more those are than the straight
 * call's. The last line is the number of copies that a preload must have counted. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdbool.h>

#include "../workloads/unhooked.h"
#include "timing.h"

enum { SIZE = 4096, BATCH = 20, ROUNDS = 501 };

typedef int copy(CUdeviceptr, const void *, size_t, CUstream);

static CUdeviceptr device;
static CUstream stream;
static long counted;

static int by_runtime(CUdeviceptr to, const void *from, size_t size, CUstream on) {
    return on ? cudaMemcpyAsync((void *)to, from, size, cudaMemcpyHostToDevice, on)
              : cudaMemcpy((void *)to, from, size, cudaMemcpyHostToDevice);
}

/* What iolens asks besides, where a process has several devices. */
static int query(CUdeviceptr to, const void *from, size_t size, CUstream on) {
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    int type, ordinal;
    void *answers[] = {&type, &ordinal};
    return cuPointerGetAttributes(2, asked, answers, to);
}

static double nanoseconds_per_call(copy *function, const void *host, CUstream on) {
    CHECK(cuCtxSynchronize() == 0);
    long start = now();
    for (int i = 0; i < BATCH; i++) CHECK(function(device, host, SIZE, on) == 0);
    return (double)(now() - start) / BATCH;
}

static void measure(const char *title, const void *host, CUstream on) {
    /* libc's own dlsym, which hands out no hook. */
    __typeof__(dlsym) *bare_dlsym = unhooked("libdl.so.2", "dlsym");
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    const char *name = on ? "cuMemcpyHtoDAsync_v2" : "cuMemcpyHtoD_v2";
    copy *straight = bare_dlsym(driver, name);
    copy *ways[] = {dlsym(driver, name), by_runtime, query};
    const char *names[] = {"driver", "runtime", "query"};
    for (size_t way = 0; way < COUNT(ways); way++) {
        double times[ROUNDS], excess[ROUNDS];
        for (int round = 0; round < ROUNDS; round++) {
            double before = nanoseconds_per_call(straight, host, on);
            times[round] = nanoseconds_per_call(ways[way], host, on);
            excess[round] = times[round] - before;
        }
        counted += ways[way] == query ? 0 : ROUNDS * BATCH;
        printf("%s:%s:%f:%f\n", title, names[way], median(times, ROUNDS), median(excess, ROUNDS));
    }
}

int main(void) {
    static char pageable[SIZE];
    void *pinned;
    CHECK(!cudaMalloc((void **)&device, SIZE) && !cudaMallocHost(&pinned, SIZE));
    CHECK(!cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    measure("blocking, pageable", pageable, NULL);
    measure("blocking, pinned", pinned, NULL);
    measure("async, pinned", pinned, stream);
    printf("%ld\n", counted);
    return 0;
}
