/* The stand-in's copies. One with a null end fails. Shapes are copied as if their rows had no gaps. */
#include "standin.h"

#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static CUresult move(uintptr_t to, uintptr_t from, size_t bytes, CUstream stream) {
    REQUIRE(current_context(), INVALID_CONTEXT);
    REQUIRE(to && from, INVALID_VALUE);
    if (stream && stream->capturing) return CUDA_SUCCESS;
    if ((long)bytes == setting("STANDIN_CUDA_HANG", -1)) {
        syscall(SYS_write, 1, "hanging\n", 8);
        for (;;) pause();
    }
    delay();
    memmove((void *)to, (void *)from, bytes);
    return CUDA_SUCCESS;
}

static uintptr_t in(CUarray array, size_t offset) {
    return array ? (uintptr_t)array->data + offset : 0;
}

static uintptr_t on_device(CUdeviceptr address) { return is_known_memory(address) ? address : 0; }

static uintptr_t end(CUmemorytype type, const void *host, CUdeviceptr device, CUarray array) {
    switch (type) {
    case CU_MEMORYTYPE_HOST: return (uintptr_t)host;
    case CU_MEMORYTYPE_DEVICE: return on_device(device);
    case CU_MEMORYTYPE_ARRAY: return in(array, 0);
    case CU_MEMORYTYPE_UNIFIED: return device;
    default: return 0;
    }
}

#define STREAM stream_of(handle, per_thread)
#define MOVE(to, from, bytes, stream) return move((uintptr_t)(to), (uintptr_t)(from), bytes, stream)
#define SHAPE(depth, stream)                                                                       \
    REQUIRE(c, INVALID_VALUE);                                                                     \
    MOVE(end(c->dstMemoryType, c->dstHost, c->dstDevice, c->dstArray),                             \
         end(c->srcMemoryType, c->srcHost, c->srcDevice, c->srcArray),                             \
         c->WidthInBytes * c->Height * depth, stream)
#define LIST(...) __VA_ARGS__

/* A blocking copy. */
#define BLOCKING(name, suffix, since, parameters, to, from)                                        \
    TWINS(name, suffix, _ptds, since, parameters, MOVE(to, from, bytes, NULL))
/* A blocking copy and its form on a stream. */
#define BOTH(name, suffix, since, parameters, to, from)                                            \
    BLOCKING(name, suffix, since, parameters, to, from)                                            \
    TWINS(name##Async, suffix, _ptsz, since, (LIST parameters, CUstream handle),                   \
          MOVE(to, from, bytes, STREAM))

BOTH(cuMemcpy, , 4000, (CUdeviceptr to, CUdeviceptr from, size_t bytes), to, from)
BOTH(cuMemcpyHtoD, _v2, 3020, (CUdeviceptr to, const void *from, size_t bytes), on_device(to), from)
BOTH(cuMemcpyDtoH, _v2, 3020, (void *to, CUdeviceptr from, size_t bytes), to, on_device(from))
BOTH(cuMemcpyDtoD, _v2, 3020, (CUdeviceptr to, CUdeviceptr from, size_t bytes), on_device(to),
     on_device(from))
BOTH(cuMemcpyPeer, , 4000,
     (CUdeviceptr to, CUcontext target, CUdeviceptr from, CUcontext source, size_t bytes),
     on_device(to), on_device(from))
BOTH(cuMemcpyHtoA, _v2, 3020, (CUarray to, size_t at, const void *from, size_t bytes), in(to, at),
     from)
BOTH(cuMemcpyAtoH, _v2, 3020, (void *to, CUarray from, size_t at, size_t bytes), to, in(from, at))
BLOCKING(cuMemcpyDtoA, _v2, 3020, (CUarray to, size_t at, CUdeviceptr from, size_t bytes),
         in(to, at), on_device(from))
BLOCKING(cuMemcpyAtoD, _v2, 3020, (CUdeviceptr to, CUarray from, size_t at, size_t bytes),
         on_device(to), in(from, at))
BLOCKING(cuMemcpyAtoA, _v2, 3020, (CUarray to, size_t at, CUarray from, size_t start, size_t bytes),
         in(to, at), in(from, start))
