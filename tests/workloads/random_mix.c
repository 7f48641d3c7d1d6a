/* random_mix SEED STEPS [--darshan-safe]: a seeded mix of POSIX, STDIO and, if built with MPI,
 * MPI-IO calls on files in the working folder. For each file and rank it prints its own tally:
 *
 *     tally LAYER NAME READS WRITES BYTES_READ BYTES_WRITTEN MAX_BYTE_READ MAX_BYTE_WRITTEN
 *
 * With --darshan-safe it stays clear of what Darshan 3.5.0 counts wrongly, so that two runs of one
 * seed, each in an empty folder of the same name, give equal counters under both profilers:
 *   - it seeks between a call that takes an offset and one that does not;
 *   - it reads nothing past the end of a file;
 *   - a file that all ranks open sees at most four sizes and four strides, as does an MPI-IO file.
 */
#include <aio.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

#include "check.h"

/* Offsets and sizes are multiples of UNIT, which keeps a file below 32 distinct strides. */
enum { UNIT = 1536, UNITS = 24, LONGEST = 8, PRIVATE_FILES = 3, STREAMS = 2 };

struct file {
    const char *layer;
    char name[32];
    /* Indexed by `writing`. */
    long calls[2], bytes[2], max_byte[2];
    long length, position;
    int fd;
    FILE *stream;
    /* Darshan's idea of the position is wrong until the next seek. */
    bool must_seek;
};

static bool safe;
static int rank;
static _Alignas(4096) char data[UNIT * LONGEST + 1];

/* SplitMix64, so that a seed means the same under every libc. */
static long below(uint64_t *state, long limit) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (z ^ z >> 31) % limit;
}

/* `together` gives every rank the same numbers, as collective calls need. */
static uint64_t alone, together;
static long pick(long limit) { return below(&alone, limit); }

static void tally(struct file *file, bool writing, long offset, long moved) {
    CHECK(moved >= 0);
    file->calls[writing]++;
    file->bytes[writing] += moved;
    if (moved > 0 && offset + moved - 1 > file->max_byte[writing])
        file->max_byte[writing] = offset + moved - 1;
    if (writing && offset + moved > file->length) file->length = offset + moved;
}

static void print_tally(const struct file *file) {
    char line[256];
    int length = snprintf(line, sizeof line, "tally %s %s %ld %ld %ld %ld %ld %ld\n", file->layer,
                          file->name, file->calls[0], file->calls[1], file->bytes[0],
                          file->bytes[1], file->max_byte[0], file->max_byte[1]);
    CHECK(write(STDOUT_FILENO, line, length) == length);
}

static void open_descriptor(struct file *file) {
    CHECK((file->fd = open(file->name, O_RDWR | O_CREAT, 0640)) >= 0);
    file->position = 0;
    file->must_seek = false;
}

static void seek_descriptor(struct file *file) {
    file->position = pick(UNITS - LONGEST) * UNIT;
    CHECK(lseek(file->fd, file->position, SEEK_SET) == file->position);
    file->must_seek = false;
}

static long asynchronously(int fd, bool writing, char *buffer, long size, long offset) {
    struct aiocb request = {
        .aio_fildes = fd, .aio_buf = buffer, .aio_nbytes = size, .aio_offset = offset};
    const struct aiocb *list[] = {&request};
    request.aio_sigevent.sigev_notify = SIGEV_NONE;
    CHECK((writing ? aio_write(&request) : aio_read(&request)) == 0);
    while (aio_error(&request) == EINPROGRESS) aio_suspend(list, 1, NULL);
    return aio_return(&request);
}

