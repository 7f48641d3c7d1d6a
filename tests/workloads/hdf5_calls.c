/* hdf5_calls: known calls on `out.h5`. After each it prints all of HDF5's state that a program can
 * see, so that two runs can be compared. With MPI, the ranks write rows of one dataset instead.
 */
#include <hdf5.h>
#include <unistd.h>

#include "check.h"

static int data[40 * 60], handled;

static herr_t handler(hid_t stack, void *count) {
    (void)stack;
    return ++*(int *)count;
}

static hid_t after(const char *call, hid_t result) {
    ssize_t errors = H5Eget_num(H5E_DEFAULT);
    H5E_auto2_t function;
    void *count;
    CHECK(H5Eget_auto2(H5E_DEFAULT, &function, &count) >= 0);
    CHECK(function == handler && count == &handled);
    printf("%.24s: %s, %zd errors, %d handled, %zd objects\n", call, result < 0 ? "failed" : "ok",
           errors, handled, H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_ALL));
    return result;
}

static hid_t good(hid_t result) {
    CHECK(result >= 0);
    return result;
}

#define OK(call) good(after(#call, call))
#define FAILS(call) CHECK(after(#call, call) < 0)
#define LIST(...) ((hsize_t[]){__VA_ARGS__})

static hid_t flat(hsize_t elements) { return H5Screate_simple(1, &elements, NULL); }

static void slab(hid_t space, H5S_seloper_t how, hsize_t *start, hsize_t *stride, hsize_t *count) {
    good(H5Sselect_hyperslab(space, how, start, stride, count, NULL));
}

#ifdef WITH_MPI
static void run(void) {
    int rank, ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS), together = H5Pcreate(H5P_DATASET_XFER);
    good(H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL));
    good(H5Pset_dxpl_mpio(together, H5FD_MPIO_COLLECTIVE));
    hid_t file = OK(H5Fcreate("out.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access));
    hid_t space = H5Screate_simple(2, LIST(ranks, 600), NULL);
    slab(space, H5S_SELECT_SET, LIST(rank, 0), NULL, LIST(1, 600));
    const char *names[] = {"together", "alone"};
    for (int i = 0; i < 2; i++) {
        hid_t set = OK(H5Dcreate2(file, names[i], H5T_NATIVE_INT, space, 0, 0, 0));
        OK(H5Dwrite(set, H5T_NATIVE_INT, flat(600), space, i ? H5P_DEFAULT : together, data));
        OK(H5Dclose(set));
    }
    OK(H5Fclose(file));
}
#else
static void make_grid(hid_t file) {
    hid_t space = H5Screate_simple(2, LIST(40, 60), NULL), chunked = H5Pcreate(H5P_DATASET_CREATE);
    good(H5Pset_chunk(chunked, 2, LIST(10, 20)));
    hid_t set = OK(H5Dcreate2(file, "x", H5T_NATIVE_INT, space, 0, chunked, 0));
    OK(H5Dwrite(set, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, 0, data));
    for (int row = 0; row < 3; row++) {
        slab(space, H5S_SELECT_SET, LIST(row, 0), LIST(4, 2), LIST(5, 7));
        OK(H5Dread(set, H5T_NATIVE_INT, flat(35), space, 0, data));
    }
    slab(space, H5S_SELECT_SET, LIST(0, 0), NULL, LIST(2, 3));
    slab(space, H5S_SELECT_OR, LIST(5, 5), NULL, LIST(1, 1));
    OK(H5Dwrite(set, H5T_NATIVE_INT, flat(7), space, 0, data));
    good(H5Sselect_elements(space, H5S_SELECT_SET, 2, LIST(1, 1, 9, 9)));
    /* The bytes are those in the file, not those in memory. */
    OK(H5Dread(set, H5T_NATIVE_DOUBLE, flat(2), space, 0, data));
    FAILS(H5Dread(set, H5T_NATIVE_INT, flat(3), space, 0, data));
    OK(H5Dflush(set));
    OK(H5Fflush(set, H5F_SCOPE_LOCAL));
    OK(H5Dclose(set));
}

static void make_growing(hid_t file) {
    hid_t group = H5Gcreate2(file, "group", 0, 0, 0), chunked = H5Pcreate(H5P_DATASET_CREATE);
    hid_t space = H5Screate_simple(1, LIST(10), LIST(H5S_UNLIMITED));
    good(H5Pset_chunk(chunked, 1, LIST(10)));
    hid_t set = OK(H5Dcreate2(group, "grows", H5T_NATIVE_SHORT, space, 0, chunked, 0));
    OK(H5Dwrite(set, H5T_NATIVE_SHORT, H5S_ALL, H5S_ALL, 0, data));
    OK(H5Dset_extent(set, LIST(100)));
    /* It is still open after this. */
    CHECK(H5Iinc_ref(set) == 2);
    OK(H5Dclose(set));
    OK(H5Dwrite(set, H5T_NATIVE_SHORT, H5S_ALL, H5S_ALL, 0, data));
    CHECK(H5Iget_ref(set) == 1);
    OK(H5Oclose(set));
    good(H5Gclose(group));
}

static void run(void) {
    FAILS(H5Fopen("absent.h5", H5F_ACC_RDONLY, H5P_DEFAULT));
    hid_t file = OK(H5Fcreate("out.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5Pcreate(H5P_FILE_ACCESS)));
    /* HDF5 goes on calling the file `out.h5`. */
    CHECK(chdir("..") == 0);
    make_grid(file);
    make_growing(file);
    FAILS(H5Dopen2(file, "absent", H5P_DEFAULT));
    OK(H5Oclose(OK(H5Oopen(file, "group", H5P_DEFAULT))));
    OK(H5Dclose(OK(H5Dopen1(file, "/group/grows"))));

    hobj_ref_t reference;
    good(H5Rcreate(&reference, file, "group/grows", H5R_OBJECT, -1));
    hid_t set = OK(H5Rdereference2(file, H5P_DEFAULT, H5R_OBJECT, &reference));
    OK(H5Dread(set, H5T_NATIVE_SHORT, H5S_ALL, H5S_ALL, 0, data));
    OK(H5Idec_ref(set));
    CHECK(H5Iget_ref(file) == 1);
    OK(H5Fclose(file));
}
#endif

int main(void) {
#ifdef WITH_MPI
    MPI_Init(NULL, NULL);
#endif
    good(H5Eset_auto2(H5E_DEFAULT, handler, &handled));
    run();
    good(H5close());
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    return 0;
}
