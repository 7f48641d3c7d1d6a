/* scenes NAME [ARGUMENT...]: small jobs that link with the driver. */
#include <cuda.h>
#include <dlfcn.h>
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

/* Whether cuGetProcAddress answers with an address in the driver itself. */
static int is_untouched(const char *name, int version) {
    void *found;
    Dl_info where;
    OK(cuGetProcAddress(name, &found, version, 0, NULL));
    return found && dladdr(found, &where) && strstr(where.dli_fname, "libcuda.so");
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