static void posix_transfer(struct file *file) {
    enum { PLAIN, VECTORED, PLAIN_AT, VECTORED_AT, ASYNCHRONOUS } form = pick(5);
    bool at_position = form < PLAIN_AT, writing = pick(2);
    if (at_position && (file->must_seek || file->position > (UNITS - LONGEST) * UNIT))
        seek_descriptor(file);
    long offset = at_position ? file->position : pick(UNITS - LONGEST) * UNIT;
    long size = (1 + pick(LONGEST)) * UNIT, moved;
    if (safe && offset + size > file->length) writing = true;
    char *buffer = data + (pick(4) == 0);
    struct iovec halves[] = {{buffer, size / 2}, {buffer + size / 2, size / 2}};
    int fd = file->fd;
    if (form == PLAIN) moved = writing ? write(fd, buffer, size) : read(fd, buffer, size);
    else if (form == VECTORED) moved = (writing ? writev : readv)(fd, halves, 2);
    else if (form == PLAIN_AT)
        moved = writing ? pwrite(fd, buffer, size, offset) : pread(fd, buffer, size, offset);
    else if (form == VECTORED_AT) moved = (writing ? pwritev : preadv)(fd, halves, 2, offset);
    else moved = asynchronously(fd, writing, buffer, size, offset);
    tally(file, writing, offset, moved);
    if (at_position) file->position += moved;
    else file->must_seek = safe;
}

static void posix_step(struct file *file) {
    struct stat status;
    long choice = pick(100);
    if (choice < 78) posix_transfer(file);
    else if (choice < 86) seek_descriptor(file);
    else if (choice < 89) CHECK(fstat(file->fd, &status) == 0);
    else if (choice < 92) CHECK(stat(file->name, &status) == 0);
    else if (choice < 93) CHECK((pick(2) ? fsync : fdatasync)(file->fd) == 0);
    else if (choice < 96) {
        int copy = dup(file->fd);
        CHECK(copy >= 0 && close(file->fd) == 0);
        file->fd = copy;
    } else {
        CHECK(close(file->fd) == 0);
        open_descriptor(file);
    }
}

/* Within the rank's own four units of a file that all ranks open. */
static void common_step(struct file *file) {
    long first = pick(4), offset = (rank * 4 + first) * UNIT, size = (1 + pick(4 - first)) * UNIT;
    bool writing = pick(2) || offset + size > file->length;
    CHECK((writing ? pwrite(file->fd, data, size, offset) : pread(file->fd, data, size, offset)) ==
          size);
    tally(file, writing, offset, size);
}

static void open_stream(struct file *file, const char *mode) {
    CHECK((file->stream = fopen(file->name, mode)));
    file->position = 0;
}

/* C wants a seek between reading and writing, so each step is a seek and a run of one kind. */
static void stream_step(struct file *file) {
    FILE *stream = file->stream;
    bool writing = pick(2);
    file->position = pick(file->length + 1);
    CHECK(fseek(stream, file->position, SEEK_SET) == 0);
    for (long run = 1 + pick(6); run > 0; run--) {
        long form = pick(4), size = form == 0 ? 1 : 1 + pick(pick(2) ? 100 : 6000), moved = size;
        if (writing) {
            if (form == 0) CHECK(fputc('x', stream) == 'x');
            else if (form == 1) moved = fprintf(stream, "%ld\n", size);
            else CHECK(fwrite(data, 1, size, stream) == (size_t)size);
        } else {
            long left = file->length - file->position;
            if (left == 0 || (safe && size > left)) break;
            if (form == 0) CHECK(fgetc(stream) != EOF);
            else moved = fread(data, 1, size, stream);
        }
        tally(file, writing, file->position, moved);
        file->position += moved;
    }
    if (writing && pick(4) == 0) CHECK(fflush(stream) == 0);
    if (pick(20) == 0) {
        CHECK(fclose(stream) == 0);
        open_stream(file, "r+");
    }
}

#ifdef WITH_MPI
#define OK(call) CHECK((call) == MPI_SUCCESS)

static MPI_File mpi_file;

