/* Every copy and wait of the runtime, by one route; see harness.h. The header chooses the names. */
#include "harness.h"

#include <cuda_runtime_api.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define PER_THREAD true
#else
#define PER_THREAD false
#endif

static void *runtime;
static const char *called;
#ifdef __NVCC__
/* In real/symbol.cu. */
extern const void *const symbol;
#else
static const void *const symbol = &symbol;
#endif

#define CALL(name, ...)                                                                            \
    do {                                                                                           \
        cudaStream_t s __attribute__((unused)) = on(#name, PER_THREAD);                            \
        __typeof__(name) *function = by_route(runtime, called = TEXT(name), AS_LINKED(name));      \
        errno = 0, result = function(__VA_ARGS__), error = errno;                                  \
    } while (0)
#define BLOCKING(name, what, before, ...)                                                          \
    before;                                                                                        \
    CALL(name, __VA_ARGS__);                                                                       \
    say(called, what " blocking", n)
#define ON_STREAM(name, what, before, ...)                                                         \
    before;                                                                                        \
    CALL(name, __VA_ARGS__, s);                                                                    \
    say(called, what " stream", n)
#define BOTH(name, what, before, ...)                                                              \
    BLOCKING(name, what, before, __VA_ARGS__);                                                     \
    ON_STREAM(name##Async, what, before, __VA_ARGS__)
#define WAIT(name, ...)                                                                            \
    CALL(name, __VA_ARGS__);                                                                       \
    say(called, "synchronize 0 - blocking", 0)

#define NEAR ((void *)near)
#define FAR ((void *)far)
#define LINE ((cudaArray_t)line)
#define PLANE ((cudaArray_t)plane)
#define BLOCK ((cudaArray_t)block)
#define IN cudaMemcpyHostToDevice
#define OUT cudaMemcpyDeviceToHost
#define WITHIN cudaMemcpyDeviceToDevice

static void linear(void) {
    BOTH(cudaMemcpy, "host_to_device 1 pageable", , FAR, pageable, n, IN);
    BOTH(cudaMemcpy, "device_to_host 1 pinned", , pinned, FAR, n, OUT);
    BOTH(cudaMemcpy, "device_to_device 1 -", , FAR, NEAR, n, WITHIN);
    BOTH(cudaMemcpy, "host_to_host 0 -", , pinned, pageable, n, cudaMemcpyHostToHost);
    BOTH(cudaMemcpy, "device_to_host 1 pageable", , pageable, FAR, n, cudaMemcpyDefault);
    BOTH(cudaMemcpy2D, "host_to_device 1 pinned", , FAR, PITCH, pinned, 2 * PITCH, n / 3, 3, IN);
    BOTH(cudaMemcpyToSymbol, "host_to_device 0 pinned", , symbol, pinned, n, 11, IN);
    BOTH(cudaMemcpyFromSymbol, "device_to_host 0 pinned", , pinned, symbol, n, 11, OUT);
    BOTH(cudaMemcpyFromSymbol, "device_to_device 1 -", , FAR, symbol, n, 11, WITHIN);
    BOTH(cudaMemcpyToArray, "host_to_device 0 pinned", , LINE, 8, 0, pinned, n, IN);
    BOTH(cudaMemcpyFromArray, "device_to_host 0 pinned", , pinned, LINE, 8, 0, n, OUT);
    BOTH(cudaMemcpy2DToArray, "host_to_device 0 pinned", , PLANE, 8, 1, pinned, PITCH, n / 3, 3, IN);
    BOTH(cudaMemcpy2DFromArray, "device_to_host 0 pinned", , pinned, PITCH, PLANE, 8, 1, n / 3, 3, OUT);
    BLOCKING(cudaMemcpyArrayToArray, "device_to_device 0 -", , LINE, 8, 0, LINE, 2 * PITCH, 0, n,
             WITHIN);
    BLOCKING(cudaMemcpy2DArrayToArray, "device_to_device 0 -", , PLANE, 8, 1, PLANE, PITCH / 2, 2,
             n / 3, 3, WITHIN);
    /* These two have no per-thread twins. */
    if (!PER_THREAD) {
        BOTH(cudaMemcpyPeer, "device_to_device 1 -", , FAR, far_device, NEAR, 0, n);
    }
}

#define SHAPE(c, to_array, to, from_array, from, width)                                            \
    c.dstArray = to_array, c.dstPtr = (struct cudaPitchedPtr){to, PITCH, PITCH, ROWS},             \
    c.srcArray = from_array, c.srcPtr = (struct cudaPitchedPtr){from, PITCH, PITCH, ROWS},         \
    c.dstPos = c.srcPos = (struct cudaPos){8, 2, 1}, c.extent = (struct cudaExtent){width, 3, 1}

static void shapes(void) {
    struct cudaMemcpy3DParms solid;
    struct cudaMemcpy3DPeerParms peer;
    BOTH(cudaMemcpy3D, "device_to_host 1 pinned",
         (SHAPE(solid, NULL, pinned, NULL, FAR, n / 6), solid.extent.depth = 2, solid.kind = OUT),
         &solid);
    BOTH(cudaMemcpy3D, "host_to_device 0 pinned",
         (SHAPE(solid, BLOCK, NULL, NULL, pinned, n / 3 / ELEMENT), solid.kind = IN), &solid);
    BOTH(cudaMemcpy3DPeer, "device_to_device 1 -",
         (SHAPE(peer, NULL, FAR, BLOCK, NULL, n / 3 / ELEMENT), peer.dstDevice = far_device,
          peer.srcDevice = 0),
         &peer);
}

static size_t sizes[2];
static struct cudaMemcpy3DBatchOp ops[2];

static void fill_batch(void) {
    sizes[0] = n, sizes[1] = 2 * n;
    memset(ops, 0, sizeof ops);
    ops[0].srcAccessOrder = ops[1].srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    ops[0].dst.type = ops[0].src.type = ops[1].dst.type = cudaMemcpyOperandTypePointer;
    ops[0].dst.op.ptr.ptr = FAR, ops[0].src.op.ptr.ptr = pageable;
    ops[0].extent = (struct cudaExtent){n / 6, 3, 2};
    ops[1].src.type = cudaMemcpyOperandTypeArray;
    ops[1].dst.op.ptr.ptr = pinned, ops[1].src.op.array.array = BLOCK;
    ops[1].extent = (struct cudaExtent){n / ELEMENT / 3, 3, 2};
}

static void say_batch(void) {
    say(called, "host_to_device 1 pageable stream", sizes[0]);
    if (result == 0) say(called, "device_to_host 0 pinned stream", sizes[1]);
}

static void batches(void) {
    void *to[] = {FAR, pinned}, *from[] = {pageable, NEAR};
    struct cudaMemcpyAttributes how = {.srcAccessOrder = cudaMemcpySrcAccessOrderStream};
    size_t first = 0;
#if CUDART_VERSION >= 13020
    ON_STREAM(cudaMemcpyWithAttributesAsync, "host_to_device 1 pinned", , FAR, pinned, n, &how);
    ON_STREAM(cudaMemcpy3DWithAttributesAsync, "host_to_device 1 pageable", fill_batch(), ops, 0);
#endif
#if CUDART_VERSION >= 13000
#define FAILED
#else
    size_t failed;
#define FAILED &failed,
#endif
    fill_batch();
    CALL(cudaMemcpyBatchAsync, to, (void *)from, sizes, 2, &how, &first, 1, FAILED s);
    say_batch();
    fill_batch();
    CALL(cudaMemcpy3DBatchAsync, 2, ops, FAILED 0, s);
    say_batch();
}

int main(int argc, char **argv) {
    prepare(argc, argv);
    if (!is(route, "linking")) runtime = load(RUNTIME);
    linear();
    shapes();
    batches();
    if (!is(mode, "run")) return 0;
    WAIT(cudaDeviceSynchronize, );
    CUevent event;
    CHECK(DRIVER(cuEventCreate)(&event, 0) == 0);
    WAIT(cudaEventSynchronize, event);
    WAIT(cudaStreamSynchronize, s);
#if CUDART_VERSION >= 13010
    WAIT(cudaExecutionCtxSynchronize, NULL);
#elif CUDART_VERSION < 13000
    WAIT(cudaThreadSynchronize, );
#endif
    return 0;
}
