/* Touches mapped files by the steps in its arguments. With `random`, each touched page that is not
 * cached is one major fault that fetches that page alone.
 *
 *   map=NAME  map-rw=NAME  map-code=NAME    maps a whole file; the steps below act on the latest
 *   use=N                  makes the N-th mapping the latest
 *   random  drop           MADV_RANDOM; drops the file from the page cache
 *   touch=FROM,COUNT,STEP  loads from COUNT pages, FROM on and STEP apart, around the file's end
 *   store=FROM,COUNT       stores to COUNT pages
 *   msync  msync-inside  unmap  read=NAME    `read` takes a whole file by calls
 *   scratch=COUNT          takes so many minor faults
 *   compute=MS             runs for so much time on a core
 *   watched                waits until a helper has opened page-fault events, for which it goes on
 *                          faulting on the file `bait`
 *   settle                 waits until the helper has read the events so far
 *   in-child  in-thread    the steps up to `end` are taken there;  wait  waits for both
 *   forbid-events          forbids perf_event_open, and runs the other arguments as a command
 *   kill */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

static struct mapping {
    volatile char *start;
    size_t pages;
    int fd;
} mappings[64];
static int count;
static __thread struct mapping *latest;
static size_t page;
static pthread_t threads[8];
static int started;

static struct mapping *map(const char *name, int access) {
    struct stat file;
    struct mapping *new = &mappings[__atomic_fetch_add(&count, 1, __ATOMIC_RELAXED)];
    CHECK((new->fd = open(name, access & PROT_WRITE ? O_RDWR : O_RDONLY)) >= 0);
    CHECK(fstat(new->fd, &file) == 0);
    new->pages = file.st_size / page;
    CHECK((new->start = mmap(NULL, file.st_size, access, MAP_SHARED, new->fd, 0)) != MAP_FAILED);
    return new;
}

static void pause_for(long millis) {
    CHECK(nanosleep(&(struct timespec){millis / 1000, millis % 1000 * 1000000}, NULL) == 0);
}

static long millis_on_core(void) {
    struct timespec now;
    CHECK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now) == 0);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* The helper attaches to a thread once that has faulted, and nothing tells the thread when. */
static void await_helper(void) {
    struct mapping *bait = map("bait", PROT_READ);
    CHECK(madvise((void *)bait->start, bait->pages * page, MADV_RANDOM) == 0);
    for (int round = 0; round < 12; round++) {
        (void)bait->start[(gettid() * 12 + round) % bait->pages * page];
        pause_for(100);
    }
}

static void forbid_events(char **command) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(rules), rules}) == 0);
    CHECK(execv(command[0], command) == 0);
}

static void *take_steps(void *first);

static char **end_of(char **step) {
    while (strcmp(*step, "end") != 0) step++;
    return step;
}

static void *in_thread(void *first) {
    latest = &mappings[0];
    return take_steps(first);
}

static void *take_steps(void *first) {
    for (char **step = first; *step && strcmp(*step, "end") != 0; step++) {
        char *value = strchr(*step, '=') ? strchr(*step, '=') + 1 : "";
        size_t from = 0, number = 0, apart = 1;
        sscanf(value, "%zu,%zu,%zu", &from, &number, &apart);
#define IS(name) (strncmp(*step, name, strlen(name)) == 0 && strchr("=", (*step)[strlen(name)]))
        if (IS("map")) {
            latest = map(value, PROT_READ);
        } else if (IS("map-rw")) {
            latest = map(value, PROT_READ | PROT_WRITE);
        } else if (IS("map-code")) {
            latest = map(value, PROT_READ | PROT_EXEC);
        } else if (IS("use")) {
            latest = &mappings[from];
        } else if (IS("random")) {
            CHECK(madvise((void *)latest->start, latest->pages * page, MADV_RANDOM) == 0);
        } else if (IS("drop")) {
            CHECK(madvise((void *)latest->start, latest->pages * page, MADV_DONTNEED) == 0);
            CHECK(posix_fadvise(latest->fd, 0, 0, POSIX_FADV_DONTNEED) == 0);
        } else if (IS("touch")) {
            for (size_t n = 0; n < number; n++) (void)latest->start[(from + n * apart) % latest->pages * page];
        } else if (IS("store")) {
            for (size_t n = 0; n < number; n++) latest->start[(from + n) * page] = 1;
        } else if (IS("msync")) {
            CHECK(msync((void *)latest->start, latest->pages * page, MS_SYNC) == 0);
        } else if (IS("msync-inside")) {
            CHECK(msync((void *)(latest->start + page), page, MS_SYNC) == 0);
        } else if (IS("unmap")) {
            CHECK(munmap((void *)latest->start, latest->pages * page) == 0);
        } else if (IS("read")) {
            static char buffer[1 << 20];
            int fd = open(value, O_RDONLY);
            CHECK(fd >= 0);
            while (read(fd, buffer, sizeof buffer) > 0) continue;
        } else if (IS("scratch")) {
            for (size_t done = 0; done < from; done += 256) {
                char *room = mmap(NULL, 256 * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
                for (size_t n = 0; n < 256; n++) room[n * page] = 1;
                CHECK(munmap(room, 256 * page) == 0);
            }
        } else if (IS("compute")) {
            for (long until = millis_on_core() + from; millis_on_core() < until;) continue;
        } else if (IS("watched")) {
            await_helper();
        } else if (IS("settle")) {
            pause_for(600);
        } else if (IS("in-child")) {
            if (fork() == 0) take_steps(step + 1), _exit(0);
            step = end_of(step);
        } else if (IS("in-thread")) {
            CHECK(pthread_create(&threads[started++], NULL, in_thread, step + 1) == 0);
            step = end_of(step);
        } else if (IS("wait")) {
            while (started > 0) CHECK(pthread_join(threads[--started], NULL) == 0);
            for (int status; wait(&status) > 0;) CHECK(status == 0 || WIFSIGNALED(status));
        } else if (IS("forbid-events")) {
            forbid_events(step + 1);
        } else {
            CHECK(IS("kill") && raise(SIGKILL) == 0);
        }
    }
    return NULL;
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    page = sysconf(_SC_PAGESIZE);
    take_steps(argv + 1);
}
