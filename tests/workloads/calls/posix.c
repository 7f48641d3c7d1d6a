/* The POSIX verbs of `calls`. A transfer must move SIZE bytes, or MOVED where that is given.
 *
 *     open NAME [MODE]           for reading and writing; creates it, by default with 0644
 *     open_read NAME, close
 *     read|write|readv|writev SIZE [MOVED]
 *     pread|pwrite|preadv|pwritev|aio_read|aio_write SIZE OFFSET [MOVED]
 *     lio_read|lio_write SIZE OFFSET      two requests of SIZE, end to end, in one lio_listio
 *     seek OFFSET, dup SLOT, dup2 SLOT, fsync, fdatasync, mmap LENGTH
 *     stat|lstat NAME, fstat, rename OLD NEW, chdir FOLDER
 */
#include <aio.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "calls.h"

int descriptors[SLOTS];

static struct iovec pieces[1024];

/* Splits `size` into two or more pieces. They share one buffer, so a huge call needs no memory. */
static int split(long size) {
    const long most = 2 << 20;
    long piece = size / 2 + 1 < most ? size / 2 + 1 : most;
    char *base = buffer(piece);
    int count = 0;
    for (long left = size; left > 0 || count < 2; count++) {
        CHECK(count < (int)COUNT(pieces));
        pieces[count] = (struct iovec){base, left < piece ? left : piece};
        left -= pieces[count].iov_len;
    }
    return count;
}

static long await(struct aiocb *request) {
    const struct aiocb *list[] = {request};
    while (aio_error(request) == EINPROGRESS) aio_suspend(list, 1, NULL);
    return aio_return(request);
}

static long asynchronously(int (*start)(struct aiocb *), int fd, long size, long offset) {
    struct aiocb request = {
        .aio_fildes = fd, .aio_buf = buffer(size), .aio_nbytes = size, .aio_offset = offset};
    request.aio_sigevent.sigev_notify = SIGEV_NONE;
    CHECK(start(&request) == 0);
    return await(&request);
}

static long as_list(int opcode, int fd, long size, long offset) {
    struct aiocb requests[2], *list[] = {&requests[0], &requests[1]};
    for (int i = 0; i < 2; i++) {
        requests[i] = (struct aiocb){.aio_fildes = fd, .aio_lio_opcode = opcode,
                                     .aio_buf = buffer(size), .aio_nbytes = size,
                                     .aio_offset = offset + i * size};
        requests[i].aio_sigevent.sigev_notify = SIGEV_NONE;
    }
    CHECK(lio_listio(LIO_WAIT, list, 2, NULL) == 0);
    CHECK(await(&requests[0]) == size);
    return await(&requests[1]);
}

#define SIZE number(step, 0)
#define OFFSET number(step, 1)

static bool transfer_at_position(const struct step *step, int fd) {
    long moved;
    if (is(step, "read")) moved = read(fd, buffer(SIZE), SIZE);
    else if (is(step, "write")) moved = write(fd, buffer(SIZE), SIZE);
    else if (is(step, "readv")) moved = readv(fd, pieces, split(SIZE));
    else if (is(step, "writev")) moved = writev(fd, pieces, split(SIZE));
    else return false;
    CHECK(moved == number_or(step, 1, SIZE));
    return true;
}

static bool transfer_at_offset(const struct step *step, int fd) {
    long moved;
    if (is(step, "pread")) moved = pread(fd, buffer(SIZE), SIZE, OFFSET);
    else if (is(step, "pwrite")) moved = pwrite(fd, buffer(SIZE), SIZE, OFFSET);
    else if (is(step, "preadv")) moved = preadv(fd, pieces, split(SIZE), OFFSET);
    else if (is(step, "pwritev")) moved = pwritev(fd, pieces, split(SIZE), OFFSET);
    else if (is(step, "aio_read")) moved = asynchronously(aio_read, fd, SIZE, OFFSET);
    else if (is(step, "aio_write")) moved = asynchronously(aio_write, fd, SIZE, OFFSET);
    else if (is(step, "lio_read")) moved = as_list(LIO_READ, fd, SIZE, OFFSET);
    else if (is(step, "lio_write")) moved = as_list(LIO_WRITE, fd, SIZE, OFFSET);
    else return false;
    CHECK(moved == number_or(step, 2, SIZE));
    return true;
}

bool posix_step(const struct step *step) {
    int *fd = &descriptors[slot];
    const char *name = step->words[0];
    struct stat status;
    if (is(step, "open"))
        CHECK((*fd = open(name, O_RDWR | O_CREAT, (mode_t)number_or(step, 1, 0644))) >= 0);
    else if (is(step, "open_read")) CHECK((*fd = open(name, O_RDONLY)) >= 0);
    else if (is(step, "close")) CHECK(close(*fd) == 0);
    else if (is(step, "seek")) CHECK(lseek(*fd, number(step, 0), SEEK_SET) == number(step, 0));
    else if (is(step, "dup")) CHECK((descriptors[number(step, 0)] = dup(*fd)) >= 0);
    else if (is(step, "dup2"))
        CHECK((descriptors[number(step, 0)] = dup2(*fd, 200 + number(step, 0))) >= 0);
    else if (is(step, "fsync")) CHECK(fsync(*fd) == 0);
    else if (is(step, "fdatasync")) CHECK(fdatasync(*fd) == 0);
    else if (is(step, "mmap")) CHECK(mmap(NULL, SIZE, PROT_READ, MAP_SHARED, *fd, 0) != MAP_FAILED);
    else if (is(step, "stat")) CHECK(stat(name, &status) == 0);
    else if (is(step, "lstat")) CHECK(lstat(name, &status) == 0);
    else if (is(step, "fstat")) CHECK(fstat(*fd, &status) == 0);
    else if (is(step, "rename")) CHECK(rename(name, step->words[1]) == 0);
    else if (is(step, "chdir")) CHECK(chdir(name) == 0);
    else return transfer_at_position(step, *fd) || transfer_at_offset(step, *fd);
    return true;
}
