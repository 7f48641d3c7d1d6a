/* Stands in for glibc 2.17's librt, whose reads and syncs pass the hooks but whose writes do not. */
#include <aio.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

static int ended(struct aiocb *block, ssize_t result) {
    block->__return_value = result;
    block->__error_code = 0;
    return 0;
}

int aio_read(struct aiocb *block) {
    void *buffer = (void *)block->aio_buf;
    return ended(block, pread(block->aio_fildes, buffer, block->aio_nbytes, block->aio_offset));
}

int aio_fsync(int how, struct aiocb *block) {
    /* As in glibc, a sync comes after the writes before it. */
    int (*next)(int, struct aiocb *) = dlsym(RTLD_NEXT, "aio_fsync");
    int (*suspend)(struct aiocb **, int, void *) = dlsym(RTLD_NEXT, "aio_suspend");
    if (next(how, block) != 0 || suspend(&block, 1, NULL) != 0) return -1;
    return ended(block, (how == O_SYNC ? fsync : fdatasync)(block->aio_fildes));
}
