/* streams SCENARIO: uses streams on the file `a`. Built with -O2, so that getc_unlocked and
 * putc_unlocked are inlined. What it writes is in the file; what it reads, it reads to the end. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { THREADS = 4, ROUNDS = 20000 };

static FILE *stream;
static char line[256];

static void put_inline(int count) {
    while (count--) CHECK(putc_unlocked('x', stream) == 'x');
}

static void in_threads(int count, void *(*work)(void *)) {
    pthread_t threads[THREADS];
    for (long i = 0; i < count; i++) CHECK(!pthread_create(&threads[i], NULL, work, (void *)i));
    for (int i = 0; i < count; i++) CHECK(!pthread_join(threads[i], NULL));
}

static void *idle(void *unused) { return unused; }

static void *put_some(void *unused) {
    put_inline(100);
    return unused;
}

static void *put_by_calls(void *unused) {
    for (int i = 0; i < ROUNDS; i++)
        CHECK(fputs("ab", stream) >= 0 && fprintf(stream, "%3d", i % 9) == 3 && fputc('c', stream));
    return unused;
}

static void *put_locked(void *unused) {
    for (int i = 0; i < ROUNDS; i++) {
        flockfile(stream);
        put_inline(2);
        flockfile(stream);
        CHECK(fputs("abc", stream) >= 0);
        funlockfile(stream);
        put_inline(1);
        funlockfile(stream);
    }
    return unused;
}

static void *put_either_way(void *index) {
    return ((long)index % 2 ? put_locked : put_by_calls)(NULL);
}

static void *get_locked(void *unused) {
    for (int byte = 0; byte != EOF; funlockfile(stream)) {
        flockfile(stream);
        for (int i = 0; i < 7 && byte != EOF; i++) byte = getc_unlocked(stream);
    }
    return unused;
}

static void *get_lines(void *unused) {
    char own[64];
    while (fgets(own, sizeof own, stream)) {}
    return unused;
}

static void *get_either_way(void *index) {
    return ((long)index % 2 ? get_locked : get_lines)(NULL);
}

static void *scan(void *unused) {
    int number;
    while (fscanf(stream, "%d\n", &number) == 1) {}
    return unused;
}

static ssize_t swallow(void *cookie, const char *bytes, size_t size) {
    (void)cookie, (void)bytes;
    return size;
}

static void without_files(void) {
    char *text;
    size_t size;
    FILE *others[] = {fmemopen(line, sizeof line, "w+"), open_memstream(&text, &size),
                      fopencookie(NULL, "w", (cookie_io_functions_t){.write = swallow})};
    for (size_t i = 0; i < COUNT(others); i++) {
        CHECK(others[i] && fprintf(others[i], "%50d", 1) == 50 && putc_unlocked('x', others[i]));
        CHECK(fflush(others[i]) == 0 && fclose(others[i]) == 0);
    }
}

static pid_t fork_by_number(void) { return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0); }

/* The child has the stream too, with all that was read inline since the last call. */
static void fork_and_exit(pid_t (*spelling)(void)) {
    int status;
    for (int i = 0; i < 100; i++) CHECK(getc_unlocked(stream) != EOF);
    if (spelling() == 0) exit(0);
    CHECK(wait(&status) > 0 && status == 0);
}

static void exit_at_once(int number) { exit(number - SIGSEGV); }

/* As if another thread called exit when this one's call had got half way. */
static void exit_during_a_call(void) {
    char *unreadable = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, exit_at_once);
    CHECK(fputs("abc", stream) >= 0);
    fprintf(stream, "half%s", unreadable);
}

static const char *scenario;
static int is(const char *name) { return strcmp(scenario, name) == 0; }

static void writing(void) {
    if (is("put_inline")) put_inline(10000);
    else if (is("put_mixed"))
        for (int i = 0; i < 1000; i++) {
            put_inline(7);
            CHECK(fputs("abc", stream) >= 0 && fprintf(stream, "%2d", 1) == 2);
            if (i % 100 == 0) CHECK(fflush(stream) == 0);
        }
    else if (is("put_and_exit")) put_inline(5000), exit(0);
    else if (is("put_and_exit_during_a_call")) exit_during_a_call();
    else if (is("put_and_flush_all"))
        for (int i = 0; i < 10; i++) {
            put_inline(100 + 10 * i);
            CHECK(fflush(NULL) == 0);
        }
    else if (is("put_and_flush_all_elsewhere")) {
        in_threads(1, put_some);
        CHECK(fflush(NULL) == 0);
        put_inline(150);
    } else if (is("put_and_hand_over")) {
        in_threads(1, put_some);
        CHECK(fputs("abc", stream) >= 0);
        put_inline(50);
    } else if (is("put_after_threads")) in_threads(THREADS, put_by_calls), put_inline(10);
    else if (is("put_threads")) in_threads(THREADS, put_by_calls);
    else if (is("put_threads_locked")) in_threads(THREADS, put_locked);
    else if (is("put_threads_either_way")) in_threads(THREADS, put_either_way);
    else if (is("put_beside_memory_streams")) put_inline(3), without_files(), put_inline(4);
    else if (is("put_across_dup2")) {
        put_inline(30);
        CHECK(fflush(stream) == 0 && dup2(creat("b", 0644), fileno(stream)) >= 0);
        put_inline(70);
    } else CHECK(!"a known scenario");
}

static void reading(void) {
    int byte;
    if (is("get_inline"))
        while (getc_unlocked(stream) != EOF) {}
    else if (is("get_mixed"))
        while (getc_unlocked(stream) != EOF && fgets(line, 4, stream) && fread(line, 1, 5, stream)) {}
    else if (is("get_and_push_back"))
        for (long i = 0; (byte = getc_unlocked(stream)) != EOF; i++) {
            /* Another byte than was read takes a buffer of its own. */
            if (i % 3 == 0) CHECK(ungetc(i % 2 ? byte : '#', stream) != EOF);
        }
    else if (is("get_lines")) get_lines(NULL);
    else if (is("get_threads")) in_threads(THREADS, get_lines);
    else if (is("get_threads_locked")) in_threads(THREADS, get_locked);
    else if (is("get_threads_either_way")) in_threads(THREADS, get_either_way);
    else if (is("get_threads_scanning")) in_threads(THREADS, scan);
    else if (is("get_and_fork_among_threads")) in_threads(1, idle), fork_and_exit(fork);
    else if (is("get_and_fork_without_handlers")) fork_and_exit(_Fork);
    else if (is("get_and_fork_by_number")) fork_and_exit(fork_by_number);
    else if (is("get_some_and_exit")) {
        for (int i = 0; i < 5000; i++) CHECK(getc_unlocked(stream) != EOF);
        exit(0);
    } else CHECK(!"a known scenario");
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    scenario = argv[1];
    int writes = scenario[0] == 'p';
    CHECK((stream = fopen("a", writes ? "w" : "r")));
    (writes ? writing : reading)();
    CHECK(fclose(stream) == 0);
    return 0;
}
