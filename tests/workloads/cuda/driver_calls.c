/* Every copy, wait and set-up of the driver, by one route; see harness.h. The routes proc11030 and
 * proc12000 ask that version of cuGetProcAddress for each function at the version that brought it,
 * and `newest` asks at the header's version wherever that means the same function. */
#include "harness.h"

#undef cuGetProcAddress_v2

static void *find(const char *name, const char *exported, void *linked, int version, bool is_last,
                  bool per_thread) {
    if (strncmp(route, "proc", 4) != 0 && !is(route, "newest"))
        return by_route(driver, exported, linked);
    void *finder, *found;
    cuuint64_t flags = per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
    if (is(route, "newest") && is_last) version = CUDA_VERSION;
    if (is(route, "proc11030")) {
        CHECK(DRIVER(cuGetProcAddress_v2)("cuGetProcAddress", &finder, 11030, 0, NULL) == 0);
        CHECK(((__typeof__(cuGetProcAddress) *)finder)(name, &found, version, flags) == 0);
    } else {
        CUdriverProcAddressQueryResult status = -1;
        CHECK(DRIVER(cuGetProcAddress)("cuGetProcAddress", &finder, 12000, 0) == 0);
        CHECK(((__typeof__(cuGetProcAddress_v2) *)finder)(name, &found, version, flags, &status) == 0);
        CHECK(status == CU_GET_PROC_ADDRESS_SUCCESS);
    }
    return found;
}

static char called[80];
static bool superseded;

