/* With -DLIBRARY, a library that has a few of PnetCDF's names: with -DPARTIAL as PnetCDF has them,
 * and else with other meanings. Without -DLIBRARY, a program that calls those and probes for more. */

#include <dlfcn.h>
#include <stdio.h>

#ifdef PARTIAL
typedef int number;
#else
typedef double number;
#endif

#ifdef LIBRARY
number ncmpi_open(number given) { return 2 * given; }
int ncmpi_put_vara_int(int file) { return file + 1; }
#ifdef PARTIAL
int ncmpi_inq_vardimid(void) { return 0; }
#endif
#else
number ncmpi_open(number);
int ncmpi_put_vara_int(int);
int ncmpi_put_vard(void) __attribute__((weak));

int main(void) {
    printf("%d %d ", (int)ncmpi_open(4), ncmpi_put_vara_int(6));
    printf("%d %d\n", ncmpi_put_vard != NULL, dlsym(RTLD_DEFAULT, "ncmpi_put_vard") != NULL);
}
#endif
