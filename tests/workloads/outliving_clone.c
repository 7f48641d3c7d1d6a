// Writes `a` and ends. A clone in its memory waits for the file `go`, and then makes `lived`.
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

static char stack[1 << 20];

static int outlive(void *unused) {
    (void)unused;
    for (int naps = 0; naps < 3000 && access("go", F_OK); naps++)
        usleep(10000);
    return mkdir("lived", 0700);
}

int main(void) {
    if (write(open("a", O_WRONLY | O_CREAT, 0600), "x", 1) != 1)
        return 1;
    // The clone must not hold the pipes of whoever waits for this program.
    close(1), close(2);
    return clone(outlive, stack + sizeof stack, CLONE_VM | SIGCHLD, 0) < 0;
}
