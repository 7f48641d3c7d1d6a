/* Makes the OpenCL copies of the scene that its argument names. With -DBY_DLSYM it links no OpenCL.
 * Each size is a power of two of its own, so a sum tells which copies are in it. */
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <dlfcn.h>
#include <signal.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

#include "check.h"

#ifdef BY_DLSYM
#define CL(name) ((__typeof__(&name))dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #name))
#else
#define CL(name) name
#endif
#define USM(name)                                                                                 \
    ((__typeof__(&name))CL(clGetExtensionFunctionAddressForPlatform)(platform, #name))
#define DO(name, ...) CHECK(CL(name)(queue, __VA_ARGS__, 0, NULL, NULL) == CL_SUCCESS)
#define ROOM (1 << 16)

static cl_platform_id platform;
static cl_device_id device;
static cl_context context;
static cl_command_queue queue;
static char host[ROOM], back[ROOM];

static void map(cl_mem buffer, cl_map_flags flags, size_t size) {
    void *at = CL(clEnqueueMapBuffer)(queue, buffer, CL_TRUE, flags, 0, size, 0, NULL, NULL, NULL);
    CHECK(at);
    DO(clEnqueueUnmapMemObject, buffer, at);
}

static void buffers(void) {
    cl_mem a = CL(clCreateBuffer)(context, 0, ROOM, NULL, NULL);
    cl_mem b = CL(clCreateBuffer)(context, 0, ROOM, NULL, NULL);
    const size_t origin[3] = {0}, small[] = {2, 2, 2}, medium[] = {4, 2, 2}, large[] = {8, 4, 2};
    cl_event done;
    memset(host, 7, ROOM);
    DO(clEnqueueWriteBuffer, a, CL_TRUE, 0, 1024, host);
    DO(clEnqueueWriteBuffer, a, CL_FALSE, 1024, 2048, host);
    DO(clEnqueueWriteBufferRect, a, CL_TRUE, origin, origin, small, 0, 0, 0, 0, host);
    DO(clEnqueueCopyBuffer, a, b, 0, 0, 512);
    DO(clEnqueueCopyBufferRect, a, b, origin, origin, large, 0, 0, 0, 0);
    DO(clEnqueueReadBufferRect, b, CL_TRUE, origin, origin, medium, 0, 0, 0, 0, back);
    CHECK(!CL(clEnqueueReadBuffer)(queue, b, CL_FALSE, 0, 256, back, 0, NULL, &done));
    CHECK(!CL(clWaitForEvents)(1, &done) && back[255] == 7);
    CHECK(CL(clEnqueueReadBuffer)(queue, b, CL_TRUE, ROOM, 1, back, 0, NULL, NULL));
    CHECK(CL(clEnqueueWriteBufferRect)(queue, a, CL_TRUE, origin, origin, NULL, 0, 0, 0, 0, host, 0,
                                       NULL, NULL));
    map(a, CL_MAP_READ, 4096);
    map(a, CL_MAP_WRITE, 8192);
    map(a, CL_MAP_WRITE_INVALIDATE_REGION, 16384);
}

static void svm(void) {
    char *a = CL(clSVMAlloc)(context, 0, 5000, 0), *b = CL(clSVMAlloc)(context, 0, ROOM, 0);
    char *fine = CL(clSVMAlloc)(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, 512, 0);
    CHECK(a && b && fine);
    DO(clEnqueueSVMMemcpy, CL_TRUE, a + 4999, host, 1);
    DO(clEnqueueSVMMemcpy, CL_FALSE, back, b + 30000, 2);
    DO(clEnqueueSVMMemcpy, CL_TRUE, b, a + 100, 4);
    DO(clEnqueueSVMMemcpy, CL_TRUE, back, host, 8);
    DO(clEnqueueSVMMap, CL_TRUE, CL_MAP_WRITE, b, 16);
    DO(clEnqueueSVMUnmap, b);
    DO(clEnqueueSVMMap, CL_TRUE, CL_MAP_WRITE, fine, 32);
    DO(clEnqueueSVMUnmap, fine);
    CHECK(!CL(clFinish)(queue));
    CL(clSVMFree)(context, a);
}

static void usm(void) {
    char *a = USM(clDeviceMemAllocINTEL)(context, device, NULL, 5000, 0, NULL);
    char *shared = USM(clSharedMemAllocINTEL)(context, device, NULL, 64, 0, NULL);
    char *pinned = USM(clHostMemAllocINTEL)(context, NULL, 64, 0, NULL);
    __typeof__(&clEnqueueMemcpyINTEL) copy = USM(clEnqueueMemcpyINTEL);
    __typeof__(copy) same = CL(clGetExtensionFunctionAddress)("clEnqueueMemcpyINTEL");
    CHECK(!copy(queue, CL_TRUE, a + 4000, host, 1, 0, NULL, NULL));
    CHECK(!copy(queue, CL_FALSE, a, pinned + 9, 2, 0, NULL, NULL));
    CHECK(!same(queue, CL_TRUE, back, a + 7, 4, 0, NULL, NULL));
    CHECK(!copy(queue, CL_TRUE, shared, a, 8, 0, NULL, NULL));
    CHECK(!USM(clMemFreeINTEL)(context, a));
    /* The stand-in leaves it readable. */
    CHECK(!copy(queue, CL_TRUE, back, a, 16, 0, NULL, NULL));
    CHECK(!CL(clGetExtensionFunctionAddressForPlatform)(platform, "clNoSuchFunction"));
    CHECK(!CL(clEnqueueWriteBuffer)(queue, NULL, CL_TRUE, 0, 32, host, 0, NULL, NULL));
}

int main(int argc, char **argv) {
#ifdef WITH_MPI
    MPI_Init(&argc, &argv);
#endif
    CHECK(!CL(clGetPlatformIDs)(1, &platform, NULL));
    CHECK(!CL(clGetDeviceIDs)(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    CHECK((context = CL(clCreateContext)(NULL, 1, &device, NULL, NULL, NULL)));
    CHECK((queue = CL(clCreateCommandQueueWithProperties)(context, device, NULL, NULL)));
    (!strcmp(argv[1], "buffers") ? buffers : !strcmp(argv[1], "svm") ? svm : usm)();
    CHECK(!CL(clFinish)(queue));
    if (argc > 2) raise(SIGKILL);
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    return 0;
}
