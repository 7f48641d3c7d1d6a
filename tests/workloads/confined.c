/* Confines itself and does I/O, by the steps in its arguments. Every write is of 5 bytes.
 *
 *   begin                  gives up new privileges, as a filter needs
 *   action=kill|trap|errno, via=prctl|seccomp|all-threads    how the next filters answer, and get in
 *   allow=N,N  deny=N,N    a filter by system call numbers;  strict;  read-only, by libseccomp
 *   rejected               filters that the kernel does not take
 *   open=NAME  write  file=NAME  files=COUNT  scan=NAME    I/O; `write` goes to the last `open`, or to stdout
 *   children=COUNT         forks, one after another, that each do file=child.N
 *   in-child  in-thread  in-vfork    the steps up to `end` are taken there, and waited for
 *   daemon                 the other steps run in a child; `orphaned` there lets the parent end, and waits for that
 *   busy                   a thread that makes files until `join`, which prints how many
 *   exec  execve  spawn  system    the other steps run in a new image; execve's environment is the first
 *   jail                   an empty root folder, another user and no descriptors, as sshd's child has
 *   childless  is-first  exit-thread  kill */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <seccomp.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

#include "check.h"

static char *program, **first_environment, *via = "prctl", *value;
static unsigned action = SECCOMP_RET_KILL_PROCESS;
static int last = 1, up[2], down[2];
static pthread_t worker;
static atomic_int made, is_over;

static void file(const char *stem, int nth) {
    char name[64];
    snprintf(name, sizeof name, nth < 0 ? "%s" : "%s.%d", stem, nth);
    int fd = open(name, O_CREAT | O_WRONLY, 0600);
    CHECK(write(fd, "12345", 5) == 5 && close(fd) == 0);
}

static void filter(char *numbers, unsigned listed, unsigned others) {
    struct sock_filter steps[200] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
    struct sock_fprog whole = {1, steps};
    for (; *numbers; numbers += *numbers == ',') {
        steps[whole.len++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, strtol(numbers, &numbers, 10), 0, 1);
        steps[whole.len++] = (struct sock_filter)BPF_STMT(BPF_RET, listed);
    }
    steps[whole.len++] = (struct sock_filter)BPF_STMT(BPF_RET, others);
    int flags = !strcmp(via, "all-threads") ? SECCOMP_FILTER_FLAG_TSYNC : 0;
    CHECK(!strcmp(via, "prctl") ? prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &whole) == 0
                                : syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &whole) == 0);
}

static void read_only(void) {
    scmp_filter_ctx rules = seccomp_init(SCMP_ACT_ALLOW);
    CHECK(seccomp_rule_add(rules, action, SYS_openat, 1, SCMP_A2(SCMP_CMP_MASKED_EQ, O_ACCMODE, O_RDWR)) == 0);
    CHECK(seccomp_rule_add(rules, action, SYS_mmap, 1, SCMP_A3(SCMP_CMP_MASKED_EQ, 1, 1)) == 0);
    CHECK(seccomp_load(rules) == 0);
}

static void rejected(void) {
    struct sock_filter no_return[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, (void *)8) == -1 && errno == EFAULT);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){9, (void *)8}) == -1 && errno == EFAULT);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, no_return}) == -1 && errno == EINVAL);
}

static void *stay_busy(void *unused) {
    while (!is_over) file("busy", made++);
    return unused;
}

static void reap(void) {
    int status;
    CHECK(wait(&status) > 0 && status == 0);
}

static int is(char *step, const char *name) {
    size_t len = strlen(name);
    value = step + len + 1;
    return !strncmp(step, name, len) && (!step[len] || step[len] == '=');
}

static char **past_end(char **steps) {
    while (steps[1] && strcmp(*steps, "end")) steps++;
    return steps;
}

