/* Asks in each usual way whether there is a CUDA, and prints the answers. With REAL_RUNTIME, it is
 * linked with NVIDIA's runtime, and prints what that says. */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>

#ifdef REAL_RUNTIME
#include <cuda_runtime_api.h>

int main(void) {
    int count = -1, from = 1, to = 2;
    printf("%d\n", cudaGetDeviceCount(&count));
    printf("%d\n", cudaMemcpy(&to, &from, sizeof to, cudaMemcpyHostToDevice));
    printf("%d\n", cudaMemcpyAsync(&to, &from, sizeof to, cudaMemcpyDefault, NULL));
    printf("%d\n", cudaMemcpy3D(NULL));
    printf("%d\n", cudaDeviceSynchronize());
    printf("%s %d %d\n", cudaGetErrorName(cudaGetLastError()), count, to);
    return 0;
}
#else
__attribute__((weak)) int cuInit(unsigned flags);
__attribute__((weak)) int cudaGetDeviceCount(int *count);

static void say(const char *what, void *found) {
    const char *error = dlerror();
    printf("%s %s: %s\n", what, found ? "found" : "absent", error ? error : "no error");
}

int main(int argc, char **argv) {
    say("weak cuInit", cuInit);
    say("weak cudaGetDeviceCount", cudaGetDeviceCount);
    say("libcuda", dlopen("libcuda.so.1", RTLD_NOW));
    for (int at = 1; at < argc; at++) {
        say(argv[at], dlsym(RTLD_DEFAULT, argv[at]));
        say(argv[at], dlsym(RTLD_NEXT, argv[at]));
        say(argv[at], dlsym(dlopen(NULL, RTLD_NOW), argv[at]));
        say(argv[at], dlsym(dlopen("libm.so.6", RTLD_NOW), argv[at]));
    }
    return 0;
}
#endif
