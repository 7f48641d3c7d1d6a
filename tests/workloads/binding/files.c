/* A library that writes files, by the functions that it was linked with or by a handle to libc. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static char bytes[1000];

/* Writes 3,000 bytes to `linked`, fails to open `missing`, and returns that error. */
int by_linking(void) {
    int fd = open("linked", O_CREAT | O_WRONLY, 0600);
    if (write(fd, bytes, 1000) + pwrite(fd, bytes, 1000, 1000) + write(fd, bytes, 1000) != 3000) return -1;
    close(fd);
    errno = 0;
    return open("missing", O_RDONLY) < 0 ? errno : -1;
}

#ifdef __GLIBC__
#define LIBC "libc.so.6"
#else
#define LIBC "libc.so"
#endif
#define FROM_LIBC(name) ((__typeof__(name) *)dlsym(dlopen(LIBC, RTLD_LAZY), #name))

/* Writes 700 bytes to `handled`. */
int by_handle(void) {
    int fd = FROM_LIBC(open)("handled", O_CREAT | O_WRONLY, 0600);
    return FROM_LIBC(write)(fd, bytes, 700) + FROM_LIBC(close)(fd);
}

/* Writes 5 bytes to `text`. */
int by_stream(void) {
    FILE *file = fopen("text", "w");
    return fwrite("12345", 1, 5, file) + fclose(file);
}

#ifdef VERSION
/* Writes 90 bytes to `versioned`. */
int by_version(void) {
    __typeof__(write) *first = dlvsym(RTLD_DEFAULT, "write", VERSION), *next = dlvsym(RTLD_NEXT, "write", VERSION);
    int fd = open("versioned", O_CREAT | O_WRONLY, 0600);
    return first(fd, bytes, 60) + next(fd, bytes, 30);
}
#endif

#ifdef EARLY
#include <stdlib.h>

__attribute__((constructor)) static void early(void) {
    if (by_linking() != ENOENT || by_stream() != 5 || system("printf 1234567 >child") != 0) abort();
}
#endif