/* Each rank keeps to its own LONGEST units, which it has written before it reads any. */
static void mpi_transfer(struct file *file, bool writing, long form, int ints) {
    MPI_Offset offset = (MPI_Offset)rank * LONGEST * UNIT;
    MPI_Request request;
    MPI_Status status;
#define ARGUMENTS mpi_file, offset, data, ints, MPI_INT
#define EITHER(write, read, ...) OK(writing ? write(__VA_ARGS__) : read(__VA_ARGS__))
    if (form == 0) EITHER(MPI_File_write_at, MPI_File_read_at, ARGUMENTS, &status);
    else if (form == 1) EITHER(MPI_File_write_at_all, MPI_File_read_at_all, ARGUMENTS, &status);
    else if (form == 2) {
        EITHER(MPI_File_write_at_all_begin, MPI_File_read_at_all_begin, ARGUMENTS);
        EITHER(MPI_File_write_at_all_end, MPI_File_read_at_all_end, mpi_file, data, &status);
    } else {
        EITHER(MPI_File_iwrite_at, MPI_File_iread_at, ARGUMENTS, &request);
        OK(MPI_Wait(&request, &status));
    }
    tally(file, writing, offset, ints * sizeof(int));
}

static void mpi_step(struct file *file) {
    long choice = below(&together, 50), units = 1 << below(&together, 4);
    bool writing = below(&together, 2);
    if (choice == 0) OK(MPI_File_sync(mpi_file));
    else if (choice == 1)
        OK(MPI_File_set_view(mpi_file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL));
    else mpi_transfer(file, writing, choice % 4, units * UNIT / sizeof(int));
}
#endif

int main(int argc, char **argv) {
    CHECK(argc == 3 || (argc == 4 && strcmp(argv[3], "--darshan-safe") == 0));
    safe = argc == 4;
#ifdef WITH_MPI
    struct file collective = {.layer = "MPI-IO", .name = "collective"};
    OK(MPI_Init(&argc, &argv));
    OK(MPI_Comm_rank(MPI_COMM_WORLD, &rank));
    OK(MPI_File_open(MPI_COMM_WORLD, collective.name, MPI_MODE_CREATE | MPI_MODE_RDWR,
                     MPI_INFO_NULL, &mpi_file));
    mpi_transfer(&collective, true, 0, LONGEST * UNIT / sizeof(int));
#endif
    together = strtoull(argv[1], NULL, 10);
    alone = below(&together, INT64_MAX) + rank;

    struct file privates[PRIVATE_FILES] = {0}, streams[STREAMS] = {0};
    struct file common = {.layer = "POSIX", .name = "common"};
    open_descriptor(&common);
    for (int i = 0; i < PRIVATE_FILES; i++) {
        privates[i].layer = "POSIX";
        snprintf(privates[i].name, sizeof privates[i].name, "posix.%d.%d", rank, i);
        open_descriptor(&privates[i]);
    }
    for (int i = 0; i < STREAMS; i++) {
        streams[i].layer = "STDIO";
        snprintf(streams[i].name, sizeof streams[i].name, "stream.%d.%d", rank, i);
        open_stream(&streams[i], "w+");
    }

    for (long step = atol(argv[2]); step > 0; step--) {
        long choice = below(&together, 20);
        if (choice < 11) posix_step(&privates[pick(PRIVATE_FILES)]);
        else if (choice < 14) common_step(&common);
        else if (choice < 19) stream_step(&streams[pick(STREAMS)]);
#ifdef WITH_MPI
        else mpi_step(&collective);
#endif
    }

    CHECK(close(common.fd) == 0);
    print_tally(&common);
    for (int i = 0; i < PRIVATE_FILES; i++) {
        CHECK(close(privates[i].fd) == 0);
        print_tally(&privates[i]);
    }
    for (int i = 0; i < STREAMS; i++) {
        CHECK(fclose(streams[i].stream) == 0);
        print_tally(&streams[i]);
    }
#ifdef WITH_MPI
    OK(MPI_File_close(&mpi_file));
    print_tally(&collective);
    OK(MPI_Finalize());
#endif
    return 0;
}
