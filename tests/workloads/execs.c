/* execs SCENARIO: calls of `exec` that fail, programs that lose the preload, and inline exits. */
#include <spawn.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "scenario.h"

static char *no_variables[] = {NULL};

static int mappings(void) {
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int byte; (byte = fgetc(maps)) != EOF;) count += byte == '\n';
    CHECK(fclose(maps) == 0);
    return count;
}

enum { SPELLINGS = 11 };

static void exec_by(int spelling, char *path, char **arguments, char **variables) {
    int error, fd;
    switch (spelling) {
    case 0: execl(path, path, arguments[1], NULL); break;
    case 1: execlp(path, path, arguments[1], NULL); break;
    case 2: execle(path, path, arguments[1], NULL, variables); break;
    case 3: execv(path, arguments); break;
    case 4: execvp(path, arguments); break;
    case 5: execve(path, arguments, variables); break;
    case 6: execvpe(path, arguments, variables); break;
    case 7: execveat(AT_FDCWD, path, arguments, variables, 0); break;
    case 8: syscall(SYS_execve, path, arguments, variables); break;
    case 9: syscall(SYS_execveat, AT_FDCWD, path, arguments, variables, 0); break;
    default:
        if ((fd = open(path, O_PATH)) < 0) break;
        fexecve(fd, arguments, variables);
        error = errno, close(fd), errno = error;
    }
}

/* fail PATH ERRNO own|bare: 550 writes, each before an `exec` that fails. It prints how many
 * mappings the last 500 have added. */
SCENARIO(fail) {
    static char huge[200 << 10];
    int fd = appender("a"), error = atoi(words[1]), before = 0;
    char *arguments[] = {words[0], error == E2BIG ? memset(huge, 'x', sizeof huge - 1) : "", NULL};
    for (int round = 0; round < 550; round++) {
        int spelling = round % SPELLINGS;
        put(fd, 1);
        if (round == 50) before = mappings();
        /* These hand a file of unknown format to the shell. */
        if (error == ENOEXEC && (spelling == 1 || spelling == 4 || spelling == 6)) continue;
        exec_by(spelling, words[0], arguments, strcmp(words[2], "own") ? no_variables : environ);
        CHECK(errno == error);
    }
    printf("%d\n", mappings() - before);
    CHECK(fflush(stdout) == 0);
    if (words[3]) CHECK(execv(words[3], words + 3) == 0);
}

SCENARIO(bad_pointers) {
    char *arguments[] = {program, NULL}, *volatile bad = (char *)8, *variables[] = {bad, NULL};
    append("a", 1);
    CHECK(execve(bad, arguments, environ) < 0 && errno == EFAULT);
    CHECK(execve(program, (char **)bad, environ) < 0 && errno == EFAULT);
    CHECK(execve(program, arguments, (char **)bad) < 0 && errno == EFAULT);
    CHECK(execve(program, arguments, variables) < 0 && errno == EFAULT);
    append("a", 1);
}

/* start posix_spawn|posix_spawnp|system|vfork: a child without the preload. */
SCENARIO(start) {
    char *arguments[] = {"/bin/true", NULL};
    pid_t child;
    if (word_is("system")) {
        CHECK(unsetenv("LD_PRELOAD") == 0 && system("true") == 0);
        return;
    }
    if (word_is("vfork")) {
        if ((child = vfork()) == 0) execve("/bin/true", arguments, no_variables), _exit(1);
    } else if (word_is("posix_spawn")) {
        CHECK(posix_spawn(&child, "/bin/true", NULL, NULL, arguments, no_variables) == 0);
    } else {
        CHECK(posix_spawnp(&child, "true", NULL, NULL, arguments, no_variables) == 0);
    }
    reap(child);
}

static void inline_call(long number, long a, long b, long c) {
#ifdef __x86_64__
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a;
    register long x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
#endif
}

/* leave exit|exec|kill: one write, and then an end that passes no hook. */
SCENARIO(leave) {
    char *arguments[] = {"/bin/true", NULL};
    append("a", 10);
    if (word_is("exit")) inline_call(SYS_exit_group, 3, 0, 0);
    if (word_is("exec")) inline_call(SYS_execve, (long)*arguments, (long)arguments, (long)environ);
    raise(SIGKILL);
}

/* No hook sees any of it. */
SCENARIO(all_inline) {
    static char bytes[4 << 20];
    inline_call(SYS_write, STDOUT_FILENO, (long)bytes, sizeof bytes);
    inline_call(SYS_exit_group, 0, 0, 0);
}

/* await wait|waitpid|wait4|waitid: the parent of one that exits so. */
SCENARIO(await) {
    siginfo_t info;
    pid_t child = fork();
    if (child == 0) append("a", 10), inline_call(SYS_exit_group, 3, 0, 0);
    if (word_is("wait")) CHECK(wait(NULL) == child);
    if (word_is("waitpid")) CHECK(WEXITSTATUS(status_of(child)) == 3);
    if (word_is("wait4")) CHECK(wait4(-1, NULL, 0, NULL) == child);
    if (word_is("waitid")) CHECK(waitid(P_ALL, 0, &info, WEXITED) == 0 && info.si_status == 3);
}

/* Each child compacts the counts of those before it, which have ended and are not yet waited for. */
SCENARIO(await_late) {
    for (int children = 0; children < 40; children++) {
        int ends[2];
        char byte;
        CHECK(pipe(ends) == 0);
        if (fork() == 0) append("a", 10), inline_call(SYS_exit_group, 0, 0, 0);
        CHECK(close(ends[1]) == 0 && read(ends[0], &byte, 1) == 0 && close(ends[0]) == 0);
    }
    while (wait(NULL) > 0) {}
}

SCENARIO_MAIN
