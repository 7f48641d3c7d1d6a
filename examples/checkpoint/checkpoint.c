// A simulation's checkpoint: fields on a cubic grid, of which each rank has a slab, go into one
// file row by row (slow) or in one collective call (fast).
//
//     mpirun -n 4 checkpoint slow|fast FILE [FIELDS]

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EDGE = 64, PADDED = EDGE + 2, DEFAULT_FIELDS = 64, MOST_FIELDS = 1000 };

// A rank's planes of each field. In memory a layer of ghost cells surrounds them, which the file
// leaves out.
struct slab {
    int fields, first, planes;
    float *values;
};

static float *in_memory(const struct slab *slab, int field, int z, int y) {
    return &slab->values[((field * (slab->planes + 2) + z + 1) * PADDED + y + 1) * PADDED + 1];
}

static MPI_Offset in_file(const struct slab *slab, int field, int z, int y) {
    return ((field * EDGE + slab->first + z) * EDGE + y) * EDGE;
}

// Each value is its own index in the file, so that a misplaced one shows.
static struct slab make_slab(int fields) {
    int rank, ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    struct slab slab = {.fields = fields, .first = EDGE * rank / ranks};
    slab.planes = EDGE * (rank + 1) / ranks - slab.first;
    slab.values = calloc(fields * (slab.planes + 2) * PADDED * PADDED, sizeof(float));
    if (!slab.planes || !slab.values) {
        fprintf(stderr, "checkpoint: %s\n", slab.planes ? "no memory" : "more ranks than planes");
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    for (int field = 0; field < fields; field++)
        for (int z = 0; z < slab.planes; z++)
            for (int y = 0; y < EDGE; y++)
                for (int x = 0; x < EDGE; x++)
                    in_memory(&slab, field, z, y)[x] = in_file(&slab, field, z, y) + x;
    return slab;
}

// A row is the longest piece without ghost cells.
static void write_rows(MPI_File file, const struct slab *slab) {
    for (int field = 0; field < slab->fields; field++) {
        for (int z = 0; z < slab->planes; z++)
            for (int y = 0; y < EDGE; y++)
                MPI_File_write_at(file, in_file(slab, field, z, y) * sizeof(float),
                                  in_memory(slab, field, z, y), EDGE, MPI_FLOAT, MPI_STATUS_IGNORE);
        MPI_File_sync(file);
    }
}

// The slab's cells, as a part of a larger array.
static MPI_Datatype within(const struct slab *slab, const int whole[4], const int start[4]) {
    int part[4] = {slab->fields, slab->planes, EDGE, EDGE};
    MPI_Datatype type;
    MPI_Type_create_subarray(4, whole, part, start, MPI_ORDER_C, MPI_FLOAT, &type);
    MPI_Type_commit(&type);
    return type;
}

// Two types tell MPI of all the rank's rows, in memory and in the file, so that it can join them.
static void write_collectively(MPI_File file, const struct slab *slab) {
    MPI_Datatype cells = within(slab, (int[]){slab->fields, slab->planes + 2, PADDED, PADDED},
                                (int[]){0, 1, 1, 1});
    MPI_Datatype view = within(slab, (int[]){slab->fields, EDGE, EDGE, EDGE},
                               (int[]){0, slab->first, 0, 0});
    MPI_File_set_view(file, 0, MPI_FLOAT, view, "native", MPI_INFO_NULL);
    MPI_File_write_at_all(file, 0, slab->values, 1, cells, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    MPI_Type_free(&cells);
    MPI_Type_free(&view);
}

int main(int argc, char **argv) {
    int fields = argc == 4 ? atoi(argv[3]) : DEFAULT_FIELDS;
    if (argc < 3 || argc > 4 || (strcmp(argv[1], "slow") && strcmp(argv[1], "fast")) ||
        fields < 1 || fields > MOST_FIELDS) {
        fprintf(stderr, "usage: checkpoint slow|fast FILE [FIELDS, up to %d]\n", MOST_FIELDS);
        return 2;
    }
    MPI_Init(&argc, &argv);
    // By default a failed call on a file only returns its error.
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    struct slab slab = make_slab(fields);

    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_WRONLY;
    MPI_File_open(MPI_COMM_WORLD, argv[2], mode, MPI_INFO_NULL, &file);
    if (strcmp(argv[1], "slow") == 0)
        write_rows(file, &slab);
    else
        write_collectively(file, &slab);
    MPI_File_close(&file);

    free(slab.values);
    MPI_Finalize();
    return 0;
}
