/* Prints which of some functions it has, by a weak reference and by `dlsym`. */
#include <dlfcn.h>
#include <stdio.h>

#define PROBE(name)                                                                                \
    extern int weak_##name(void) __asm__(#name) __attribute__((weak));                             \
    printf("%s %d %d\n", #name, weak_##name != NULL, dlsym(RTLD_DEFAULT, #name) != NULL);

int main(void) {
    PROBE(cudaMemcpy) PROBE(cuMemcpyHtoD_v2) PROBE(cuFileRead) PROBE(clFinish) PROBE(H5Fopen)
    PROBE(MPI_Init) PROBE(PMPI_File_write_c) PROBE(io_setup) PROBE(io_uring_queue_init)
    PROBE(hf3fs_reg_fd) PROBE(pidfd_spawnp) PROBE(openat2) PROBE(__isoc23_fscanf) PROBE(posix_close)
    PROBE(statx) PROBE(close_range) PROBE(dlvsym) PROBE(aio_read) PROBE(write)
    return 0;
}
