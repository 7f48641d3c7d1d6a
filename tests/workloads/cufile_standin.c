/* A stand-in for libcufile, for what the real one does only with a GPU. STANDIN_CUFILE says how it
 * moves data:
 *   direct   past libc, as GPUDirect Storage does
 *   thread   by pread and pwrite, on a thread and a descriptor of its own
 *   aio      by Linux AIO
 *   refuse   not at all: it registers no file, as the real one does not without udev
 * Nothing at an offset of 1 GiB or more can be read or written, and at 2 and 3 GiB it raises signals.
 * A batch runs as it is collected, last request first. Streams run at standin_run_streams(),
 * or with STANDIN_CUFILE_EAGER at once. */
#include <cufile.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

#define OK ((CUfileError_t){CU_FILE_SUCCESS, CUDA_SUCCESS})
#define INVALID ((CUfileError_t){CU_FILE_INVALID_VALUE, CUDA_SUCCESS})

struct file {
    int fd;
};

struct work {
    struct file *file;
    bool writes;
    char *buffer;
    size_t size;
    off_t offset;
    ssize_t result;
};

/* The job's descriptor may have O_DIRECT, which takes only aligned transfers. */
static int reopen(struct file *file) {
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file->fd);
    return open(path, O_RDWR);
}

static void *on_own_descriptor(void *argument) {
    struct work *w = argument;
    int fd = reopen(w->file);
    w->result = w->writes ? pwrite(fd, w->buffer, w->size, w->offset)
                          : pread(fd, w->buffer, w->size, w->offset);
    close(fd);
    return NULL;
}

static ssize_t by_aio(struct work w) {
    aio_context_t context = 0;
    struct io_event event;
    struct iocb block = {.aio_lio_opcode = w.writes ? IOCB_CMD_PWRITE : IOCB_CMD_PREAD,
                         .aio_fildes = w.file->fd,
                         .aio_buf = (size_t)w.buffer,
                         .aio_nbytes = w.size,
                         .aio_offset = w.offset},
                *list = &block;
    CHECK(syscall(SYS_io_setup, 1L, &context) == 0);
    CHECK(syscall(SYS_io_submit, context, 1L, &list) == 1);
    CHECK(syscall(SYS_io_getevents, context, 1L, 1L, &event, NULL) == 1);
    syscall(SYS_io_destroy, context);
    return event.res;
}

static ssize_t move(struct file *file, bool writes, const void *buffer, size_t size, off_t offset) {
    struct work work = {file, writes, (char *)buffer, size, offset, 0};
    const char *how = getenv("STANDIN_CUFILE");
    if (offset == 2L << 30) raise(SIGKILL);
    if (offset == 3L << 30) raise(SIGUSR1);
    if (offset >= 1L << 30) return -CU_FILE_INVALID_VALUE;
    if (!strcmp(how, "aio")) return by_aio(work);
    if (!strcmp(how, "thread")) {
        pthread_t thread;
        CHECK(!pthread_create(&thread, NULL, on_own_descriptor, &work));
        CHECK(!pthread_join(thread, NULL));
        return work.result;
    }
    int fd = reopen(file);
    long result = writes ? SYS_pwrite64 : SYS_pread64;
    register long at __asm__("r10") = offset;
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(fd), "S"(buffer), "d"(size), "r"(at)
                     : "rcx", "r11", "memory");
    close(fd);
    return result;
}

CUfileError_t cuFileDriverOpen(void) { return OK; }
CUfileError_t cuFileDriverClose(void) { return OK; }

CUfileError_t cuFileGetVersion(int *version) {
    *version = 1200;
    return OK;
}

/* KvikIO looks these up. */
CUfileError_t cuFileDriverGetProperties(CUfileDrvProps_t *properties) { return INVALID; }
CUfileError_t cuFileDriverSetPollMode(bool poll, size_t threshold) { return INVALID; }
CUfileError_t cuFileDriverSetMaxCacheSize(size_t size) { return INVALID; }
CUfileError_t cuFileDriverSetMaxPinnedMemSize(size_t size) { return INVALID; }
CUfileError_t cuFileStreamDeregister(CUstream stream) { return OK; }
#undef cuFileDriverClose
CUfileError_t cuFileDriverClose(void) { return OK; }

CUfileError_t cuFileHandleRegister(CUfileHandle_t *handle, CUfileDescr_t *description) {
    if (!strcmp(getenv("STANDIN_CUFILE"), "refuse"))
        return (CUfileError_t){CU_FILE_HANDLE_NOT_REGISTERED, CUDA_SUCCESS};
    /* It refuses an empty file. */
    if (lseek(description->handle.fd, 0, SEEK_END) == 0) return INVALID;
    struct file *file = *handle = malloc(sizeof *file);
    file->fd = description->handle.fd;
    return OK;
}

