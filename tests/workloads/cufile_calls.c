/* Makes the cuFile calls that its arguments name, on host memory until "device". With -DBY_DLSYM
 * it links no cuFile, and -DNO_VECTORS is for a header that has no cuFileReadv.
 *
 * A request is "r" or "w", a size and an offset. Results go to stdout, one a line. */
#include <cufile.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

#include "check.h"

static inline void *find(const char *library, const char *name) {
    void *handle = dlopen(library, RTLD_NOW), *function = handle ? dlsym(handle, name) : NULL;
    CHECK(function);
    return function;
}

#ifdef BY_DLSYM
#define CUFILE(name) ((__typeof__(&name))find("libcufile.so.0", #name))
#else
#define CUFILE(name) name
#endif
#define DRIVER(name) ((__typeof__(&name))find("libcuda.so.1", #name))
#define ROOM (64 << 20)

/* What a stream-ordered call points at. Each has a page, so that it can be taken away. */
struct late {
    size_t size;
    off_t offset, buffer_offset;
    ssize_t result;
};

static char **word, *buffer;
static int fd;
static CUfileHandle_t handle;
static CUfileBatchHandle_t batch;
static struct late *late;
/* The default stream, and two that "cuda" makes. */
static CUstream streams[3];
static CUevent event;

static int is(const char *name) { return !strcmp(*word, name) && word++; }
static long number(void) { return atol(*word++); }
static int writes(void) { return **word++ == 'w'; }
static void say(long result) { dprintf(1, "%ld\n", result); }

static void submit(int same_cookie) {
    static CUfileIOParams_t list[64];
    unsigned count = number();
    CHECK(CUFILE(cuFileBatchIOSetUp)(&batch, count).err == CU_FILE_SUCCESS);
    for (size_t i = 0; i < count; i++) {
        list[i] = (CUfileIOParams_t){.mode = CUFILE_BATCH, .fh = handle};
        list[i].cookie = same_cookie ? NULL : &list[i];
        list[i].opcode = writes() ? CUFILE_WRITE : CUFILE_READ;
        list[i].u.batch.devPtr_base = buffer + (i << 20);
        list[i].u.batch.size = number();
        list[i].u.batch.file_offset = number();
    }
    say(CUFILE(cuFileBatchIOSubmit)(batch, count, list, 0).err);
}

static void collect(unsigned left) {
    while (left) {
        CUfileIOEvents_t events[64];
        unsigned count = left;
        CHECK(CUFILE(cuFileBatchIOGetStatus)(batch, 1, &count, events, NULL).err == CU_FILE_SUCCESS);
        for (unsigned i = 0; i < count; i++)
            left -= events[i].status != CUFILE_PENDING && events[i].status != CUFILE_WAITING;
    }
}

static void enqueue(int reuse) {
    CUstream stream = streams[number()];
    int write = writes();
    if (!reuse)
        late = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    late->size = number();
    late->offset = number();
    say((write ? CUFILE(cuFileWriteAsync) : CUFILE(cuFileReadAsync))(
            handle, buffer, &late->size, &late->offset, &late->buffer_offset, &late->result, stream)
            .err);
}

static void start_cuda(void) {
    CUcontext context;
    CHECK(!DRIVER(cuInit)(0) && !DRIVER(cuDevicePrimaryCtxRetain)(&context, 0));
    CHECK(!DRIVER(cuCtxSetCurrent)(context) && !DRIVER(cuEventCreate)(&event, 0));
    CHECK(!DRIVER(cuStreamCreate)(&streams[1], 0) && !DRIVER(cuStreamCreate)(&streams[2], 0));
}

static sigjmp_buf way_out;
static void jump_out(int number) { siglongjmp(way_out, number); }

