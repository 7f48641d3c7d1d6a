/* scenes NAME [ARGUMENT...]: small jobs that link with the driver. */
#include <cuda.h>
#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

#include "../check.h"

#define OK(call) CHECK((call) == CUDA_SUCCESS)

static char host[1 << 21];

static CUdeviceptr use(CUdevice device) {
    CUcontext context;
    CUdeviceptr memory;
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
    OK(cuMemAlloc(&memory, sizeof host));
    return memory;
}

static void *copy_often(void *number) {
    CUdeviceptr memory = use((long)number % 2);
    for (int i = 0; i < 5000; i++) {
        void *found;
        OK(cuGetProcAddress("cuMemcpyHtoD", &found, 12000, 0, NULL));
        OK((i % 2 ? cuMemcpyHtoD : (__typeof__(cuMemcpyHtoD) *)found)(memory, host, 10));
    }
    return NULL;
}

static int is_in_driver(struct dl_phdr_info *object, size_t size, void *address) {
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
        if ((size_t)address - object->dlpi_addr - part->p_vaddr < part->p_memsz)
            return strstr(object->dlpi_name, "libcuda.so") != NULL;
    return 0;
}

/* Whether cuGetProcAddress answers with an address in the driver itself. */
static int is_untouched(const char *name, int version) {
    void *found;
    OK(cuGetProcAddress(name, &found, version, 0, NULL));
    return dl_iterate_phdr(is_in_driver, found);
}

/* Copies 100 bytes to an address of the device, and 7 once that address is the host's. */
static void reuse_an_address(void) {
    CUdeviceptr from = use(0), to;
    void *pinned;
    /* So that each block is a mapping of its own, which the next one replaces. */
    mallopt(M_MMAP_THRESHOLD, sizeof host);
    OK(cuMemAlloc(&to, sizeof host));
    OK(cuMemcpyDtoD(to, from, 100));
    OK(cuMemFree(to));
    OK(cuMemAllocHost(&pinned, sizeof host));
    CHECK(pinned == (void *)to);
    OK(cuMemcpyDtoD(to, from, 7));
}

int main(int argc, char **argv) {
    const char *scene = argv[1];
    OK(cuInit(0));
    if (strcmp(scene, "copies") == 0) {
        /* Each argument is a copy of that size, a wait, a fork, a pause or a death, or it
         * turns to pinned memory. */
        CUdeviceptr memory = use(1);
        void *source = host;
        for (char **word = argv + 2; *word; word++) {
            if (strcmp(*word, "wait") == 0) OK(cuCtxSynchronize());
            else if (strcmp(*word, "kill") == 0) raise(SIGKILL);
            else if (strcmp(*word, "pause") == 0) usleep(300000);
            else if (strcmp(*word, "fork") == 0) CHECK(fork() == 0 || wait(NULL) > 0);
            else if (strcmp(*word, "pin") == 0) OK(cuMemAllocHost(&source, sizeof host));
            else OK(cuMemcpyHtoD(memory, source, atol(*word)));
        }
    } else if (strcmp(scene, "threads") == 0) {
        pthread_t threads[6];
        for (long i = 0; i < 6; i++) CHECK(!pthread_create(&threads[i], NULL, copy_often, (void *)i));
        for (long i = 0; i < 6; i++) CHECK(!pthread_join(threads[i], NULL));
    } else if (strcmp(scene, "reuse") == 0) {
        reuse_an_address();
    } else if (strcmp(scene, "untouched") == 0) {
        for (int at = 2; at + 1 < argc; at += 2) printf("%d", is_untouched(argv[at], atoi(argv[at + 1])));
#ifdef WITH_MPI
    } else if (strcmp(scene, "ranks") == 0) {
        int rank;
        MPI_Init(&argc, &argv);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        CUdeviceptr memory = use(rank % 2);
        for (int i = 0; i <= rank; i++) OK(cuMemcpyHtoD(memory, host, 1000 + rank));
        MPI_Finalize();
#endif
    } else {
        return 2;
    }
    return 0;
}