static void *take(void *first) {
    for (char **steps = first, *step; (step = *steps) && strcmp(step, "end"); steps++) {
        pthread_t thread;
        pid_t child;
        if (is(step, "action"))
            action = *value == 'k' ? SECCOMP_RET_KILL_PROCESS : *value == 't' ? SECCOMP_RET_TRAP : SECCOMP_RET_ERRNO | EPERM;
        else if (is(step, "begin")) CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
        else if (is(step, "via")) via = value;
        else if (is(step, "allow")) filter(value, SECCOMP_RET_ALLOW, action);
        else if (is(step, "deny")) filter(value, action, SECCOMP_RET_ALLOW);
        else if (is(step, "strict")) CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
        else if (is(step, "read-only")) read_only();
        else if (is(step, "rejected")) rejected();
        else if (is(step, "open")) CHECK((last = open(value, O_CREAT | O_WRONLY, 0600)) >= 0);
        else if (is(step, "write")) CHECK(write(last, "12345", 5) == 5);
        else if (is(step, "file")) file(value, -1);
        else if (is(step, "scan")) {
            FILE *stream = fopen(value, "r");
            CHECK(fscanf(stream, "%*s") == 0 && fclose(stream) == 0);
        } else if (is(step, "files"))
            for (int nth = 0, count = atoi(value); nth < count; nth++) file("many", nth);
        else if (is(step, "children"))
            for (int nth = 0, count = atoi(value); nth < count; nth++) {
                if (fork() == 0) file("child", nth), exit(0);
                reap();
            }
        else if (is(step, "in-child") || is(step, "in-vfork")) {
            if ((step[3] == 'c' ? fork() : vfork()) == 0) take(steps + 1), _exit(0);
            reap();
            steps = past_end(steps);
        } else if (is(step, "in-thread")) {
            CHECK(pthread_create(&thread, NULL, take, steps + 1) == 0 && pthread_join(thread, NULL) == 0);
            steps = past_end(steps);
        } else if (is(step, "daemon")) {
            CHECK(pipe(up) == 0 && pipe(down) == 0);
            if (fork() != 0) exit(read(up[0], &child, 1) != 1);
            CHECK(close(down[1]) == 0);
        } else if (is(step, "orphaned")) {
            CHECK(write(up[1], "", 1) == 1 && read(down[0], &child, 1) == 0);
        } else if (is(step, "busy")) {
            CHECK(pthread_create(&worker, NULL, stay_busy, NULL) == 0);
            while (made < 10) {}
        } else if (is(step, "join")) {
            for (int enough = made + 200; made < enough;) {}
            is_over = 1;
            CHECK(pthread_join(worker, NULL) == 0 && dprintf(1, "%d\n", made) > 0);
        } else if (is(step, "exec")) CHECK(!execv(program, steps));
        else if (is(step, "execve")) CHECK(!execve(program, steps, first_environment));
        else if (is(step, "spawn")) {
            CHECK(posix_spawn(&child, program, NULL, NULL, steps, first_environment) == 0);
            return reap(), NULL;
        } else if (is(step, "system")) {
            char command[4096];
            snprintf(command, sizeof command, "exec %s %s", program, *++steps);
            CHECK(system(command) == 0);
        } else if (is(step, "jail")) {
            CHECK(chroot(".") == 0 && setuid(65534) == 0);
            CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}) == 0);
        } else if (is(step, "childless")) CHECK(wait(NULL) == -1 && errno == ECHILD);
        else if (is(step, "is-first")) CHECK(getpid() == 1);
        else if (is(step, "exit-thread")) syscall(SYS_exit, 0);
        else if (is(step, "kill")) __builtin_trap();
        else CHECK(!"a step");
    }
    return NULL;
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    program = (char *)getauxval(AT_EXECFN), first_environment = environ;
#ifdef WITH_MPI
    MPI_Init(&argc, &argv);
#endif
    take(argv + 1);
#ifdef WITH_MPI
    MPI_Finalize();
#endif
}
