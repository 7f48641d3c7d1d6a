/* The ways in which processes and threads start and end. Each writes a size of its own. */
#include <spawn.h>
#include <stdatomic.h>
#include <sys/resource.h>

#include "scenario.h"

SCENARIO_MAIN

SCENARIO(append) { append(words[0], atol(words[1])); }
SCENARIO(print) { put(STDOUT_FILENO, 7); }

SCENARIO(fork) {
    int fd = appender("a");
    put(fd, 1);
    for (int i = 0; i < 3; i++) {
        pid_t child = word_is("_Fork") ? _Fork() : fork();
        if (child == 0) {
            put(fd, 10);
            pid_t grandchild = fork();
            if (grandchild == 0) put(fd, 100), exit(0);
            reap(grandchild);
            _exit(0);
        }
        reap(child);
    }
    put(fd, 1000);
}

SCENARIO(vfork) {
    int fd = appender("a"), out = appender("out");
    put(fd, 1);
    pid_t child = vfork();
    if (child == 0) {
        put(fd, 10);
        dup2(out, STDOUT_FILENO);
        close(fd);
        put(appender("b"), 20);
        execl(program, program, "print", NULL);
        _exit(1);
    }
    reap(child);
    put(fd, 100);
    CHECK(write(STDOUT_FILENO, "parent\n", 7) == 7);
}

SCENARIO(spawn) {
    char line[4200], *arguments[] = {program, "append", "a", "10", NULL};
    snprintf(line, sizeof line, "'%s' append a 10", program);
    pid_t child;
    append("a", 1);
    if (word_is("system")) CHECK(system(line) == 0);
    else if (word_is("popen")) CHECK(pclose(popen(line, "r")) == 0);
    else {
        __typeof__(posix_spawn) *spawn = word_is("posix_spawn") ? posix_spawn : posix_spawnp;
        CHECK(spawn(&child, program, NULL, NULL, arguments, environ) == 0);
        reap(child);
    }
    append("a", 100);
}

static void replace_with(char *path) {
    char *arguments[] = {path, "append", "a", "10", NULL};
    if (word_is("execl")) execl(path, path, "append", "a", "10", NULL);
    if (word_is("execlp")) execlp(path, path, "append", "a", "10", NULL);
    if (word_is("execle")) execle(path, path, "append", "a", "10", NULL, environ);
    if (word_is("execv")) execv(path, arguments);
    if (word_is("execvp")) execvp(path, arguments);
    if (word_is("execve")) execve(path, arguments, environ);
    if (word_is("execvpe")) execvpe(path, arguments, environ);
    if (word_is("execveat")) execveat(AT_FDCWD, path, arguments, environ, 0);
    if (word_is("fexecve")) fexecve(open(path, O_PATH), arguments, environ);
}

/* exec SPELLING root|child: two that fail, and then one that works. */
SCENARIO(exec) {
    int fd = appender("a");
    pid_t child = strcmp(words[1], "child") ? 0 : fork();
    if (child) return reap(child);
    put(fd, 1);
    replace_with("/usr/no-such-program");
    CHECK(errno == ENOENT || word_is("fexecve"));
    put(fd, 100);
    replace_with("/etc/passwd");
    CHECK(errno == EACCES);
    put(fd, 1000);
    replace_with(program);
    CHECK(!"replaced");
}

/* Returns in a child, once the parent has ended and the test has closed stdin. */
static void outlive_parent(void) {
    int ends[2];
    char byte;
    CHECK(pipe(ends) == 0);
    if (fork()) exit(0);
    close(ends[1]);
    CHECK(read(ends[0], &byte, 1) == 0);
    await_test();
}

/* unprofiled root|orphan PROGRAM */
SCENARIO(unprofiled) {
    append("a", 1);
    if (word_is("orphan")) outlive_parent();
    append("a", 100);
    execle(words[1], words[1], "append", "unseen", "10", NULL, (char *[]){NULL});
    CHECK(!"replaced");
}

static atomic_long written;
static atomic_bool stopping;

static void *keep_writing(void *fd) {
    while (!stopping) put((long)fd, 1), written++;
    return NULL;
}

static void exec_in_vain(void) {
    for (int i = 0; i < 5; i++) {
        for (long seen = written; written == seen;) sched_yield();
        CHECK(execl("/etc/passwd", "passwd", NULL) < 0);
    }
    stopping = 1;
}

SCENARIO(failed_exec_beside_thread) {
    pthread_t writer = thread_of(keep_writing, (void *)(long)appender("a"));
    exec_in_vain();
    pthread_join(writer, NULL);
}

SCENARIO(daemon) {
    append("a", 1);
    if (word_is("daemon")) {
        CHECK(daemon(1, 1) == 0);
        await_test();
    } else {
        if (fork()) exit(0);
        setsid();
        outlive_parent();
    }
    append("a", 10);
}

static void last_words(void) { append("a", 10); }

static void *outlive_main(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    return append("a", 100), NULL;
}

SCENARIO(leave) {
    atexit(last_words);
    at_quick_exit(last_words);
    append("a", 1);
    if (word_is("exit")) exit(3);
    if (word_is("_exit")) _exit(3);
    if (word_is("_Exit")) _Exit(3);
    if (word_is("quick_exit")) quick_exit(3);
    thread_of(outlive_main, (void *)pthread_self());
    pthread_exit(NULL);
}

static void *write_once(void *fd) { return put((long)fd, 3), NULL; }

SCENARIO(short_threads) {
    long fd = appender("a");
    for (int round = 0; round < 1000; round++) {
        pthread_t threads[4];
        for (int i = 0; i < 4; i++) threads[i] = thread_of(write_once, (void *)fd);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    }
    await_test();
}

