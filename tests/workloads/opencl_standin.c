/* A stand-in OpenCL implementation with Intel's USM extension, for the real ICD loader to load. It
 * exports two of the loader's names too, and its dispatch table refers to them by name.
 * With STANDIN_OPENCL_MUTE it has no clGetMemAllocInfoINTEL. */
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#include <CL/cl_icd.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

static const cl_icd_dispatch table;
/* It is the platform, the device, the context and the queue. */
static const cl_icd_dispatch *object = &table;
static void *const self = &object;

static struct allocation {
    char *start;
    size_t size;
    cl_uint kind;
} allocations[8];
static int used;

static cl_int answer(const void *value, size_t size, size_t room, void *to, size_t *size_to) {
    if (size_to) *size_to = size;
    if (to && room < size) return CL_INVALID_VALUE;
    if (to) memcpy(to, value, size);
    return CL_SUCCESS;
}

static cl_int info(void *of, cl_uint name, size_t room, void *to, size_t *size) {
    const char *text = name == CL_PLATFORM_EXTENSIONS ? "cl_khr_icd" : "INTEL";
    if (name == CL_DEVICE_UUID_KHR) return answer("0123456789abcdef", 16, room, to, size);
    if (name < CL_DEVICE_TYPE) return answer(text, strlen(text) + 1, room, to, size);
    return answer(&self, sizeof self, room, to, size);
}

static cl_int list(cl_uint room, void **to, cl_uint *count) {
    if (count) *count = 1;
    if (room) *to = self;
    return CL_SUCCESS;
}

static cl_int devices(void *platform, cl_device_type type, cl_uint room, void **to, cl_uint *count) {
    return list(room, to, count);
}

static void *create(void) { return self; }

static void *allocate(size_t size, cl_uint kind) {
    allocations[used] = (struct allocation){calloc(1, size), size, kind};
    return allocations[used++].start;
}

static void *on_host(cl_context c, const void *properties, size_t size) {
    return allocate(size, CL_MEM_TYPE_HOST_INTEL);
}

static void *on_device(cl_context c, cl_device_id d, const void *properties, size_t size) {
    return allocate(size, CL_MEM_TYPE_DEVICE_INTEL);
}

static void *shared(cl_context c, cl_device_id d, const void *properties, size_t size) {
    return allocate(size, CL_MEM_TYPE_SHARED_INTEL);
}

static struct allocation *holding(const char *address) {
    for (struct allocation *a = allocations; a < allocations + used; a++)
        if ((size_t)(address - a->start) < a->size) return a;
    return NULL;
}

static cl_int release(cl_context c, void *address) { return holding(address)->size = 0; }

static cl_int describe(cl_context c, void *address, cl_uint name, size_t room, void *to,
                       size_t *size) {
    cl_uint kind = holding(address) ? holding(address)->kind : CL_MEM_TYPE_UNKNOWN_INTEL;
    if (name != CL_MEM_ALLOC_TYPE_INTEL) return CL_INVALID_VALUE;
    return answer(&kind, sizeof kind, room, to, size);
}

static cl_int copy(cl_command_queue q, cl_bool blocking, void *to, const void *from, size_t size) {
    memcpy(to, from, size);
    return CL_SUCCESS;
}

cl_int clFinish(cl_command_queue queue) { return CL_SUCCESS; }

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                            size_t size, const void *from, cl_uint count, const cl_event *after,
                            cl_event *event) {
    return CL_SUCCESS;
}

static void *find(void *platform, const char *name) {
    const struct {
        const char *name;
        void *address;
    } known[] = {
        {"clIcdGetPlatformIDsKHR", list},
        {"clGetPlatformInfo", info},
        {"clHostMemAllocINTEL", on_host},
        {"clDeviceMemAllocINTEL", on_device},
        {"clSharedMemAllocINTEL", shared},
        {"clMemFreeINTEL", release},
        {"clEnqueueMemcpyINTEL", copy},
        {"clGetMemAllocInfoINTEL", getenv("STANDIN_OPENCL_MUTE") ? NULL : describe},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (!strcmp(name, known[i].name)) return known[i].address;
    return NULL;
}

static void *find_anywhere(const char *name) { return find(NULL, name); }
void *clGetExtensionFunctionAddress(const char *name) { return find_anywhere(name); }

static const cl_icd_dispatch table = {
    .clGetPlatformInfo = (void *)info,
    .clGetDeviceIDs = (void *)devices,
    .clGetDeviceInfo = (void *)info,
    .clCreateContext = (void *)create,
    .clGetContextInfo = (void *)info,
    .clCreateCommandQueueWithProperties = (void *)create,
    .clGetCommandQueueInfo = (void *)info,
    .clFinish = clFinish,
    .clEnqueueWriteBuffer = clEnqueueWriteBuffer,
    .clGetExtensionFunctionAddress = find_anywhere,
    .clGetExtensionFunctionAddressForPlatform = (void *)find,
};
