/* endings SCENARIO: ways to end, or to start a program, that the library must not disturb. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include "scenario.h"

static ssize_t write_and_close(void *inner, const char *bytes, size_t size) {
    CHECK(fwrite(bytes, 1, size, inner) == size && fclose(inner) == 0);
    return size;
}

static FILE *wrapped(FILE *inner) {
    return fopencookie(inner, "w", (cookie_io_functions_t){.write = write_and_close});
}

static ssize_t pass_on(void *inner, const char *bytes, size_t size) {
    return fwrite(bytes, 1, size, inner);
}

/* Each cookie closes the next stream in libc's list. The last has no bytes until the exit. */
SCENARIO(cookies) {
    FILE *inner = wrapped(fopen("c", "w"));
    fputs("12345", fopencookie(inner, "w", (cookie_io_functions_t){.write = pass_on}));
    fputs("12345", wrapped(wrapped(fopen("b", "w"))));
    fputs("12345", wrapped(fopen("a", "w")));
}

static void start_true(int number) {
    char *arguments[] = {"true", NULL}, *bare[] = {getenv("LD_PRELOAD") - strlen("LD_PRELOAD="), NULL};
    int status;
    if (word_is("in-place") || fork() == 0) {
        if (word_is("execvp")) execvp("true", arguments);
        execve("/bin/true", arguments, word_is("bare") ? bare : environ);
        _exit(number);
    }
    _exit(wait(&status) < 0 || status != 0);
}

/* small_stack execve|execvp|bare|in-place: a handler has 768 bytes beside the kernel's frame. */
SCENARIO(small_stack) {
    size_t frame = getauxval(AT_MINSIGSTKSZ), guard = 64 << 10;
    char *room = mmap(NULL, 2 * guard, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    stack_t stack = {room + guard, 0, frame ? frame + 768 : 8192};
    append("a", 5);
    CHECK(mprotect(room, guard, PROT_NONE) == 0 && sigaltstack(&stack, NULL) == 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = start_true, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
}

/* is_locked FILE */
SCENARIO(is_locked) {
    struct flock lock = {.l_type = F_WRLCK};
    CHECK(fcntl(open(words[0], O_RDONLY), F_OFD_GETLK, &lock) == 0 && lock.l_type == F_RDLCK);
}

/* lock spawn|exec|later PROGRAM: locks a copy of this program, which then looks for the lock. */
SCENARIO(lock) {
    char *arguments[] = {words[1], "is_locked", words[1], NULL};
    pid_t child;
    CHECK(fcntl(open(words[1], O_RDONLY), F_SETLK, &(struct flock){.l_type = F_RDLCK}) == 0);
    if (word_is("later")) execl(program, program, "run", words[1], "is_locked", words[1], NULL);
    if (word_is("exec")) execv(words[1], arguments);
    CHECK(word_is("spawn") && posix_spawn(&child, words[1], NULL, NULL, arguments, environ) == 0);
    reap(child);
}

SCENARIO(run) { CHECK(execv(words[0], words) == 0); }

SCENARIO(write) { append(words[0], 5); }

static void *deny(void *number) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, (long)number, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(steps), steps}) == 0);
    return NULL;
}

SCENARIO(reap_all) {
    int reaped = 0;
    if (fork() == 0) _exit(0);
    while (waitpid(-1, NULL, __WALL) > 0) reaped++;
    CHECK(errno == ECHILD && reaped == 1);
}

/* all_children plain|subreaper [exec] */
SCENARIO(all_children) {
    append("a", 5);
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, word_is("subreaper")) == 0);
    deny((void *)SYS_flock);
    if (words[1]) execl(program, program, "reap_all", NULL);
    scenario_reap_all();
}

static volatile int sigchlds;

static void count_sigchld(int number) { sigchlds += number == SIGCHLD; }

/* no_child libc|wait4|waitid: a wait for all children finds none, and raises no signal. */
SCENARIO(no_child) {
    siginfo_t info;
    signal(SIGCHLD, count_sigchld);
    alarm(20);
    if (word_is("libc")) CHECK(waitpid(-1, NULL, __WALL) == -1);
    if (word_is("wait4")) CHECK(syscall(SYS_wait4, -1, NULL, __WALL, NULL) == -1);
    if (word_is("waitid")) CHECK(syscall(SYS_waitid, P_ALL, 0, &info, WEXITED | __WALL, NULL) == -1);
    CHECK(errno == ECHILD && sigchlds == 0);
}

