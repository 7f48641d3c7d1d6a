/* A preload that carries out reads and writes through syscall(), as some file systems' clients do. */
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pread(int fd, void *buf, size_t len, off_t at) {
    return syscall(SYS_pread64, fd, buf, len, at);
}

ssize_t write(int fd, const void *buf, size_t len) { return syscall(SYS_write, fd, buf, len); }
