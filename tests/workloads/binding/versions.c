/* Calls whose oldest versions mean something else. With OLD it asks for those. */
#include <aio.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef OLD
__asm__(".symver posix_spawn,posix_spawn@GLIBC_2.2.5\n.symver posix_spawnp,posix_spawnp@GLIBC_2.2.5\n"
        ".symver nftw,nftw@GLIBC_2.2.5\n.symver lio_listio,lio_listio@GLIBC_2.2.5");
#endif

static int visit(const char *path, const struct stat *facts, int kind, struct FTW *where) { return 0; }

int main(void) {
    /* The old ones run a script that has no `#!`, and pass over a flag that they do not know. */
    for (int searches = 0; searches < 2; searches++) {
        char *arguments[] = {"./script", NULL};
        pid_t pid;
        int status = 0, error = (searches ? posix_spawnp : posix_spawn)(&pid, *arguments, 0, 0, arguments, environ);
        if (!error) waitpid(pid, &status, 0);
        printf("%d/%d ", error, WEXITSTATUS(status));
    }
    printf("%d ", nftw(".", visit, 4, FTW_PHYS | 64));
    struct aiocb block = {.aio_fildes = open("out", O_CREAT | O_WRONLY, 0600), .aio_lio_opcode = LIO_WRITE,
                          .aio_buf = "12345", .aio_nbytes = 5};
    printf("%d\n", lio_listio(LIO_WAIT, (struct aiocb *[]){&block}, 1, NULL));
    while (aio_error(&block) == EINPROGRESS) usleep(1000);
    return aio_return(&block) != 5;
}
