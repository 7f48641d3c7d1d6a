/* Another preload, which fetches libc's `write` by a handle, and marks each large write that it gets. */
#include <dlfcn.h>
#include <unistd.h>

ssize_t write(int fd, const void *bytes, size_t len) {
    __typeof__(write) *real = dlsym(dlopen("libc.so.6", RTLD_LAZY), "write");
    if (len >= 100) real(1, "*", 1);
    return real(fd, bytes, len);
}
