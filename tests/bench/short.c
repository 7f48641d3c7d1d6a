/* Times whole runs of a command under several preloads, which take turns.
 *
 *   short ROUNDS BYTES PRELOAD... -- COMMAND...
 *
 * prints a line per round, with the nanoseconds from spawning to reaping under each preload. An
 * empty PRELOAD is none. Output and errors go to one pipe, so that `cat` must read and write, and
 * there must be just BYTES of them.
 *
 *   short forks COUNT FILE
 *
 * is a command to time: it reads FILE, and then forks COUNT children that exit at once.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "timing.h"

static char bytes[1 << 16];

static void reap(pid_t pid) {
    int status;
    if (waitpid(pid, &status, 0) != pid || status != 0) errx(1, "a process failed");
}

static int forks(int count, const char *path) {
    int fd = open(path, O_RDONLY);
    if (read(fd, bytes, sizeof bytes) <= 0 || close(fd)) err(1, "%s", path);
    while (count--) {
        pid_t pid = fork();
        if (pid == 0) exit(0);
        reap(pid);
    }
    return 0;
}

static long run(const char *preload, char **command, long expected) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK)) err(1, "pipe");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], 1);
    posix_spawn_file_actions_adddup2(&actions, ends[1], 2);
    *preload ? setenv("LD_PRELOAD", preload, 1) : unsetenv("LD_PRELOAD");

    pid_t pid;
    long start = now();
    if (posix_spawn(&pid, command[0], &actions, NULL, command, environ))
        errx(1, "cannot start %s", command[0]);
    reap(pid);
    long elapsed = now() - start;

    close(ends[1]);
    long count = read(ends[0], bytes, sizeof bytes - 1);
    if (count != expected)
        errx(1, "%s gave %ld bytes, not %ld: %.*s", preload, count, expected, (int)count, bytes);
    close(ends[0]);
    posix_spawn_file_actions_destroy(&actions);
    return elapsed;
}

int main(int argc, char **argv) {
    if (argc == 4 && !strcmp(argv[1], "forks")) return forks(atoi(argv[2]), argv[3]);
    int count = 0;
    while (3 + count < argc && strcmp(argv[3 + count], "--")) count++;
    if (count == 0 || 4 + count >= argc) errx(2, "usage: ROUNDS BYTES PRELOAD... -- COMMAND...");
    long times[count];
    int order[count];
    for (int round = atoi(argv[1]); round > 0; round--) {
        /* In a new order each time: a run pays for some of what the one before left the kernel. */
        for (int i = 0; i < count; i++) {
            int j = rand() % (i + 1);
            order[i] = i == j ? i : order[j];
            order[j] = i;
        }
        for (int i = 0; i < count; i++)
            times[order[i]] = run(argv[3 + order[i]], argv + 4 + count, atol(argv[2]));
        for (int i = 0; i < count; i++) printf("%ld%c", times[i], i + 1 < count ? ' ' : '\n');
    }
    return 0;
}
