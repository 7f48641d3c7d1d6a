/* A slow file system, to be preloaded after iolens: a pread or a pwrite takes as many milliseconds
 * as its offset says. */
#include <dlfcn.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

ssize_t pread(int file, void *buffer, size_t size, off_t offset) {
    usleep(offset * 1000);
    return NEXT(pread)(file, buffer, size, offset);
}

ssize_t pwrite(int file, const void *buffer, size_t size, off_t offset) {
    usleep(offset * 1000);
    return NEXT(pwrite)(file, buffer, size, offset);
}
