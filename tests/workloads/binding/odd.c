/* Odd libraries. With OWN, one has a function of a name that iolens exports and glibc lacks. Without,
 * the resolver of its indirect function looks a name up while the library is being relocated. */
#include <dlfcn.h>

#ifdef OWN
int posix_close(int fd, int flags) { return OWN; }

int work(void) { return posix_close(-1, 0); }

int by_default(void) { return ((__typeof__(posix_close) *)dlsym(RTLD_DEFAULT, "posix_close"))(-1, 0); }
#else
int cudaDeviceSynchronize(void);

static int found(void) { return cudaDeviceSynchronize(); }

static void *resolve(void) { return dlsym(RTLD_DEFAULT, "malloc") ? found : 0; }

static int indirect(void) __attribute__((ifunc("resolve")));

int work(void) { return indirect(); }
#endif