/* die root|worker SIGNAL */
SCENARIO(die) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    int fd = appender("a"), number = atoi(words[1]);
    put(fd, 1);
    pid_t child = word_is("worker") ? fork() : 0;
    if (child == 0) {
        for (int i = 0; i < 5; i++) put(fd, 10);
        if (number == SIGABRT) abort();
        if (number == SIGSEGV) *(volatile char *)8 = 0;
        raise(number);
    }
    CHECK(WTERMSIG(status_of(child)) == number);
    put(fd, 100);
}

/* A root and three workers that have written, and wait. */
SCENARIO(tree) {
    int ends[2], fd = appender("a");
    char byte;
    CHECK(pipe(ends) == 0);
    put(fd, 1);
    for (int i = 0; i < 3; i++) {
        if (fork() == 0) {
            put(fd, 10), put(ends[1], 1);
            CHECK(read(STDIN_FILENO, &byte, 1) == 0);
            exit(0);
        }
        CHECK(read(ends[0], &byte, 1) == 1);
    }
    await_test();
    while (wait(NULL) > 0) {}
    put(fd, 100);
}

/* Under the neighbour, its sync never returns. */
SCENARIO(stuck) {
    int fd = appender("a");
    put(fd, 1);
    fsync(fd);
}

/* A worker that ends normally, and so compacts, after one that was killed. */
SCENARIO(relay) {
    append("a", 1);
    for (int i = 0; i < 2; i++) {
        pid_t child = fork();
        if (child == 0) {
            append("a", i ? 100 : 10);
            if (i == 0) raise(SIGKILL);
            exit(0);
        }
        status_of(child);
    }
}

/* This many processes append, and end at once. */
SCENARIO(crowd) {
    int gate[2];
    char byte;
    CHECK(pipe(gate) == 0);
    for (int i = atoi(words[0]); i > 0; i--) {
        if (fork()) continue;
        close(gate[1]);
        append("a", 10);
        CHECK(read(gate[0], &byte, 1) == 0);
        exit(0);
    }
    close(gate[1]);
    for (int status; wait(&status) > 0;) CHECK(status == 0);
}

/* epochs COUNT exit|terminate: four new workers for each, which use the same twenty files. */
SCENARIO(epochs) {
    int ends[2], terminate = strcmp(words[1], "terminate") == 0;
    char name[16], byte;
    CHECK(pipe(ends) == 0);
    for (int epoch = atoi(words[0]); epoch > 0; epoch--) {
        pid_t workers[4];
        for (int i = 0; i < 4; i++) {
            if ((workers[i] = fork())) continue;
            for (int file = 0; file < 5; file++) sprintf(name, "f%d", i * 5 + file), append(name, 10);
            put(ends[1], 1);
            while (terminate) pause();
            _exit(0);
        }
        for (int i = 0; i < 4; i++) CHECK(read(ends[0], &byte, 1) == 1);
        for (int i = 0; i < 4; i++) {
            if (terminate) kill(workers[i], SIGTERM);
            status_of(workers[i]);
        }
    }
    await_test();
}

static void *write_and_stay(void *barrier) {
    append("a", 1);
    if (barrier) pthread_barrier_wait(barrier), pause();
    return NULL;
}

/* turnover COUNT: beside 16 threads that stay, that many come and go, each at a new address. */
SCENARIO(turnover) {
    static _Alignas(4096) char stack[1 << 20];
    pthread_barrier_t barrier;
    CHECK(pthread_barrier_init(&barrier, NULL, 17) == 0);
    for (int i = 0; i < 16; i++) thread_of(write_and_stay, &barrier);
    pthread_barrier_wait(&barrier);
    for (int i = atoi(words[0]); i > 0; i--) {
        pthread_t thread;
        pthread_attr_t attributes;
        CHECK(pthread_attr_init(&attributes) == 0);
        CHECK(pthread_attr_setstack(&attributes, stack, sizeof stack - 64 * i) == 0);
        CHECK(pthread_create(&thread, &attributes, write_and_stay, NULL) == 0);
        CHECK(pthread_join(thread, NULL) == 0);
    }
    await_test();
}

/* files COUNT: links to a few files, as those are quick to make. */
SCENARIO(files) {
    char name[32];
    for (int i = 0; i < atoi(words[0]); i++) {
        sprintf(name, "sample-%06d", i);
        if (i % 1000 == 0) unlink("sample"), append("sample", 0);
        CHECK(link("sample", name) == 0);
        append(name, 1);
    }
    await_test();
}

SCENARIO(look_ups) {
    char name[64];
    for (int i = 0; i < 200000; i++) {
        sprintf(name, i % 2 ? "absent-%d" : "absent-%d/below", i);
        CHECK(access(name, F_OK) < 0);
    }
    await_test();
}

/* loader MIB: workers that write, and then a batch of this size in /dev/shm. */
SCENARIO(loader) {
    char name[32];
    for (int worker = 0; worker < 8; worker++) {
        pid_t child = fork();
        if (child == 0) {
            for (int i = 0; i < 500; i++) sprintf(name, "f%d", i), append(name, 1);
            _exit(0);
        }
        reap(child);
    }
    append("f0", 1);
    CHECK(posix_fallocate(appender("/dev/shm/batch"), 0, atol(words[0]) << 20) == 0);
}

/* change_user root|child|exec */
SCENARIO(change_user) {
    int fd = appender("a");
    put(fd, 1);
    pid_t child = word_is("root") ? 0 : fork();
    if (child) return reap(child), put(fd, 100);
    CHECK(setgid(65534) == 0 && setuid(65534) == 0);
    put(fd, 10);
    if (word_is("exec")) execl(program, program, "append", "b", "10", NULL);
    exit(word_is("exec"));
}
