/* PnetCDF's calls, by the scenario that the argument names. All ranks make the same calls. */

#include <mpi.h>
#include <pnetcdf.h>
#include <unistd.h>

#include "check.h"

#define OK(call) CHECK((call) == NC_NOERR)
#define SHOW(call) printf("%s: %d\n", #call, (call))
#define AT(...) ((MPI_Offset[]){__VA_ARGS__})

static int file, request;
static double room[64];

static int create(const char *name) {
    OK(ncmpi_create(MPI_COMM_WORLD, name, NC_CLOBBER | NC_64BIT_DATA, MPI_INFO_NULL, &file));
    return file;
}

/* A variable of 4 by 6 elements, or with `rows` at NC_UNLIMITED, of records of 6. */
static int define(const char *name, nc_type type, MPI_Offset rows) {
    int dimensions[2], variable;
    char label[64];
    snprintf(label, sizeof label, "%s_rows", name);
    OK(ncmpi_def_dim(file, label, rows, &dimensions[0]));
    snprintf(label, sizeof label, "%s_columns", name);
    OK(ncmpi_def_dim(file, label, 6, &dimensions[1]));
    OK(ncmpi_def_var(file, name, type, 2, dimensions, &variable));
    return variable;
}

static MPI_Offset origin[] = {0, 0}, lower[] = {2, 0}, two[] = {1, 2}, one[] = {1, 1};
static MPI_Offset *starts[] = {origin, lower}, *counts[] = {two, one};

/* The six forms of one function, which select 24, 1, 6, 4, 5 and 3 elements. REST makes the
 * arguments from the buffer on, given that number. */
