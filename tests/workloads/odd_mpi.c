/* MPI jobs that do something unusual before they finalize. Each rank writes 10 bytes to own.RANK. */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <mpi.h>
#include <setjmp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "check.h"
#include "filter_unseen.h"

static char name[32], bytes[10];
static jmp_buf escape;

static void write_own(void) {
    int fd = open(name, O_CREAT | O_WRONLY, 0600);
    CHECK(write(fd, bytes, sizeof bytes) == sizeof bytes && close(fd) == 0);
}

static int free_value(MPI_Comm comm, int key, void *value, void *extra) {
    (void)comm, (void)key, (void)extra;
    free(value);
    return MPI_SUCCESS;
}

static int write_again(MPI_Comm comm, int key, void *value, void *extra) {
    write_own();
    return free_value(comm, key, value, extra);
}

static void attach(MPI_Comm comm, MPI_Comm_delete_attr_function *on_delete) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, on_delete, &key, NULL);
    MPI_Comm_set_attr(comm, key, malloc(40));
}

static void jump_out(MPI_File *file, int *error, ...) {
    (void)file, (void)error;
    longjmp(escape, 1);
}

static __attribute__((noinline)) void write_from_deeper(MPI_File file) {
    volatile char padding[4096];
    memset((char *)padding, 1, sizeof padding);
    MPI_File_write(file, (char *)padding, 8, MPI_BYTE, MPI_STATUS_IGNORE);
}

static void recover_by_longjmp(void) {
    static MPI_File file;
    MPI_Errhandler handler;
    MPI_File_open(MPI_COMM_SELF, name, MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_create_errhandler(jump_out, &handler);
    MPI_File_set_errhandler(file, handler);
    if (!setjmp(escape)) MPI_File_read(file, bytes, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    for (int i = 0; i < 100; i++) write_from_deeper(file);
    MPI_File_close(&file);
}

static void count_nap(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    static long long slept;
#ifdef __x86_64__
    struct timespec *nap = (void *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RDI];
#else
    struct timespec *nap = (void *)((ucontext_t *)context)->uc_mcontext.regs[0];
#endif
    if (slept >= 0) slept += nap->tv_sec * 1000000000LL + nap->tv_nsec;
    if (slept < 300 * 1000000000LL) return;
    slept = -1;
    syscall(SYS_mkdirat, AT_FDCWD, "five-minutes", 0700);
}

/* From here on the library's naps end at once. When they add up to five minutes, the late rank comes. */
static void hurry_time(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_nanosleep, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sigaction action = {.sa_sigaction = count_nap, .sa_flags = SA_SIGINFO};
    CHECK(sigaction(SIGSYS, &action, NULL) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(filter_unseen(&(struct sock_fprog){COUNT(steps), steps}) == 0);
}

/* Rank 1's survey has 8 bytes for each of its files and about 50 kB more, which is two pieces.
 * Rank 0 can map nothing of that size. */
static void starve_of_survey(int rank) {
    enum { FILES = 36000, LEAST = 8 * FILES + 20000, MOST = 8 * FILES + 70000 };
    for (int nth = 0; rank == 1 && nth < FILES; nth++) {
        char path[32];
        snprintf(path, sizeof path, "many.%d", nth);
        CHECK(close(open(path, O_CREAT | O_WRONLY, 0600)) == 0 && unlink(path) == 0);
    }
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, LEAST, 0, 2),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, MOST, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOMEM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    if (rank != 0) return;
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(filter_unseen(&(struct sock_fprog){COUNT(steps), steps}) == 0);
}

int main(int argc, char **argv) {
    int rank, first_free = -1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    snprintf(name, sizeof name, "own.%d", rank);
    write_own();
    const char *oddity = argv[1];
    if (!strcmp(oddity, "attribute")) attach(MPI_COMM_WORLD, free_value);
    if (!strcmp(oddity, "write-in-finalize")) attach(MPI_COMM_SELF, write_again);
    if (!strcmp(oddity, "no-memory")) starve_of_survey(rank);
    if (!strcmp(oddity, "longjmp")) recover_by_longjmp();
    if (rank == 1 && !strcmp(oddity, "failed-exec")) execl(name, name, NULL);
    if (rank == 0 && !strcmp(oddity, "late")) hurry_time();
    while (rank == 1 && !strcmp(oddity, "late") && access("five-minutes", F_OK) != 0) usleep(50000);
    if (rank == 1 && !strcmp(oddity, "no-descriptors")) {
        CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256}) == 0);
        first_free = open("/dev/null", O_RDONLY);
        while (open("/dev/null", O_RDONLY) >= 0) {}
    }
    CHECK(MPI_Finalize() == MPI_SUCCESS);
    return first_free >= 0 && close(first_free) != 0;
}
