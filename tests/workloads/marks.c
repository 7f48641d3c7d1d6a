/* Marks phases through the header. `marks` runs to its end, and `marks hang` waits inside a phase. */
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../include/iolens.h"

static char block[1000];

static void *leave_inside(void *unused) {
    iolens_phase_begin("thread");
    return unused;
}

static void recurse(int depth) {
    iolens_phase_begin("deep");
    if (depth > 1) recurse(depth - 1);
    iolens_phase_end();
}

int main(int argc, char **argv) {
    (void)argv;
    int file = open("data", O_RDWR | O_CREAT, 0600);
    errno = EDOM;
    iolens_phase_end();
    iolens_phase_begin("all");
    assert(errno == EDOM && !dlerror());
    /* Thousands of these fall into one time bin. */
    for (int step = 0; step < 3000; step++) {
        iolens_phase_begin("store");
        assert(pwrite(file, block, 1000, 0) == 1000);
        iolens_phase_end();
        iolens_phase_begin("fetch");
        assert(pread(file, block, 10, 0) == 10);
        iolens_phase_end();
    }
    iolens_phase_begin("rest");
    usleep(300000);
    iolens_phase_end();
    recurse(300);
    if (fork() == 0) {
        iolens_phase_end();
        _exit(0);
    }
    wait(NULL);
    pthread_t thread;
    assert(!pthread_create(&thread, NULL, leave_inside, NULL) && !pthread_join(thread, NULL));
    assert(pwrite(file, block, 7, 0) == 7);
    if (argc > 1) {
        iolens_phase_begin("hang");
        printf("%d\n", getpid());
        fflush(stdout);
        pause();
    }
    iolens_phase_end();
    assert(pwrite(file, block, 500, 0) == 500);
}