TWINS(cuMemcpyWithAttributesAsync, , _ptsz, 13020,
      (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUmemcpyAttributes *how, CUstream handle),
      MOVE(to, from, bytes, STREAM))

TWINS(cuMemcpy2D, _v2, _ptds, 3020, (const CUDA_MEMCPY2D *c), SHAPE(1, NULL))
TWINS(cuMemcpy2DUnaligned, _v2, _ptds, 3020, (const CUDA_MEMCPY2D *c), SHAPE(1, NULL))
TWINS(cuMemcpy2DAsync, _v2, _ptsz, 3020, (const CUDA_MEMCPY2D *c, CUstream handle), SHAPE(1, STREAM))
TWINS(cuMemcpy3D, _v2, _ptds, 3020, (const CUDA_MEMCPY3D *c), SHAPE(c->Depth, NULL))
TWINS(cuMemcpy3DAsync, _v2, _ptsz, 3020, (const CUDA_MEMCPY3D *c, CUstream handle),
      SHAPE(c->Depth, STREAM))
TWINS(cuMemcpy3DPeer, , _ptds, 4000, (const CUDA_MEMCPY3D_PEER *c), SHAPE(c->Depth, NULL))
TWINS(cuMemcpy3DPeerAsync, , _ptsz, 4000, (const CUDA_MEMCPY3D_PEER *c, CUstream handle),
      SHAPE(c->Depth, STREAM))

static CUresult batch(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                      CUstream stream) {
    REQUIRE(to && from && sizes, INVALID_VALUE);
    CUresult result = CUDA_SUCCESS;
    for (size_t at = 0; at < count && !result; at++)
        result = move(to[at], from[at], sizes[at], stream);
    return result;
}

static uintptr_t operand(const CUmemcpy3DOperand *of, size_t *element) {
    if (of->type != CU_MEMCPY_OPERAND_TYPE_ARRAY) return of->op.ptr.ptr;
    *element = of->op.array.array->element;
    return in(of->op.array.array, 0);
}

static CUresult batch_3d(size_t count, const CUDA_MEMCPY3D_BATCH_OP *list, CUstream stream) {
    REQUIRE(list, INVALID_VALUE);
    CUresult result = CUDA_SUCCESS;
    for (const CUDA_MEMCPY3D_BATCH_OP *op = list; op < list + count && !result; op++) {
        size_t element = 1;
        uintptr_t to = operand(&op->dst, &element), from = operand(&op->src, &element);
        result = move(to, from, element * op->extent.width * op->extent.height * op->extent.depth,
                      stream);
    }
    return result;
}

#define BATCH                                                                                      \
    CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count, CUmemcpyAttributes *how,      \
        size_t *firsts, size_t kinds

TWINS(cuMemcpyBatchAsync, , _ptsz, 12080, (BATCH, size_t *failed, CUstream handle),
      return batch(to, from, sizes, count, STREAM))
TWINS(cuMemcpyBatchAsync, _v2, _ptsz, 13000, (BATCH, CUstream handle),
      REQUIRE(handle, INVALID_VALUE); return batch(to, from, sizes, count, STREAM))
TWINS(cuMemcpy3DBatchAsync, , _ptsz, 12080,
      (size_t count, CUDA_MEMCPY3D_BATCH_OP *list, size_t *failed, unsigned long long flags,
       CUstream handle),
      return batch_3d(count, list, STREAM))
TWINS(cuMemcpy3DBatchAsync, _v2, _ptsz, 13000,
      (size_t count, CUDA_MEMCPY3D_BATCH_OP *list, unsigned long long flags, CUstream handle),
      REQUIRE(handle, INVALID_VALUE); return batch_3d(count, list, STREAM))
TWINS(cuMemcpy3DWithAttributesAsync, , _ptsz, 13020,
      (CUDA_MEMCPY3D_BATCH_OP * op, unsigned long long flags, CUstream handle),
      return batch_3d(1, op, STREAM))

/* Variants that the profiler must leave alone: one with 32-bit arguments, and one of a CUDA to come. */
UNEXPORTED(cuMemcpyHtoD_of_old, cuMemcpyHtoD, 2000, false, (unsigned to, void *from, unsigned bytes), )
UNEXPORTED(cuMemcpyDtoH_to_come, cuMemcpyDtoH, 14000, false, (size_t bytes, void *to), )
