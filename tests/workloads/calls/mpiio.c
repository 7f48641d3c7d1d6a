/* The MPI verbs of `calls`.
 *
 *     init, finalize, barrier, abort STATUS
 *     mpi_open|mpi_open_self NAME [hints]    by all ranks or by one; to create, read and write
 *     mpi_open_missing NAME                  must fail
 *     mpi_close, mpi_sync
 *     mpi_CALL COUNT [OFFSET]                MPI_File_CALL, for every read and write; a split or
 *                                            non-blocking one is then completed
 *     mpi_type INTS                          COUNT is now of vectors of INTS ints, with gaps
 *     mpi_view BLOCK [hints]                 the ranks take turns at BLOCK bytes
 *     mpi_ignore_status                      pass MPI_STATUS_IGNORE from now on
 *     mpi_moved COUNT                        the last status must say so
 *
 * With LARGE_COUNTS defined, reads and writes are the `_c` functions.
 *
 * Open MPI 4 cannot open a name of one letter.
 */
#include "calls.h"

#ifndef WITH_MPI
bool mpi_step(const struct step *step) {
    (void)step;
    return false;
}
#else
#include <mpi.h>

#define OK(call) CHECK((call) == MPI_SUCCESS)

static MPI_File files[SLOTS];
static MPI_Datatype type;
static MPI_Status last_status, *status = &last_status;

static void init(void) {
    int world_rank;
    OK(MPI_Init(NULL, NULL));
    OK(MPI_Comm_rank(MPI_COMM_WORLD, &world_rank));
    CHECK(world_rank == rank);
    type = MPI_BYTE;
}

static MPI_Info hints_if(const char *word) {
    MPI_Info info = MPI_INFO_NULL;
    if (strcmp(word, "hints") == 0) {
        OK(MPI_Info_create(&info));
        OK(MPI_Info_set(info, "access_style", "random"));
    }
    return info;
}

static void free_hints(MPI_Info info) {
    if (info != MPI_INFO_NULL) OK(MPI_Info_free(&info));
}

static void open_on(MPI_Comm ranks, const struct step *step) {
    MPI_Info info = hints_if(step->words[1]);
    OK(MPI_File_open(ranks, step->words[0], MPI_MODE_CREATE | MPI_MODE_RDWR, info, &files[slot]));
    free_hints(info);
}

static void interleave(MPI_File file, const struct step *step) {
    int ranks, block = number(step, 0);
    MPI_Datatype mine, turn;
    MPI_Info info = hints_if(step->words[1]);
    OK(MPI_Comm_size(MPI_COMM_WORLD, &ranks));
    OK(MPI_Type_contiguous(block, MPI_BYTE, &mine));
    OK(MPI_Type_create_resized(mine, 0, (MPI_Aint)block * ranks, &turn));
    OK(MPI_Type_commit(&turn));
    OK(MPI_File_set_view(file, (MPI_Offset)rank * block, MPI_BYTE, turn, "native", info));
    OK(MPI_Type_free(&turn));
    OK(MPI_Type_free(&mine));
    free_hints(info);
}

static char *room_for(long count) {
    MPI_Aint lower, extent;
    OK(MPI_Type_get_extent(type, &lower, &extent));
    return buffer(count * extent);
}

#define DATA room_for(number(step, 0))
#define HERE file, DATA, number(step, 0), type
#define AT file, number(step, 1), DATA, number(step, 0), type

#ifdef LARGE_COUNTS
#define SPELLING(call) MPI_File_##call##_c
#else
#define SPELLING(call) MPI_File_##call
#endif

#define BLOCKING(call, arguments)                                                                 \
    if (is(step, "mpi_" #call)) {                                                                 \
        OK(SPELLING(call)(arguments, status));                                                    \
        return true;                                                                              \
    }
#define SPLIT(call, arguments)                                                                    \
    if (is(step, "mpi_" #call "_begin")) {                                                        \
        OK(SPELLING(call##_begin)(arguments));                                                    \
        OK(MPI_File_##call##_end(file, DATA, status));                                            \
        return true;                                                                              \
    }
#define NONBLOCKING(call, arguments)                                                              \
    if (is(step, "mpi_" #call)) {                                                                 \
        MPI_Request request;                                                                      \
        OK(SPELLING(call)(arguments, &request));                                                  \
        OK(MPI_Wait(&request, status));                                                           \
        return true;                                                                              \
    }
#define EVERY_FORM(way)                                                                           \
    BLOCKING(way, HERE) BLOCKING(way##_at, AT) BLOCKING(way##_shared, HERE)                       \
    BLOCKING(way##_all, HERE) BLOCKING(way##_at_all, AT) BLOCKING(way##_ordered, HERE)            \
    SPLIT(way##_all, HERE) SPLIT(way##_at_all, AT) SPLIT(way##_ordered, HERE)                     \
    NONBLOCKING(i##way, HERE) NONBLOCKING(i##way##_at, AT) NONBLOCKING(i##way##_shared, HERE)     \
    NONBLOCKING(i##way##_all, HERE) NONBLOCKING(i##way##_at_all, AT)

static bool transfer(const struct step *step, MPI_File file) {
    EVERY_FORM(read)
    EVERY_FORM(write)
    return false;
}

bool mpi_step(const struct step *step) {
    MPI_File *file = &files[slot];
    if (is(step, "init")) init();
    else if (is(step, "finalize")) OK(MPI_Finalize());
    else if (is(step, "barrier")) OK(MPI_Barrier(MPI_COMM_WORLD));
    else if (is(step, "abort")) MPI_Abort(MPI_COMM_WORLD, number(step, 0));
    else if (is(step, "mpi_open")) open_on(MPI_COMM_WORLD, step);
    else if (is(step, "mpi_open_self")) open_on(MPI_COMM_SELF, step);
    else if (is(step, "mpi_open_missing"))
        CHECK(MPI_File_open(MPI_COMM_SELF, step->words[0], MPI_MODE_RDONLY, MPI_INFO_NULL, file));
    else if (is(step, "mpi_close")) OK(MPI_File_close(file));
    else if (is(step, "mpi_sync")) OK(MPI_File_sync(*file));
    else if (is(step, "mpi_view")) interleave(*file, step);
    else if (is(step, "mpi_ignore_status")) status = MPI_STATUS_IGNORE;
    else if (is(step, "mpi_type")) {
        if (type != MPI_BYTE) OK(MPI_Type_free(&type));
        OK(MPI_Type_vector(number(step, 0), 1, 2, MPI_INT, &type));
        OK(MPI_Type_commit(&type));
    } else if (is(step, "mpi_moved")) {
        int count;
        OK(MPI_Get_count(&last_status, type, &count));
        CHECK(count == number(step, 0));
    } else return transfer(step, *file);
    return true;
}
#endif
