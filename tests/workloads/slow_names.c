/* A slow file system, to be preloaded after iolens: opening a name with "far" in it takes 8 ms. */
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

int open64(const char *path, int flags, int mode) {
    if (strstr(path, "/far/")) usleep(8000);
    return ((int (*)(const char *, int, int))dlsym(RTLD_NEXT, "open64"))(path, flags, mode);
}
