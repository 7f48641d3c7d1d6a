/* Stands in for glibc 2.17's librt, whose reads and syncs pass the hooks but whose writes do not. */
#include <aio.h>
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

/* The real one calls this private name too. */
ssize_t __libc_pwrite(int fd, const void *buffer, size_t len, off_t offset);

int aio_write(struct aiocb *block) {
    void *buffer = (void *)block->aio_buf;
    return ended(block, __libc_pwrite(block->aio_fildes, buffer, block->aio_nbytes, block->aio_offset));
}

int aio_fsync(int how, struct aiocb *block) {
    return ended(block, (how == O_SYNC ? fsync : fdatasync)(block->aio_fildes));
}

int aio_cancel(int fd, struct aiocb *block) { return fd >= 0 && block ? AIO_ALLDONE : -1; }