void cuFileHandleDeregister(CUfileHandle_t handle) { free(handle); }

CUfileError_t cuFileBufRegister(const void *base, size_t length, int flags) {
    return base && length && !flags ? OK : INVALID;
}

CUfileError_t cuFileBufDeregister(const void *base) { return base ? OK : INVALID; }

ssize_t cuFileRead(CUfileHandle_t file, void *base, size_t size, off_t offset, off_t within) {
    return move(file, false, (char *)base + within, size, offset);
}

ssize_t cuFileWrite(CUfileHandle_t file, const void *base, size_t size, off_t offset, off_t within) {
    return move(file, true, (const char *)base + within, size, offset);
}

/* These two call the exported functions, which must not count again. */
#define VECTORED(name, single)                                                                    \
    ssize_t name(CUfileHandle_t file, const CUfileIOVec_t *parts, size_t count, off_t offset,     \
                 unsigned flags) {                                                                \
        ssize_t total = flags;                                                                    \
        for (size_t i = 0; i < count; i++)                                                        \
            total += single(file, parts[i].base, parts[i].len, offset + total, 0);                \
        return total;                                                                             \
    }

VECTORED(cuFileReadv, cuFileRead)
VECTORED(cuFileWritev, cuFileWrite)

struct batch {
    CUfileIOParams_t list[64];
    unsigned left;
    bool canceled;
};

CUfileError_t cuFileBatchIOSetUp(CUfileBatchHandle_t *batch, unsigned count) {
    *batch = calloc(1, sizeof(struct batch));
    return count <= 64 ? OK : INVALID;
}

CUfileError_t cuFileBatchIOSubmit(CUfileBatchHandle_t handle, unsigned count,
                                  CUfileIOParams_t *list, unsigned flags) {
    struct batch *batch = handle;
    if (flags || !list->u.batch.size) return INVALID;
    memcpy(batch->list, list, (batch->left = count) * sizeof *list);
    return OK;
}

CUfileError_t cuFileBatchIOGetStatus(CUfileBatchHandle_t handle, unsigned least, unsigned *count,
                                     CUfileIOEvents_t *events, struct timespec *timeout) {
    struct batch *batch = handle;
    if (least > batch->left || timeout) return INVALID;
    CUfileIOParams_t *next = &batch->list[--batch->left];
    *events = (CUfileIOEvents_t){next->cookie, CUFILE_CANCELED, 0};
    if (!batch->canceled) {
        events->ret = move(next->fh, next->opcode == CUFILE_WRITE, next->u.batch.devPtr_base,
                           next->u.batch.size, next->u.batch.file_offset);
        events->status = (ssize_t)events->ret < 0 ? CUFILE_FAILED : CUFILE_COMPLETE;
    }
    if (*count > 1 && batch->left) {
        events[1] = (CUfileIOEvents_t){batch->list[0].cookie, CUFILE_PENDING, 0};
        *count = 2;
    } else {
        *count = 1;
    }
    return OK;
}

CUfileError_t cuFileBatchIOCancel(CUfileBatchHandle_t batch) {
    ((struct batch *)batch)->canceled = true;
    return OK;
}

void cuFileBatchIODestroy(CUfileBatchHandle_t batch) { free(batch); }

static struct queued {
    struct work work;
    size_t *size;
    off_t *offset;
    ssize_t *result;
} queue[64];
static unsigned queued, fixed;
void standin_run_streams(void);

CUfileError_t cuFileStreamRegister(CUstream stream, unsigned flags) {
    fixed = flags;
    return stream ? OK : INVALID;
}

#define ORDERED(name, writes)                                                                     \
    CUfileError_t name(CUfileHandle_t file, void *base, size_t *size, off_t *offset,              \
                       off_t *within, ssize_t *result, CUstream stream __attribute__((unused))) { \
        if (!*size) return INVALID;                                                               \
        struct work work = {file, writes, (char *)base + *within, *size, *offset, 0};             \
        queue[queued++] = (struct queued){work, size, offset, result};                            \
        if (getenv("STANDIN_CUFILE_EAGER")) standin_run_streams();                                \
        return OK;                                                                                \
    }

ORDERED(cuFileReadAsync, false)
ORDERED(cuFileWriteAsync, true)

void standin_run_streams(void) {
    for (struct queued *q = queue; q < queue + queued; q++)
        *q->result = move(q->work.file, q->work.writes, q->work.buffer,
                          fixed ? q->work.size : *q->size, fixed ? q->work.offset : *q->offset);
    queued = 0;
}
