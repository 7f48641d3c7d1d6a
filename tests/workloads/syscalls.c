/* Calls made through syscall(). */
#include <linux/futex.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "requests.h"

#define CALL(name, ...) syscall(SYS_##name, ##__VA_ARGS__)

SCENARIO(transfers) {
    struct iovec pieces[] = {{memory, 40}, {memory, 60}};
    int a = CALL(openat, AT_FDCWD, "a", O_RDWR | O_CREAT, 0640), b = CALL(creat, "b", 0600), ends[2];
    CHECK(CALL(write, a, memory, 100L) == 100 && CALL(writev, a, pieces, 2L) == 100);
    CHECK(CALL(pwrite64, a, memory, 100L, 200L) == 100);
    CHECK(CALL(pwritev, a, pieces, 2L, 300L, 0L) == 100);
    CHECK(CALL(pwritev2, a, pieces, 2L, 0L, 0L, RWF_APPEND) == 100);
    CHECK(CALL(lseek, a, 0L, SEEK_SET) == 0);
    CHECK(CALL(read, a, memory, 100L) == 100 && CALL(readv, a, pieces, 2L) == 100);
    CHECK(CALL(preadv2, a, pieces, 2L, -1L, 0L, 0) == 100);
    CHECK(CALL(pread64, a, memory, 100L, 300L) == 100);
    CHECK(CALL(preadv, a, pieces, 2L, 450L, 0L) == 50);
    CHECK(CALL(fsync, a) == 0 && CALL(fdatasync, a) == 0);
    CHECK(CALL(read, b, memory, 1L) == -1 && errno == EBADF);

    int c = sized("c", 100);
    off_t at = 10;
    CHECK(CALL(copy_file_range, c, &at, b, NULL, 10L, 0) == 10 && CALL(sendfile, b, c, &at, 20L) == 20);
    CHECK(CALL(pipe2, ends, 0) == 0 && CALL(splice, c, &at, ends[1], NULL, 30L, 0) == 30);
    CHECK(CALL(splice, ends[0], NULL, b, NULL, 30L, 0) == 30);
    CHECK(CALL(mmap, NULL, 8192L, PROT_READ, MAP_SHARED, c, 0L) != -1);
}

SCENARIO(names) {
    struct stat status;
    struct statx extended;
    struct open_how how = {.flags = O_WRONLY | O_CREAT, .mode = 0600};
    CHECK(CALL(mkdir, "d", 0755) == 0 && CALL(mkdirat, AT_FDCWD, "e", 0755) == 0);
    int top = CALL(open, ".", O_RDONLY), d = CALL(open, "d", O_RDONLY);
    CHECK(CALL(chdir, "d") == 0);
    int fd = CALL(openat2, AT_FDCWD, "a", &how, sizeof how);
    if (fd < 0 && errno == ENOSYS) unsupported("openat2", errno);
    CHECK(CALL(stat, "a", &status) == 0 && CALL(lstat, "a", &status) == 0);
    CHECK(CALL(fchdir, top) == 0 && CALL(fstat, fd, &status) == 0);
    CHECK(CALL(newfstatat, d, "a", &status, 0) == 0);
    CHECK(CALL(statx, AT_FDCWD, "d/a", 0, STATX_TYPE, &extended) == 0);
    how.resolve = RESOLVE_IN_ROOT;
    CHECK(CALL(openat2, d, "/a", &how, sizeof how) >= 0);
    CHECK(CALL(getdents64, d, memory, 4096) > 0);
    CHECK(CALL(rename, "d/a", "b") == 0 && CALL(renameat2, top, "b", d, "c", 0) == 0);
    CHECK(CALL(unlinkat, d, "c", 0) == 0 && CALL(rmdir, "e") == 0);
    CHECK(CALL(unlink, "missing") == -1 && errno == ENOENT);
    CHECK(CALL(openat2, d, "a", forbidden(), sizeof how) == -1 && errno == EFAULT);
    CHECK(CALL(open, forbidden(), O_RDONLY) == -1 && errno == EFAULT);
    CHECK(CALL(stat, "d", forbidden()) == -1 && errno == EFAULT);
}

/* Five bytes go to "a", by five descriptors, and more to what then gets their numbers. */
SCENARIO(descriptors) {
    int fd = create("a");
    int copies[] = {fd, CALL(dup, fd), CALL(dup2, fd, 20), CALL(dup3, fd, 21, 0), CALL(fcntl, fd, F_DUPFD, 22L)};
    for (size_t i = 0; i < COUNT(copies); i++) CHECK(write(copies[i], memory, 1) == 1);
    CHECK(CALL(close, fd) == 0 && CALL(memfd_create, "m", 0) == fd && write(fd, memory, 9) == 9);
    if (CALL(close_range, 20, 22, 0) != 0) unsupported("close_range", errno);
    CHECK(write(21, memory, 1) == -1 && errno == EBADF);
}

/* A child moves the position that it shares with its parent. */
SCENARIO(forked) {
    int fd = create("a");
    CHECK(write(fd, memory, 10) == 10);
    pid_t child = OPTION ? CALL(clone, SIGCHLD, NULL, NULL, NULL, 0L) : CALL(fork);
    if (child == 0) CALL(exit_group, write(fd, memory, 10) != 10);
    reap(child);
    CHECK(write(fd, memory, 10) == 10);
    CALL(exit_group, 0);
}

SCENARIO(replaced) {
    CHECK(write(create("a"), memory, 10) == 10);
    CHECK(CALL(execve, "missing", (char *[]){"missing", NULL}, environ) == -1 && errno == ENOENT);
    CHECK(write(create("a"), memory, 10) == 10);
    CALL(execve, "/bin/true", (char *[]){"true", NULL}, (char *[]){NULL});
    CHECK(0);
}

/* The sixth argument, which is on the stack, is the bit set. */
SCENARIO(passed_on) {
    int word = 0;
    CHECK(CALL(futex, &word, FUTEX_WAKE_BITSET, 1, NULL, NULL, 0) == -1 && errno == EINVAL);
    CHECK(CALL(futex, &word, FUTEX_WAKE_BITSET, 1, NULL, NULL, 1) == 0 && errno == EINVAL);
    CHECK(CALL(getpid) == getpid());
    CHECK(syscall(-1) == -1 && errno == ENOSYS && syscall(100000) == -1 && errno == ENOSYS);
}
