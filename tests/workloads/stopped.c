// A worker uses the file `a` in the way that the argument names, and its parent then stops it.
#include <aio.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

static void work(const char *way) {
    static char byte;
    static struct aiocb request = {.aio_buf = &byte, .aio_nbytes = 1};
    FILE *stream = fopen("a", "r+");
    if (!strcmp(way, "request")) {
        request.aio_fildes = fileno(stream);
        aio_read(&request);
    } else if (strcmp(way, "flock")) {
        for (int n = 0; n < 10; n++)
            strcmp(way, "putc") ? getc_unlocked(stream) : putc_unlocked('x', stream);
    }
    if (!strcmp(way, "closed")) fclose(stream);
}

static int is_asleep(pid_t pid) {
    char name[64], state = 0;
    snprintf(name, sizeof name, "/proc/%d/stat", pid);
    FILE *stat = fopen(name, "r");
    if (fscanf(stat, "%*d %*s %c", &state) != 1) state = 0;
    fclose(stat);
    return state == 'S';
}

int main(int count, char **arguments) {
    int ready[2];
    char byte = 0;
    if (count != 2 || pipe(ready) || flock(open("a", O_RDONLY), LOCK_EX)) return 1;
    pid_t worker = fork();
    if (worker == 0) {
        work(arguments[1]);
        int file = open("a", O_RDONLY);
        if (write(ready[1], &byte, 1) != 1) return 1;
        if (!strcmp(arguments[1], "flock")) flock(file, LOCK_EX);
        pause();
    }
    if (read(ready[0], &byte, 1) != 1) return 1;
    while (!is_asleep(worker)) usleep(1000);
    return kill(worker, SIGTERM) || wait(NULL) != worker;
}
