/* A module, as Python loads them, whose last call of HDF5 is a tail call when it is optimised. */
#include <hdf5.h>

static hid_t file;

int begin(const char *name) { return (file = H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT)) < 0; }
int end(void) { return H5Fclose(file); }
