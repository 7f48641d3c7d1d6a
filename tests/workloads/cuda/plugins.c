/* With PLUGIN, a library that is linked with one runtime. Otherwise `plugins local|global LIBRARY...`
 * loads such libraries, lets the nth make n copies, and prints how many each one's runtime saw. */
#include <dlfcn.h>

#include "../check.h"

#ifdef PLUGIN
#include <cuda_runtime_api.h>

int standin_copies(void);

int copy(int times) {
    char to[100], from[100] = "";
    while (times--) CHECK(cudaMemcpy(to, from, sizeof to, cudaMemcpyHostToHost) == cudaSuccess);
    return standin_copies();
}
#else
#include <cuda.h>

int main(int argc, char **argv) {
    CUcontext context;
    CHECK(cuDevicePrimaryCtxRetain(&context, 0) == 0 && cuCtxSetCurrent(context) == 0);
    int (*copy[argc])(int), scope = strcmp(argv[1], "global") == 0 ? RTLD_GLOBAL : RTLD_LOCAL;
    for (int at = 2; at < argc; at++) CHECK(copy[at] = dlsym(dlopen(argv[at], RTLD_NOW | scope), "copy"));
    for (int round = 0; round < 2; round++)
        for (int at = 2; at < argc; at++) printf("%d ", copy[at](at - 1));
    return 0;
}
#endif
