/* Programs at their limits: of descriptors, of memory and of names. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "../scenario.h"

SCENARIO(plain) {
    errno = EDOM;
    int fd = appender("a");
    put(fd, 10);
    printf("descriptors %d %d, errno %d\n", fd, dup(fd), errno);
}

SCENARIO(close_all) {
    append("a", 1);
    if (word_is("closefrom")) closefrom(0);
    else if (word_is("close_range")) CHECK(close_range(0, ~0u, 0) == 0);
    else for (int fd = 0; fd < 1024; fd++) close(fd);
    CHECK(appender("a") == 0);
    char name[16];
    for (int i = 0; i < 500; i++) sprintf(name, "f%d", i), append(name, 1);
    put(0, 10);
}

/* no_descriptors first|exit soft|hard: pipes take them all, and are no counted call. */
SCENARIO(no_descriptors) {
    int ends[2], last = 0;
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, strcmp(words[1], "soft") ? 32 : 64}) == 0);
    if (word_is("exit")) append("a", 0);
    CHECK(pipe(ends) == 0);
    for (int fd; (fd = dup(ends[0])) >= 0;) last = fd;
    close(last);
    FILE *stream = fopen("b", "w");
    CHECK(stream && fileno(stream) == last);
    put(last, 10);
    fputs("flushed at exit", stream);
    CHECK(open("c", O_RDONLY) < 0 && errno == EMFILE);
}

SCENARIO(worker_without_descriptors_is_killed) {
    int fd = appender("a");
    put(fd, 1);
    pid_t child = fork();
    if (child == 0) {
        CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}) == 0);
        put(fd, 10);
        raise(SIGKILL);
    }
    status_of(child);
}

/* Leaves this many KiB of address space, before the first call or after it. */
SCENARIO(address_space) {
    static char output[256];
    setvbuf(stdout, output, _IOFBF, sizeof output);
    if (word_is("after")) append("a", 0);
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){64 << 20, 64 << 20}) == 0);
    size_t spare = (atol(words[1]) << 10) + 4096;
    void *room = mmap(NULL, spare, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t size = 32 << 20; size >= 4096; size /= 2)
        while (mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) {}
    munmap(room, spare);
    scenario_plain();
}

SCENARIO(mlockall) {
    if (mlockall(MCL_CURRENT | MCL_FUTURE) != 0) exit(77);
    append("a", 10);
    await_test();
}

SCENARIO(deleted_folder) {
    int top = open(".", O_PATH);
    CHECK(mkdir("gone", 0777) == 0 && chdir("gone") == 0 && rmdir("../gone") == 0);
    CHECK(open("x", O_WRONLY | O_CREAT, 0666) < 0 && errno == ENOENT);
    put(openat(top, "a", O_WRONLY | O_CREAT, 0666), 10);
    execl(program, program, "write_to", words[0], NULL);
}

SCENARIO(write_to) { append(words[0], 1); }

SCENARIO(deep) {
    static char name[201], too_long[20000];
    memset(name, 'd', 200);
    for (int i = 0; i < 30; i++) CHECK(mkdir(name, 0777) == 0 && chdir(name) == 0);
    append("a", 10);
    memset(too_long, 'x', sizeof too_long - 1);
    CHECK(open(too_long, O_RDONLY) < 0 && errno == ENAMETOOLONG);
    CHECK(unlink("a") == 0);
    for (int i = 0; i < 30; i++) CHECK(chdir("..") == 0 && rmdir(name) == 0);
}
