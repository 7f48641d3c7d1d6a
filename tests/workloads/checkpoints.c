/* Five checkpoints of 4 MiB, each after 0.5 s of work, in pieces that take 10 ms each to prepare.
 * `checkpoints inline` writes them itself, and `checkpoints behind` leaves that to a thread. */
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void *save(void *step) {
    static char piece[4096];
    char name[32];
    snprintf(name, sizeof name, "state.%ld", (long)step);
    int file = open(name, O_WRONLY | O_CREAT, 0600);
    for (int nth = 0; nth < 1024; nth++) {
        if (nth % 64 == 0) usleep(10000);
        assert(write(file, piece, sizeof piece) == sizeof piece);
    }
    close(file);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t writers[5];
    int is_behind = argc > 1 && !strcmp(argv[1], "behind");
    for (long step = 0; step < 5; step++) {
        usleep(500000);
        if (is_behind)
            assert(!pthread_create(&writers[step], NULL, save, (void *)step));
        else
            save((void *)step);
    }
    usleep(500000);
    for (int step = 0; is_behind && step < 5; step++) pthread_join(writers[step], NULL);
}
