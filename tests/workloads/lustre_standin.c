/* A preload that stands in for Lustre's client: it answers `fgetxattr` of `lustre.lov` with the bytes
 * of the file FILE.lov, or of FILE.grown once FILE is not empty and that exists. Files outside
 * $LUSTRE_MOUNT are on a file system without such attributes. Each question is a line in $ASKED.
 *
 * iolens makes raw system calls, so the call is trapped by seccomp and answered in the handler.
 */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "check.h"
#include "filter_unseen.h"

static const char *mount, *asked;

/* Past every hook. */
static long raw(long number, long a, long b, long c) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
    return number;
}

static long layout_of(int fd, char *out, long room) {
    char link[40], path[4200];
    struct stat status;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    long len = raw(SYS_readlink, (long)link, (long)path, 4096);
    long notes = raw(SYS_open, (long)asked, O_WRONLY | O_APPEND | O_CREAT, 0644);
    path[len] = '\n';
    raw(SYS_write, notes, (long)path, len + 1);
    raw(SYS_close, notes, 0, 0);
    if (strncmp(path, mount, strlen(mount)) != 0) return -EOPNOTSUPP;

    raw(SYS_fstat, fd, (long)&status, 0);
    strcpy(path + len, ".grown");
    long file = status.st_size ? raw(SYS_open, (long)path, O_RDONLY, 0) : -1;
    strcpy(path + len, ".lov");
    if (file < 0) file = raw(SYS_open, (long)path, O_RDONLY, 0);
    if (file < 0) return -ENODATA;
    raw(SYS_fstat, file, (long)&status, 0);
    long result = status.st_size > room ? -ERANGE : raw(SYS_read, file, (long)out, room);
    raw(SYS_close, file, 0, 0);
    return result;
}

static void answer(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    greg_t *in = ((ucontext_t *)context)->uc_mcontext.gregs;
    int is_ours = strcmp((char *)in[REG_RSI], "lustre.lov") == 0;
    in[REG_RAX] = is_ours ? layout_of(in[REG_RDI], (char *)in[REG_RDX], in[REG_R10]) : -ENODATA;
}

__attribute__((constructor)) static void start(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fgetxattr, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    CHECK((mount = getenv("LUSTRE_MOUNT")) && (asked = getenv("ASKED")));
    CHECK(sigaction(SIGSYS, &action, NULL) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(filter_unseen(&(struct sock_fprog){COUNT(rules), rules}) == 0);
}
