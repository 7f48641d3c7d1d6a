/* What a program can see of its own state, and calls that it gets wrong. */
#include <dirent.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "../scenario.h"

#define SHOW(call) (errno = 0, result = (long)(call), printf("%s: %ld %d\n", #call, result, errno))

static void try_pointer(void *bad) {
    static int fd, copy;
    if (!fd) fd = open("a", O_RDWR), copy = open("b", O_RDWR | O_CREAT, 0666);
    long result;
    struct stat status;
    struct statx more;
    struct iovec vector = {bad, 1};
    SHOW(open(bad, O_RDONLY)), SHOW(openat(fd, bad, O_RDONLY)), SHOW(creat(bad, 0666));
    SHOW(open(bad, O_TMPFILE | O_RDONLY, 0)), SHOW(fopen(bad, "r")), SHOW(fopen(bad, "?"));
    SHOW(read(fd, bad, 1)), SHOW(write(fd, bad, 1)), SHOW(pread(fd, bad, 1, 0));
    SHOW(pwrite(fd, bad, 1, 0)), SHOW(readv(fd, bad, 1)), SHOW(writev(fd, bad, 1));
    SHOW(readv(fd, &vector, 1)), SHOW(preadv(fd, bad, 1, 0)), SHOW(pwritev2(fd, bad, 1, 0, 0));
    SHOW(readv(fd, bad, 0)), SHOW(readv(fd, bad, 2000)), SHOW(preadv(fd, bad, 1, -1));
    SHOW(stat(bad, &status)), SHOW(stat("a", bad)), SHOW(lstat(bad, &status)), SHOW(fstat(fd, bad));
    SHOW(fstatat(fd, bad, &status, -1)), SHOW(statx(AT_FDCWD, bad, 0, 0, &more));
    SHOW(statx(AT_FDCWD, "a", 0, 0, bad)), SHOW(access(bad, R_OK)), SHOW(access(bad, -1));
    SHOW(unlink(bad)), SHOW(unlinkat(fd, bad, -1)), SHOW(mkdir(bad, 0777)), SHOW(rmdir(bad));
    SHOW(rename(bad, "c")), SHOW(rename("absent", bad)), SHOW(rename(bad, bad)), SHOW(chdir(bad));
    SHOW(truncate(bad, 0)), SHOW(truncate(bad, -1)), SHOW(link("a", bad)), SHOW(symlink(bad, "c"));
    SHOW(readlink(bad, (char *)&more, 0)), SHOW(chmod(bad, 0)), SHOW(execve(bad, bad, bad));
    SHOW(sendfile(copy, fd, bad, 1)), SHOW(copy_file_range(fd, bad, copy, bad, 1, 0));
    SHOW(splice(fd, bad, copy, bad, 1, 0)), SHOW(fcntl(fd, F_SETLK, bad));
    SHOW(syscall(SYS_io_submit, 0, 1, bad)), SHOW(syscall(SYS_io_getevents, 0, 1, 1, bad, bad));
    SHOW(syscall(SYS_io_uring_setup, 1, bad)), SHOW(syscall(SYS_getdents64, fd, bad, 100));
    SHOW(read(-1, bad, 1)), SHOW(read(2147483647, bad, 1)), SHOW(close(-1)), SHOW(dup2(fd, -1));
}

SCENARIO(bad_pointers) {
    append("a", 10);
    char *edge = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(munmap(edge + 4096, 4096) == 0 && mprotect(edge, 4096, PROT_NONE) == 0);
    try_pointer((void *)8);
    try_pointer(edge);
}

SCENARIO(tmpfile) {
    struct stat status;
    umask(0);
    int fd = open(".", O_TMPFILE | O_WRONLY, 0641);
    if (fd < 0 && errno == EOPNOTSUPP) exit(77);
    put(fd, 10);
    CHECK(fstat(fd, &status) == 0);
    printf("%o\n", status.st_mode & 0777);
}

static void check_still_locked(void) {
    pid_t child = fork();
    if (child == 0) {
        struct flock lock = {.l_type = F_WRLCK};
        CHECK(fcntl(appender("a"), F_GETLK, &lock) == 0);
        _exit(lock.l_type == F_UNLCK);
    }
    reap(child);
}

SCENARIO(locks) {
    struct stat status;
    int fd = appender("a");
    CHECK(fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0);
    put(fd, 10);
    CHECK(stat("a", &status) == 0);
    check_still_locked();
    execl("/etc/passwd", "passwd", NULL);
    check_still_locked();
    execl(program, program, "still_locked", NULL);
}

SCENARIO(still_locked) { check_still_locked(); }

SCENARIO(dlerror) {
    append("a", 10);
    CHECK(dlerror() == NULL);
    CHECK(dlopen("libabsent.so", RTLD_NOW) == NULL);
    fclose(fopen("a", "r"));
    const char *message = dlerror();
    closedir(opendir("."));
    puts(message);
}

static void show_state(void) {
    char line[256];
    struct rlimit limit;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (strstr("SigBlk SigIgn SigCgt SigPnd ShdPnd Threads Umask", strtok(line, ":")))
            printf("%s:%s", line, strtok(NULL, ""));
    fclose(status);
    DIR *descriptors = opendir("/proc/self/fd");
    for (struct dirent *entry; (entry = readdir(descriptors));) puts(entry->d_name);
    closedir(descriptors);
    getrlimit(RLIMIT_NOFILE, &limit);
    printf("limit %ld, children %d\n", (long)limit.rlim_cur, waitpid(-1, NULL, WNOHANG));
}

SCENARIO(state) {
    show_state();
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, SIGUSR1), sigprocmask(SIG_BLOCK, &set, NULL);
    raise(SIGUSR1);
    append("a", 10);
    execl("/etc/passwd", "passwd", NULL);
    show_state();
    fflush(stdout);
    execl(program, program, "show_state", NULL);
}

SCENARIO(show_state) { show_state(); }
