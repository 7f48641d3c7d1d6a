/* What the real libcufile needs of a driver beyond the stand-in, to take stream-ordered calls and
 * device memory. As in the stand-in, a stream's work is done in the call. */
#include <cuda.h>
#include <sched.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr at, cuuint32_t value, unsigned flags) {
    volatile cuuint32_t *word = (cuuint32_t *)at;
    while (flags == CU_STREAM_WAIT_VALUE_EQ ? *word != value : (int)(*word - value) < 0)
        sched_yield();
    return CUDA_SUCCESS;
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr at, cuuint32_t value, unsigned flags) {
    *(volatile cuuint32_t *)at = value;
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *device, void *host, unsigned flags) {
    *device = (CUdeviceptr)host;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    *least = *greatest = 0;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    return cuStreamCreate(stream, flags);
}

/* It only looks these up. */
#define REFUSED(name)                                                                             \
    __attribute__((weak)) CUresult refused_##name(void) __asm__(#name);                           \
    CUresult refused_##name(void) { return CUDA_ERROR_NOT_SUPPORTED; }

REFUSED(cuIpcGetEventHandle)
REFUSED(cuIpcOpenEventHandle)
REFUSED(cuIpcOpenMemHandle_v2)
REFUSED(cuIpcCloseMemHandle)
REFUSED(cuIpcGetMemHandle)
REFUSED(cuDeviceCanAccessPeer)
REFUSED(cuPointerSetAttribute)
REFUSED(cuMemGetHandleForAddressRange)
REFUSED(cuMemsetD8_v2)
REFUSED(cuMemsetD8Async)
REFUSED(cuCtxEnablePeerAccess)
REFUSED(cuEventElapsedTime)
REFUSED(cuGetExportTable)
REFUSED(cuDeviceGetPCIBusId)