#define FORMS(verb, type, id, REST, then)                                                    \
    OK(ncmpi_##verb##_var##type(file, id, REST(24))); then;                                  \
    OK(ncmpi_##verb##_var1##type(file, id, origin, REST(1))); then;                          \
    OK(ncmpi_##verb##_vara##type(file, id, origin, AT(2, 3), REST(6))); then;                \
    OK(ncmpi_##verb##_vars##type(file, id, origin, AT(2, 2), AT(2, 3), REST(4))); then;      \
    OK(ncmpi_##verb##_varm##type(file, id, origin, AT(1, 5), one, AT(5, 1), REST(5))); then; \
    OK(ncmpi_##verb##_varn##type(file, id, 2, starts, counts, REST(3))); then;

#define TYPED(elements) (void *)room
#define FLEXIBLE(elements) room, elements, MPI_INT
#define TYPED_LATER(elements) TYPED(elements), &request
#define FLEXIBLE_LATER(elements) FLEXIBLE(elements), &request

/* Those for each of the 13 types of buffer: text on `letters`, and the others on `numbers`. */
#define TYPES(verb, all, later, then)                        \
    FORMS(verb, all, numbers, FLEXIBLE##later, then)         \
    FORMS(verb, _text##all, letters, TYPED##later, then)     \
    FORMS(verb, _schar##all, numbers, TYPED##later, then)    \
    FORMS(verb, _uchar##all, numbers, TYPED##later, then)    \
    FORMS(verb, _short##all, numbers, TYPED##later, then)    \
    FORMS(verb, _ushort##all, numbers, TYPED##later, then)   \
    FORMS(verb, _int##all, numbers, TYPED##later, then)      \
    FORMS(verb, _uint##all, numbers, TYPED##later, then)     \
    FORMS(verb, _long##all, numbers, TYPED##later, then)     \
    FORMS(verb, _float##all, numbers, TYPED##later, then)    \
    FORMS(verb, _double##all, numbers, TYPED##later, then)   \
    FORMS(verb, _longlong##all, numbers, TYPED##later, then) \
    FORMS(verb, _ulonglong##all, numbers, TYPED##later, then)

/* Each of the 550 functions that read or write one variable, once. */
static void every(void) {
    create("out.nc");
    int numbers = define("numbers", NC_INT, 4), letters = define("letters", NC_CHAR, 4);
    OK(ncmpi_enddef(file));
    OK(ncmpi_buffer_attach(file, 4096));
    MPI_Datatype seven;
    MPI_Type_contiguous(7, MPI_INT, &seven);
    MPI_Type_commit(&seven);

    TYPES(put, _all, , )
    OK(ncmpi_put_vard_all(file, numbers, seven, FLEXIBLE(7)));
    TYPES(iput, , _LATER, OK(ncmpi_wait_all(file, 1, &request, NULL)))
    TYPES(bput, , _LATER, OK(ncmpi_wait_all(file, 1, &request, NULL)))
    OK(ncmpi_begin_indep_data(file));
    TYPES(put, , , )
    OK(ncmpi_put_vard(file, numbers, seven, FLEXIBLE(7)));
    OK(ncmpi_end_indep_data(file));
    OK(ncmpi_buffer_detach(file));
    OK(ncmpi_redef(file));
    OK(ncmpi_enddef(file));
    OK(ncmpi_sync(file));
    OK(ncmpi_close(file));

    OK(ncmpi_open(MPI_COMM_WORLD, "out.nc", NC_NOWRITE, MPI_INFO_NULL, &file));
    OK(ncmpi_inq_varid(file, "numbers", &numbers));
    OK(ncmpi_inq_varid(file, "letters", &letters));
    TYPES(get, _all, , )
    OK(ncmpi_get_vard_all(file, numbers, seven, FLEXIBLE(7)));
    OK(ncmpi_begin_indep_data(file));
    TYPES(get, , , )
    OK(ncmpi_get_vard(file, numbers, seven, FLEXIBLE(7)));
    TYPES(iget, , _LATER, OK(ncmpi_wait(file, 1, &request, NULL)))
    OK(ncmpi_close(file));
    MPI_Type_free(&seven);
}

/* Records, a scalar, strides and many dimensions. */
static void shapes(void) {
    create("ufs:out_00:00.nc");
    int series = define("series", NC_DOUBLE, NC_UNLIMITED), grid = define("grid", NC_SHORT, 4);
    int scalar, deep, dimensions[7];
    OK(ncmpi_def_var(file, "scalar", NC_FLOAT, 0, NULL, &scalar));
    for (int n = 0; n < 7; n++)
        OK(ncmpi_def_dim(file, (char[]){'a' + n, 0}, n % 3 + 1, &dimensions[n]));
    OK(ncmpi_def_var(file, "deep", NC_BYTE, 7, dimensions, &deep));
    OK(ncmpi_enddef(file));
    for (int step = 0; step < 3; step++)
        OK(ncmpi_put_vara_double_all(file, series, AT(step, 0), AT(1, 6), room));
    OK(ncmpi_get_var_double_all(file, series, room));
    OK(ncmpi_put_var_double_all(file, grid, room));
    for (int step = 0; step < 2; step++)
        OK(ncmpi_get_vars_double_all(file, grid, origin, AT(2, 2), AT(2, 3), room));
    OK(ncmpi_put_vara_double_all(file, scalar, NULL, NULL, room));
    OK(ncmpi_put_vara_double_all(file, deep, AT(0, 0, 0, 0, 0, 0, 0), AT(1, 2, 3, 1, 2, 3, 1), room));
    OK(ncmpi_close(file));
}

/* Variables that are reached by number alone, in two files and in one that takes over an id. */
static void ids(void) {
    int first = create("a.nc"), x = define("x", NC_INT, 4);
    int second = create("b.nc"), y = define("y", NC_SHORT, 4), z = define("z", NC_DOUBLE, 4);
    OK(ncmpi_enddef(first));
    OK(ncmpi__enddef(second, 0, 4, 0, 4));
    OK(ncmpi_put_var_double_all(first, x, room));
    void *buffers[] = {room, room + 32};
    OK(ncmpi_mput_vara_double_all(second, 2, (int[]){y, z}, starts, counts, (double **)buffers));
    OK(ncmpi_rename_var(second, z, "w"));
    OK(ncmpi_put_var1_double_all(second, z, origin, room));
    OK(ncmpi_close(first));
    OK(ncmpi_close(second));
    OK(ncmpi_open(MPI_COMM_WORLD, "b.nc", NC_NOWRITE, MPI_INFO_NULL, &file));
    CHECK(file == first);
    OK(ncmpi_get_var_double_all(file, 0, room));
    OK(ncmpi_close(file));
}

/* Calls that fail, and calls that succeed with arguments that PnetCDF never looks at. */
static void odd(void) {
    int unused, status;
    SHOW(ncmpi_open(MPI_COMM_WORLD, "absent.nc", NC_NOWRITE, MPI_INFO_NULL, &file));
    SHOW(ncmpi_open(MPI_COMM_WORLD, NULL, NC_NOWRITE, MPI_INFO_NULL, &file));
    SHOW(ncmpi_put_var_double_all(77, 0, room));
    SHOW(ncmpi_close(77));
    create("out.nc");
    int x = define("x", NC_SHORT, 4), none = define("none", NC_INT, 4);
    SHOW(ncmpi_put_var_double_all(file, x, room));
    OK(ncmpi_enddef(file));
    SHOW(ncmpi_enddef(file));
    SHOW(ncmpi_inq_varid(file, "absent", &unused));
    SHOW(ncmpi_inq_varid(file, "x", NULL));
    SHOW(ncmpi_get_vara_double_all(file, x, AT(9, 9), one, room));
    SHOW(ncmpi_get_vara_double_all(file, x, origin, NULL, room));
    SHOW(ncmpi_get_var_double_all(file, 99, room));
    SHOW(ncmpi_put_var1_double_all(file, x, origin, (double[]){1e30}));
    SHOW(ncmpi_put_varn_double_all(file, x, 2, starts, NULL, room));
    SHOW(ncmpi_put_varn_double_all(file, x, 2, starts, (MPI_Offset *[]){two, NULL}, room));
    SHOW(ncmpi_put_vara_all(file, x, origin, two, room, 0, MPI_DATATYPE_NULL));
    SHOW(ncmpi_put_varn_double_all(file, none, 0, NULL, NULL, NULL));
    SHOW(ncmpi_put_vard_all(file, none, MPI_DATATYPE_NULL, NULL, 0, MPI_INT));
    SHOW(ncmpi_put_vard_all(file, none, MPI_DATATYPE_NULL, NULL, 0, MPI_DATATYPE_NULL));
    SHOW(ncmpi_wait(file, 1, (int[]){NC_REQ_NULL}, &status));
    OK(ncmpi_begin_indep_data(file));
    SHOW(ncmpi_put_vara(file, none, origin, two, NULL, 0, MPI_INT));
    OK(ncmpi_close(file));
    SHOW(ncmpi_get_var_double_all(file, x, room));
    SHOW(ncmpi_abort(create("aborted.nc")));
}

/* Requests of one direction, which `direction` names, and the wait that carries them out. */
static void waits(const char *direction) {
    create("out.nc");
    int x = define("x", NC_DOUBLE, 4);
    OK(ncmpi_enddef(file));
    if (!strcmp(direction, "read")) OK(ncmpi_iget_var_double(file, x, room, NULL));
    else OK(ncmpi_iput_var_double(file, x, room, NULL));
    OK(ncmpi_wait_all(file, NC_REQ_ALL, NULL, NULL));
    OK(ncmpi_close(file));
}

/* One element at a time, each rank by itself: 100,000, and more while a file `busy` exists. */
static void small(void) {
    create("out.nc");
    int x = define("x", NC_DOUBLE, 4);
    OK(ncmpi_enddef(file));
    OK(ncmpi_begin_indep_data(file));
    for (long n = 0; n < 100000 || !access("busy", F_OK); n++)
        OK(ncmpi_put_var1_double(file, x, AT(n % 4, n % 6), room));
    OK(ncmpi_close(file));
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    if (!strcmp(argv[1], "every")) every();
    if (!strcmp(argv[1], "shapes")) shapes();
    if (!strcmp(argv[1], "ids")) ids();
    if (!strcmp(argv[1], "odd")) odd();
    if (!strcmp(argv[1], "waits")) waits(argv[2]);
    if (!strcmp(argv[1], "small")) small();
    MPI_Finalize();
}