#define CALL(name, symbol, version, is_per_thread, ...)                                            \
    do {                                                                                           \
        CUstream s __attribute__((unused)) = on(#name, is_per_thread);                             \
        __typeof__(symbol) *function =                                                             \
            find(#name, #symbol, AS_LINKED(symbol), version, !superseded, is_per_thread);          \
        snprintf(called, sizeof called, "%s:%s:%d", #symbol, #name, version);                      \
        errno = 0, result = function(__VA_ARGS__), error = errno;                                  \
    } while (0)

/* Runs `before`, the call and `after`, and then the same for the function's per-thread twin. */
#define TWINS(name, suffix, twin, since, before, after, ...)                                       \
    before;                                                                                        \
    CALL(name, name##suffix, since, false, __VA_ARGS__);                                           \
    after;                                                                                         \
    before;                                                                                        \
    CALL(name, name##suffix##twin, (since > 7000 ? since : 7000), true, __VA_ARGS__);              \
    after

#define BLOCKING(name, suffix, since, what, before, ...)                                           \
    TWINS(name, suffix, _ptds, since, before, say(called, what " blocking", n), __VA_ARGS__)
#define ON_STREAM(name, suffix, since, what, before, ...)                                          \
    TWINS(name, suffix, _ptsz, since, before, say(called, what " stream", n), __VA_ARGS__, s)
#define BOTH(name, suffix, since, what, before, ...)                                               \
    BLOCKING(name, suffix, since, what, before, __VA_ARGS__);                                      \
    ON_STREAM(name##Async, suffix, since, what, before, __VA_ARGS__)
#define ADDRESS(host) ((CUdeviceptr)(host))

static void linear(void) {
    BOTH(cuMemcpy, , 4000, "host_to_device 1 pageable", , far, ADDRESS(pageable), n);
    BOTH(cuMemcpy, , 4000, "device_to_host 1 pinned", , ADDRESS(pinned), far, n);
    BOTH(cuMemcpy, , 4000, "device_to_device 0 -", , near, far, n);
    BOTH(cuMemcpy, , 4000, "host_to_host 0 -", , ADDRESS(pinned), ADDRESS(pageable), n);
    BOTH(cuMemcpyHtoD, _v2, 3020, "host_to_device 1 pinned", , far, pinned, n);
    BOTH(cuMemcpyHtoD, _v2, 3020, "host_to_device 0 pageable", , near, pageable, n);
    BOTH(cuMemcpyDtoH, _v2, 3020, "device_to_host 1 pageable", , pageable, far, n);
    BOTH(cuMemcpyDtoD, _v2, 3020, "device_to_device 1 -", , far, near, n);
    /* The pointers decide, whatever the function's name says. */
    BOTH(cuMemcpyDtoD, _v2, 3020, "device_to_host 1 pinned", , ADDRESS(pinned), far, n);
    BOTH(cuMemcpyDtoD, _v2, 3020, "host_to_device 1 pinned", , far, ADDRESS(pinned), n);
    BOTH(cuMemcpyHtoD, _v2, 3020, "host_to_host 0 -", , ADDRESS(pinned), pageable, n);
    BOTH(cuMemcpyPeer, , 4000, "device_to_device 1 -", , far, contexts[1], near, contexts[0], n);
    BOTH(cuMemcpyHtoA, _v2, 3020, "host_to_device 0 pinned", , line, 8, pinned, n);
    BOTH(cuMemcpyAtoH, _v2, 3020, "device_to_host 0 pinned", , pinned, line, 8, n);
    BLOCKING(cuMemcpyDtoA, _v2, 3020, "device_to_device 0 -", , line, 8, far, n);
    BLOCKING(cuMemcpyAtoD, _v2, 3020, "device_to_device 1 -", , far, line, 8, n);
    BLOCKING(cuMemcpyAtoA, _v2, 3020, "device_to_device 0 -", , line, 8, line, 2 * PITCH, n);
#if CUDA_VERSION >= 13020
    CUmemcpyAttributes how = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    ON_STREAM(cuMemcpyWithAttributesAsync, , 13020, "host_to_device 1 pinned", , far,
              ADDRESS(pinned), n, &how);
#endif
}

/* Every field that the driver does not read is filled with nonsense. */
#define SHAPE(c, to, to_field, target, from, from_field, source, layers)                           \
    memset(&c, 0x5a, sizeof c), c.dstMemoryType = CU_MEMORYTYPE_##to, c.dst##to_field = target,    \
        c.srcMemoryType = CU_MEMORYTYPE_##from, c.src##from_field = source, c.Height = 3,          \
        c.WidthInBytes = n / 3 / layers, c.srcXInBytes = 8, c.dstXInBytes = 16, c.srcY = 1,        \
        c.dstY = 2, c.srcPitch = c.dstPitch = PITCH
#define DEEP(c)                                                                                    \
    c.Depth = 2, c.srcZ = 0, c.dstZ = 1, c.srcLOD = c.dstLOD = 0, c.srcHeight = c.dstHeight = ROWS
#define SOLID DEEP(solid), solid.reserved0 = solid.reserved1 = NULL
#define PEERS DEEP(peer), peer.dstContext = contexts[1], peer.srcContext = contexts[0]

static void shapes(void) {
    CUDA_MEMCPY2D flat;
    CUDA_MEMCPY3D solid;
    CUDA_MEMCPY3D_PEER peer;
    BOTH(cuMemcpy2D, _v2, 3020, "host_to_device 1 pinned",
         (SHAPE(flat, DEVICE, Device, far, HOST, Host, pinned, 1)), &flat);
    BOTH(cuMemcpy2D, _v2, 3020, "device_to_host 0 pageable",
         (SHAPE(flat, HOST, Host, pageable, ARRAY, Array, plane, 1)), &flat);
    BLOCKING(cuMemcpy2DUnaligned, _v2, 3020, "device_to_host 1 pinned",
             (SHAPE(flat, UNIFIED, Device, ADDRESS(pinned), UNIFIED, Device, far, 1)), &flat);
    BOTH(cuMemcpy3D, _v2, 3020, "device_to_host 1 pinned",
         (SHAPE(solid, HOST, Host, pinned, DEVICE, Device, far, 2), SOLID), &solid);
    BOTH(cuMemcpy3D, _v2, 3020, "host_to_device 0 pinned",
         (SHAPE(solid, ARRAY, Array, block, HOST, Host, pinned, 2), SOLID), &solid);
    BOTH(cuMemcpy3DPeer, , 4000, "device_to_device 1 -",
         (SHAPE(peer, DEVICE, Device, far, DEVICE, Device, near, 2), PEERS), &peer);
}

static size_t sizes[2];
static CUDA_MEMCPY3D_BATCH_OP ops[2];

static void fill_batch(void) {
    sizes[0] = n, sizes[1] = 2 * n;
    memset(ops, 0, sizeof ops);
    ops[0].srcAccessOrder = ops[1].srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    ops[0].dst.type = ops[0].src.type = ops[1].dst.type = CU_MEMCPY_OPERAND_TYPE_POINTER;
    ops[0].dst.op.ptr.ptr = far, ops[0].src.op.ptr.ptr = ADDRESS(pageable);
    ops[0].extent = (CUextent3D){n / 6, 3, 2};
    ops[1].src.type = CU_MEMCPY_OPERAND_TYPE_ARRAY;
    ops[1].dst.op.ptr.ptr = ADDRESS(pinned), ops[1].src.op.array.array = block;
    ops[1].extent = (CUextent3D){n / ELEMENT / 3, 3, 2};
}

static void say_batch(void) {
    say(called, "host_to_device 1 pageable stream", sizes[0]);
    if (result == 0) say(called, "device_to_host 0 pinned stream", sizes[1]);
}

static void batches(void) {
    CUdeviceptr to[] = {far, ADDRESS(pinned)}, from[] = {ADDRESS(pageable), near};
    CUmemcpyAttributes how = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    size_t first = 0, failed;
    superseded = CUDA_VERSION >= 13000;
    TWINS(cuMemcpyBatchAsync, , _ptsz, 12080, fill_batch(), say_batch(), to, from, sizes, 2, &how,
          &first, 1, &failed, s);
    TWINS(cuMemcpy3DBatchAsync, , _ptsz, 12080, fill_batch(), say_batch(), 2, ops, &failed, 0, s);
    superseded = false;
#if CUDA_VERSION >= 13000
    TWINS(cuMemcpyBatchAsync, _v2, _ptsz, 13000, fill_batch(), say_batch(), to, from, sizes, 2, &how,
          &first, 1, s);
    TWINS(cuMemcpy3DBatchAsync, _v2, _ptsz, 13000, fill_batch(), say_batch(), 2, ops, 0, s);
#endif
#if CUDA_VERSION >= 13020
    ON_STREAM(cuMemcpy3DWithAttributesAsync, , 13020, "host_to_device 1 pageable", fill_batch(), ops,
              0);
#endif
}

#define ONCE(name, suffix, since, is_superseded, what, ...)                                        \
    superseded = is_superseded;                                                                    \
    CALL(name, name##suffix, since, false, __VA_ARGS__);                                           \
    say(called, what " - blocking", 0)

static void waits_and_setup(void) {
    CUevent event;
    CUcontext made;
    CHECK(DRIVER(cuEventCreate)(&event, 0) == 0);
    TWINS(cuStreamSynchronize, , _ptsz, 2000, , say(called, "synchronize 0 - blocking", 0), s);
    ONCE(cuEventSynchronize, , 2000, false, "synchronize 0", event);
    ONCE(cuCtxSynchronize, , 2000, true, "synchronize 0", );
#if CUDA_VERSION >= 13000
    ONCE(cuCtxSynchronize, _v2, 13000, false, "synchronize 1", contexts[1]);
#endif
    ONCE(cuDevicePrimaryCtxRetain, , 7000, false, "setup 1", &made, far_device);
    ONCE(cuCtxCreate, _v2, 3020, true, "setup 1", &made, 0, far_device);
    ONCE(cuCtxCreate, _v3, 11040, true, "setup 1", &made, NULL, 0, 0, far_device);
    ONCE(cuCtxCreate, _v4, 12050, false, "setup 1", &made, NULL, 0, far_device);
}

int main(int argc, char **argv) {
    prepare(argc, argv);
    linear();
    shapes();
    batches();
    if (is(mode, "run")) waits_and_setup();
    return 0;
}
