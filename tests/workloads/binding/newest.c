/* glibc's newest entry points. Without PROGRAM it stands in for a glibc that has them: as there,
 * they reach the kernel past every hook, unless RELAYED makes `openat2` a wrapper of `syscall`. */
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int openat2(int folder, const char *path, const struct open_how *how, size_t size);
int pidfd_spawn(int *fd, const char *path, void *actions, void *attributes, char **arguments, char **variables);

#ifdef PROGRAM
#include "../check.h"

int main(void) {
    struct open_how how = {.flags = O_CREAT | O_WRONLY, .mode = 0600};
    int child, fd = openat2(AT_FDCWD, "out", &how, sizeof how);
    CHECK(dup2(fd, 9) == 9 && write(fd, "123", 3) == 3);
    CHECK(pidfd_spawn(&child, "/bin/sh", 0, 0, (char *[]){"sh", "-c", "printf 4567 >&9", NULL}, environ) == 0);
    CHECK(wait(NULL) > 0 && write(fd, "89", 2) == 2);
    return 0;
}
#else
static long kernel(long number, long a, long b, long c, long d) {
#ifdef RELAYED
    if (number == SYS_openat2) return syscall(number, a, b, c, d);
#endif
    register long fourth __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(fourth) : "rcx", "r11", "memory");
    return number;
}

int openat2(int folder, const char *path, const struct open_how *how, size_t size) {
    return kernel(SYS_openat2, folder, (long)path, (long)how, size);
}

int pidfd_spawn(int *fd, const char *path, void *actions, void *attributes, char **arguments, char **variables) {
    long pid = kernel(SYS_fork, 0, 0, 0, 0);
    if (pid == 0) kernel(SYS_execve, (long)path, (long)arguments, (long)variables, 0);
    return (*fd = kernel(SYS_pidfd_open, pid, 0, 0, 0)) < 0;
}
#endif