/* childless_subreaper libc|wait4|waitid [exec] */
SCENARIO(childless_subreaper) {
    append("a", 5);
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    deny((void *)SYS_symlinkat);
    if (words[1]) execl(program, program, "no_child", words[0], NULL);
    scenario_no_child();
}

SCENARIO(large) {
    size_t size = 96 << 20;
    char *mapped = malloc(size), *heap = sbrk(size);
    memset(mapped, 1, size), memset(heap, 1, size);
    append("a", 5);
    deny((void *)SYS_symlinkat);
    await_test();
    CHECK(mapped[size / 2] == 1 && heap[size / 2] == 1);
}

/* other_thread system|popen|spawn|exec */
SCENARIO(other_thread) {
    char *arguments[] = {program, "write", "a", NULL}, command[4096];
    pid_t child;
    CHECK(pthread_join(thread_of(deny, (void *)SYS_openat), NULL) == 0);
    snprintf(command, sizeof command, "%s write a", program);
    if (word_is("system")) CHECK(system(command) == 0);
    if (word_is("popen")) CHECK(pclose(popen(command, "r")) == 0);
    if (word_is("exec")) CHECK(execv(program, arguments) == 0);
    if (word_is("spawn")) CHECK(!posix_spawn(&child, program, NULL, NULL, arguments, environ) && !status_of(child));
}

static int full[2];

static void *outlast_the_hold(void *unused) {
    static char bytes[1 << 16];
    int other[2];
    usleep(300 * 1000);
    if (word_is("file")) append("late", 5);
    else CHECK(usleep(1200 * 1000) == 0 && pipe(other) == 0 && write(other[1], "", 1) == 1 && close(other[1]) == 0);
    CHECK(read(full[0], bytes, sizeof bytes) > 0);
    return unused;
}

/* slow_exit file|pipe: libc's last flush waits for a thread, which first uses one of these. */
SCENARIO(slow_exit) {
    append("a", 5);
    CHECK(pipe(full) == 0 && dup2(full[1], 1) == 1 && fcntl(1, F_SETFL, O_NONBLOCK) == 0);
    while (write(1, (char[4096]){0}, 4096) > 0) {}
    CHECK(fcntl(1, F_SETFL, 0) == 0 && printf("x") == 1);
    thread_of(outlast_the_hold, NULL);
}

static sigjmp_buf back;

static void jump_inside(int number) {
    jmp_buf here;
    if (!_setjmp(here)) _longjmp(here, number);
}

static void jump_out(int number) { siglongjmp(back, number); }

/* inner_jump COUNT [out]: so many writes raise a signal whose handler jumps but returns. */
SCENARIO(inner_jump) {
    int fd = appender("a");
    put(fd, 5);
    CHECK(ftruncate(fd, 1L << 32) == 0 && setrlimit(RLIMIT_FSIZE, &(struct rlimit){1L << 32, 1L << 32}) == 0);
    signal(SIGXFSZ, jump_inside);
    for (int count = atoi(words[0]); count--;) CHECK(write(fd, "x", 1) < 0);
    signal(SIGXFSZ, jump_out);
    if (words[1] && !sigsetjmp(back, 1)) CHECK(write(fd, "x", 1) == 0);
}

/* time_out flock|fcntl|fifo */
SCENARIO(time_out) {
    int fd = appender("a"), other = appender("a");
    struct flock lock = {.l_type = F_WRLCK};
    put(fd, 5);
    CHECK(flock(fd, LOCK_EX) == 0 && fcntl(fd, F_OFD_SETLK, &lock) == 0 && mkfifo("fifo", 0600) == 0);
    signal(SIGALRM, jump_out);
    if (sigsetjmp(back, 1)) return;
    ualarm(200 * 1000, 0);
    if (word_is("flock")) flock(other, LOCK_EX);
    if (word_is("fcntl")) fcntl(other, F_SETLKW, &lock);
    if (word_is("fifo")) open("fifo", O_RDONLY);
    CHECK(!"a time-out");
}

SCENARIO_MAIN
