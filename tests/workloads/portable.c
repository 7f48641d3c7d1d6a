/* A program for any libc: it forks, replaces itself, and writes from a destructor. */
#include <mntent.h>
#include <sys/syscall.h>

#include "scenario.h"

SCENARIO_MAIN

SCENARIO(append) { append(words[0], atol(words[1])); }

SCENARIO(family) {
    append("a", 1);
    pid_t child = fork();
    if (child == 0) {
        append("a", 10);
        execl(program, program, "append", "a", "100", NULL);
    }
    reap(child);
    FILE *stream = fopen("b", "w");
    fprintf(stream, "%d\n", 42);
    printf("descriptor %d, closed with %d\n", dup(0), fclose(stream));
}

SCENARIO(vfork) {
    append("a", 1);
    pid_t child = vfork();
    if (child == 0) execl(program, program, "append", "a", "10", NULL), _exit(1);
    reap(child);
    append("a", 100);
}

/* Calls that are counted, one that makes a process, and one whose sixth argument passes untouched. */
SCENARIO(syscalls) {
    long fd = syscall(SYS_openat, AT_FDCWD, "a", O_WRONLY | O_CREAT, 0600), word = 0;
    CHECK(syscall(SYS_write, fd, "x", 1L) == 1 && syscall(SYS_pwrite64, fd, "0123456789", 10L, 1L) == 10);
    CHECK(syscall(SYS_renameat, AT_FDCWD, "a", AT_FDCWD, "b") == 0);
    pid_t child = syscall(SYS_clone, SIGCHLD, NULL, NULL, NULL, NULL);
    if (child == 0) syscall(SYS_exit, 0);
    reap(child);
    const int wake_bitset = 10;
    CHECK(syscall(SYS_futex, &word, wake_bitset, 1, NULL, NULL, 0) == -1 && errno == EINVAL);
    CHECK(syscall(SYS_futex, &word, wake_bitset, 1, NULL, NULL, 1) == 0);
    CHECK(syscall(100000) == -1 && errno == ENOSYS);
}

/* musl has no fcntl64 at all, and since 1.2.4 none of its kin. */
SCENARIO(foreign) {
    extern int large_fcntl(int, int, ...) __asm__("fcntl64") __attribute__((weak));
    int fd = appender("a");
    put(fd, 1);
    CHECK(large_fcntl && large_fcntl(fd, F_GETFD) == 0);
    /* No hook sees the number being taken again. */
    CHECK(fclose(fdopen(fd, "a")) == 0 && setmntent("c", "w"));
    put(fd, 8);
}

__attribute__((destructor)) static void stop(void) { append("last", 5); }
