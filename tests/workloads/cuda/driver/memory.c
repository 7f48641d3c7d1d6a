/* The stand-in's device, managed and pinned memory, and its arrays. All other memory is pageable. */
#include "standin.h"

#include <pthread.h>
#include <stdlib.h>

static struct block {
    CUdeviceptr start;
    size_t size;
    CUmemorytype type;
    bool managed;
    CUcontext context;
} blocks[1024];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static CUresult remember(void *start, size_t size, CUmemorytype type, bool managed) {
    REQUIRE(current_context(), INVALID_CONTEXT);
    REQUIRE(start && size, INVALID_VALUE);
    struct block *free = blocks, *end = blocks + sizeof blocks / sizeof *blocks;
    pthread_mutex_lock(&lock);
    while (free < end && free->size) free++;
    if (free < end) *free = (struct block){(uintptr_t)start, size, type, managed, current_context()};
    pthread_mutex_unlock(&lock);
    return free < end ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* The block that has this address, or zeros. */
static struct block find(CUdeviceptr address, bool forget) {
    struct block found = {0};
    pthread_mutex_lock(&lock);
    /* Slots are taken from the front, and a forgotten one keeps its start. */
    for (size_t at = 0; at < sizeof blocks / sizeof *blocks && blocks[at].start; at++) {
        if (address - blocks[at].start >= blocks[at].size) continue;
        found = blocks[at];
        if (forget) blocks[at].size = 0;
        break;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

bool is_known_memory(CUdeviceptr address) { return find(address, false).size; }

static CUresult allocate(void *answer, size_t size, CUmemorytype type, bool managed) {
    REQUIRE(posix_memalign(answer, 4096, size) == 0, OUT_OF_MEMORY);
    return remember(*(void **)answer, size, type, managed);
}

static CUresult release(CUdeviceptr address) {
    REQUIRE(find(address, true).size, INVALID_VALUE);
    free((void *)address);
    return CUDA_SUCCESS;
}

API(cuMemAlloc, _v2, 3020, (CUdeviceptr * answer, size_t size),
    return allocate(answer, size, CU_MEMORYTYPE_DEVICE, false))
API(cuMemAllocManaged, , 6000, (CUdeviceptr * answer, size_t size, unsigned flags),
    return allocate(answer, size, CU_MEMORYTYPE_DEVICE, true))
API(cuMemAllocHost, _v2, 3020, (void **answer, size_t size),
    return allocate(answer, size, CU_MEMORYTYPE_HOST, false))
API(cuMemHostAlloc, , 2020, (void **answer, size_t size, unsigned flags),
    return allocate(answer, size, CU_MEMORYTYPE_HOST, false))
API(cuMemHostRegister, _v2, 6050, (void *start, size_t size, unsigned flags),
    return remember(start, size, CU_MEMORYTYPE_HOST, false))
API(cuMemHostUnregister, , 4000, (void *start),
    REQUIRE(find((uintptr_t)start, true).size, HOST_MEMORY_NOT_REGISTERED))
API(cuMemFree, _v2, 3020, (CUdeviceptr start), return release(start))
API(cuMemFreeHost, , 2000, (void *start), return release((uintptr_t)start))
API(cuMemGetAddressRange, _v2, 3020, (CUdeviceptr * start, size_t *size, CUdeviceptr address),
    struct block block = find(address, false); REQUIRE(block.size, NOT_FOUND);
    if (start) *start = block.start; if (size) *size = block.size)

static CUresult describe(void *answer, CUpointer_attribute attribute, CUdeviceptr address) {
    struct block block = find(address, false);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)answer = block.context; break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)answer = block.type; break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: *(CUdeviceptr *)answer = block.size ? address : 0; break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        *(CUdeviceptr *)answer = block.type == CU_MEMORYTYPE_DEVICE && !block.managed ? 0 : address;
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)answer = block.managed; break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)answer = block.size ? block.context->device : CU_DEVICE_INVALID;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(CUdeviceptr *)answer = block.start; break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)answer = block.size; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

/* As in the real driver, only the first of these two fails for pageable memory. */
API(cuPointerGetAttribute, , 4000, (void *answer, CUpointer_attribute attribute, CUdeviceptr address),
    REQUIRE(find(address, false).size && !setting("STANDIN_CUDA_DISOWN", 0), INVALID_VALUE);
    return describe(answer, attribute, address))
API(cuPointerGetAttributes, , 7000,
    (unsigned count, CUpointer_attribute *attributes, void **answers, CUdeviceptr address),
    for (unsigned at = 0; at < count; at++)
        REQUIRE(describe(answers[at], attributes[at], address) == CUDA_SUCCESS, INVALID_VALUE))

static size_t at_least_one(size_t side) { return side ? side : 1; }

API(cuArray3DCreate, _v2, 3020, (CUarray * answer, const CUDA_ARRAY3D_DESCRIPTOR *shape),
    size_t channel = shape->Format == CU_AD_FORMAT_UNSIGNED_INT8 ? 1
                     : shape->Format == CU_AD_FORMAT_HALF        ? 2
                     : shape->Format == CU_AD_FORMAT_FLOAT       ? 4
                                                                 : 0;
    REQUIRE(channel, INVALID_VALUE);
    size_t count = shape->Width * at_least_one(shape->Height) * at_least_one(shape->Depth);
    size_t element = channel * shape->NumChannels; *answer = malloc(sizeof **answer);
    **answer = (struct CUarray_st){*shape, element, calloc(count, element)})
API(cuArray3DGetDescriptor, _v2, 3020, (CUDA_ARRAY3D_DESCRIPTOR * shape, CUarray array),
    REQUIRE(array, INVALID_HANDLE); *shape = array->shape)
API(cuArrayDestroy, , 2000, (CUarray array), free(array->data); free(array))