static void step(void) {
    if (is("cuda")) {
        start_cuda();
    } else if (is("device")) {
        CUresult (*allocate)(char **, size_t) = find("libcuda.so.1", "cuMemAlloc_v2");
        CHECK(allocate(&buffer, ROOM) == CUDA_SUCCESS);
    } else if (is("run")) {
        ((void (*)(void))find("libcufile.so.0", "standin_run_streams"))();
    } else if (is("capture")) {
        CUresult (*begin)(CUstream, int) = find("libcuda.so.1", "cuStreamBeginCapture_v2");
        CHECK(begin(streams[number()], CU_STREAM_CAPTURE_MODE_GLOBAL) == CUDA_SUCCESS);
    } else if (is("open")) {
        CHECK((fd = open(*word++, O_RDWR | O_CREAT, 0600)) >= 0);
        CUfileDescr_t file = {.type = CU_FILE_HANDLE_TYPE_OPAQUE_FD, .handle.fd = fd};
        say(CUFILE(cuFileHandleRegister)(&handle, &file).err);
    } else if (is("close")) {
        CUFILE(cuFileHandleDeregister)(handle);
        close(fd);
    } else if (is("io")) {
        int write = writes();
        long size = number(), offset = number();
        say(write ? CUFILE(cuFileWrite)(handle, buffer, size, offset, 0)
                  : CUFILE(cuFileRead)(handle, buffer, size, offset, 0));
    } else if (is("escape")) {
        signal(SIGUSR1, jump_out);
        if (!sigsetjmp(way_out, 1)) CUFILE(cuFileRead)(handle, buffer, 1, number(), 0);
    } else if (is("askew")) {
        say(CUFILE(cuFileRead)(handle, buffer, number(), 0, 3));
#ifndef NO_VECTORS
    } else if (is("vector")) {
        int write = writes();
        long size = number(), offset = number();
        CUfileIOVec_t parts[] = {{buffer, size / 2}, {buffer + ROOM / 2, size - size / 2}};
        say((write ? CUFILE(cuFileWritev) : CUFILE(cuFileReadv))(handle, parts, 2, offset, 0));
#endif
    } else if (is("pread")) {
        say(pread(fd, buffer, number(), 0));
    } else if (is("register")) {
        say(CUFILE(cuFileBufRegister)(buffer, number(), 0).err);
    } else if (is("deregister")) {
        say(CUFILE(cuFileBufDeregister)(buffer).err);
    } else if (is("submit")) {
        submit(0);
    } else if (is("submit-alike")) {
        submit(1);
    } else if (is("collect")) {
        collect(number());
    } else if (is("cancel")) {
        say(CUFILE(cuFileBatchIOCancel)(batch).err);
    } else if (is("destroy")) {
        CUFILE(cuFileBatchIODestroy)(batch);
    } else if (is("enqueue")) {
        enqueue(0);
    } else if (is("enqueue-again")) {
        enqueue(1);
    } else if (is("fix")) {
        say(CUFILE(cuFileStreamRegister)(streams[number()], 7).err);
    } else if (is("change")) {
        late->size = number();
        late->offset = number();
    } else if (is("scribble")) {
        memset(late, 0x5a, sizeof *late);
    } else if (is("unmap")) {
        munmap(late, 4096);
    } else if (is("sync-stream")) {
        CHECK(DRIVER(cuStreamSynchronize)(streams[number()]) == CUDA_SUCCESS);
    } else if (is("query-stream")) {
        CHECK(DRIVER(cuStreamQuery)(streams[number()]) == CUDA_SUCCESS);
    } else if (is("sync-context")) {
        CHECK(((CUresult(*)(void))find("libcuda.so.1", "cuCtxSynchronize"))() == CUDA_SUCCESS);
    } else if (is("sync-event")) {
        CHECK(DRIVER(cuEventSynchronize)(event) == CUDA_SUCCESS);
    } else {
        CHECK(is("die"));
        raise(SIGKILL);
    }
}

int main(int argc, char **argv) {
#ifdef WITH_MPI
    MPI_Init(&argc, &argv);
#endif
    CHECK((buffer = aligned_alloc(4096, ROOM)));
    CHECK(CUFILE(cuFileDriverOpen)().err == CU_FILE_SUCCESS);
    for (word = argv + 1; word < argv + argc;)
        step();
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    return 0;
}
