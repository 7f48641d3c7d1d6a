/* A stand-in for libcudart, compiled against the header of CUDA 12 or 13. As the real one does, it
 * loads the driver and asks cuGetProcAddress for its functions. With UNSEEN it never calls them, as
 * a runtime that took a private way to the driver would seem not to. It copies between pointers, and
 * a scratch buffer on device 0 stands for every array and symbol. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <errno.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

enum { ELEMENT = 8 };
static int copies;

/* How many copies this very library was asked for. */
int standin_copies(void) { return copies; }

static void *entry_point(const char *name) {
    CUresult (*find)(const char *, void **, int, cuuint64_t, void *) =
        dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    void *found;
    find("cuGetProcAddress", (void **)&find, 12000, 0, NULL);
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    find(name, &found, 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL);
#else
    find(name, &found, 12000, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
#endif
    return found;
}

#define DRIVER(name) ((__typeof__(name) *)entry_point(#name))

static void *scratch(void) {
    static CUdeviceptr buffer;
    if (!buffer) DRIVER(cuMemAlloc)(&buffer, 1 << 20);
    return (void *)buffer;
}

static cudaError_t move(const void *to, const void *from, size_t bytes, cudaStream_t *stream) {
    copies++;
#ifdef UNSEEN
    CUcontext context;
    DRIVER(cuCtxGetCurrent)(&context);
    errno = ERANGE;
    return context ? cudaSuccess : cudaErrorDeviceUninitialized;
#else
    return (cudaError_t)(stream ? DRIVER(cuMemcpyAsync)((CUdeviceptr)to, (CUdeviceptr)from, bytes, *stream)
                                : DRIVER(cuMemcpy)((CUdeviceptr)to, (CUdeviceptr)from, bytes));
#endif
}

static cudaError_t wait(void) {
#ifdef UNSEEN
    return cudaSuccess;
#else
    return (cudaError_t)DRIVER(cuCtxSynchronize)();
#endif
}

#define LIST(...) __VA_ARGS__
#define BLOCKING(name, parameters, to, from, bytes)                                                \
    cudaError_t name parameters { return move(to, from, bytes, NULL); }
#define BOTH(name, parameters, to, from, bytes)                                                    \
    BLOCKING(name, parameters, to, from, bytes)                                                    \
    cudaError_t name##Async(LIST parameters, cudaStream_t s) { return move(to, from, bytes, &s); }

typedef enum cudaMemcpyKind kind;
#define TO_ARRAY cudaArray_t to, size_t x, size_t y
#define FROM_ARRAY cudaArray_const_t from, size_t left, size_t top

BOTH(cudaMemcpy, (void *to, const void *from, size_t n, kind k), to, from, n)
BOTH(cudaMemcpyPeer, (void *to, int target, const void *from, int source, size_t n), to, from, n)
BOTH(cudaMemcpy2D, (void *to, size_t p, const void *from, size_t q, size_t w, size_t h, kind k), to,
     from, w * h)
BOTH(cudaMemcpyToSymbol, (const void *to, const void *from, size_t n, size_t at, kind k), scratch(),
     from, n)
BOTH(cudaMemcpyFromSymbol, (void *to, const void *from, size_t n, size_t at, kind k), to, scratch(), n)
BOTH(cudaMemcpyToArray, (TO_ARRAY, const void *from, size_t n, kind k), scratch(), from, n)
BOTH(cudaMemcpyFromArray, (void *to, FROM_ARRAY, size_t n, kind k), to, scratch(), n)
BOTH(cudaMemcpy2DToArray, (TO_ARRAY, const void *from, size_t p, size_t w, size_t h, kind k),
     scratch(), from, w * h)
BOTH(cudaMemcpy2DFromArray, (void *to, size_t p, FROM_ARRAY, size_t w, size_t h, kind k), to,
     scratch(), w * h)
BLOCKING(cudaMemcpy2DArrayToArray, (TO_ARRAY, FROM_ARRAY, size_t w, size_t h, kind k), scratch(),
         scratch(), w * h)

/* The real one makes two copies of this, by way of a buffer of its own. */
cudaError_t cudaMemcpyArrayToArray(TO_ARRAY, FROM_ARRAY, size_t n, kind k) {
    return move(scratch(), scratch(), n, NULL) ?: move(scratch(), scratch(), n, NULL);
}

#define VOLUME(extent, in_elements)                                                                \
    (extent.width * extent.height * extent.depth * ((in_elements) ? ELEMENT : 1))
#define END(side) (c->side##Array ? scratch() : c->side##Ptr.ptr)

BOTH(cudaMemcpy3D, (const struct cudaMemcpy3DParms *c), END(dst), END(src),
     VOLUME(c->extent, c->dstArray || c->srcArray))
BOTH(cudaMemcpy3DPeer, (const struct cudaMemcpy3DPeerParms *c), END(dst), END(src),
     VOLUME(c->extent, c->dstArray || c->srcArray))

#define IS_ARRAY(side) (op->side.type == cudaMemcpyOperandTypeArray)
#define OPERAND(side) (IS_ARRAY(side) ? scratch() : op->side.op.ptr.ptr)

static cudaError_t batch_3d(size_t count, struct cudaMemcpy3DBatchOp *op, cudaStream_t s) {
    cudaError_t result = cudaSuccess;
    for (; count-- && !result; op++)
        result = move(OPERAND(dst), OPERAND(src), VOLUME(op->extent, IS_ARRAY(dst) || IS_ARRAY(src)), &s);
    return result;
}

#if CUDART_VERSION >= 13000
#define FAILED
#define ENDS void *const *to, const void *const *from, const size_t *sizes

cudaError_t cudaMemcpyWithAttributesAsync(void *to, const void *from, size_t n,
                                          struct cudaMemcpyAttributes *how, cudaStream_t s) {
    return move(to, from, n, &s);
}

cudaError_t cudaMemcpy3DWithAttributesAsync(struct cudaMemcpy3DBatchOp *op, unsigned long long flags,
                                            cudaStream_t s) {
    return batch_3d(1, op, s);
}

cudaError_t cudaExecutionCtxSynchronize(cudaExecutionContext_t context) { return wait(); }
#else
#define FAILED size_t *failed,
#define ENDS void **to, void **from, size_t *sizes

cudaError_t cudaThreadSynchronize(void) { return wait(); }
#endif

cudaError_t cudaMemcpyBatchAsync(ENDS, size_t count, struct cudaMemcpyAttributes *how, size_t *firsts,
                                 size_t kinds, FAILED cudaStream_t s) {
    cudaError_t result = cudaSuccess;
    for (size_t at = 0; at < count && !result; at++) result = move(to[at], from[at], sizes[at], &s);
    return result;
}

cudaError_t cudaMemcpy3DBatchAsync(size_t count, struct cudaMemcpy3DBatchOp *ops,
                                   FAILED unsigned long long flags, cudaStream_t s) {
    return batch_3d(count, ops, s);
}

cudaError_t cudaDeviceSynchronize(void) { return wait(); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return wait(); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return wait(); }
