/* float_state traps|flags|none ROUNDING: I/O over several time bins, a fork and a failed exec, under a
 * floating-point state that must come out as it went in. Writes 5 bytes to each of 300 files, 3 times. */
#include <fcntl.h>
#include <fenv.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

#include "check.h"

static int flags, traps, rounding;

static void check_state(void) {
    if (fetestexcept(FE_ALL_EXCEPT) != flags || fegetexcept() != traps || fegetround() != rounding) {
        fprintf(stderr, "flags %x, traps %x, rounding %x\n", fetestexcept(FE_ALL_EXCEPT), fegetexcept(), fegetround());
        abort();
    }
#ifdef __x86_64__
    /* glibc asks only the x87 for the latter two. */
    unsigned sse = __builtin_ia32_stmxcsr();
    CHECK((~sse >> 7 & FE_ALL_EXCEPT) == (unsigned)traps && (sse >> 3 & 0xc00) == (unsigned)rounding);
#endif
}

static void write_files(void) {
    for (int nth = 0; nth < 300; nth++) {
        char name[32];
        snprintf(name, sizeof name, "out.%d", nth);
        int fd = open(name, O_CREAT | O_WRONLY, 0600);
        CHECK(write(fd, "12345", 5) == 5 && close(fd) == 0);
    }
    check_state();
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
#ifdef WITH_MPI
    MPI_Init(&argc, &argv);
#endif
    int roundings[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
    CHECK(fesetround(rounding = roundings[atoi(argv[2])]) == 0 && feclearexcept(FE_ALL_EXCEPT) == 0);
    if (!strcmp(argv[1], "flags")) feraiseexcept(FE_DIVBYZERO);
    /* Most aarch64 processors have no traps. */
    if (!strcmp(argv[1], "traps")) feenableexcept(FE_ALL_EXCEPT);
    flags = fetestexcept(FE_ALL_EXCEPT), traps = fegetexcept();
    write_files();
    usleep(120000);
    write_files();
    if (fork() == 0) {
        write_files();
        _exit(0);
    }
    int status;
    CHECK(wait(&status) > 0 && status == 0);
#ifdef WITH_MPI
    MPI_Finalize();
#else
    execl("/", "/", NULL);
    check_state();
#endif
}
