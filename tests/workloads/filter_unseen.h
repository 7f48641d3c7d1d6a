/* Installs a seccomp filter by an instruction that no hook sees, so that the library goes on making
 * the calls that the filter is to intercept. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

static inline long filter_unseen(struct sock_fprog *program) {
#ifdef __x86_64__
    long result = SYS_seccomp;
    __asm__ volatile("syscall" : "+a"(result) : "D"(SECCOMP_SET_MODE_FILTER), "S"(0), "d"(program) : "rcx", "r11", "memory");
#else
    register long result __asm__("x0") = SECCOMP_SET_MODE_FILTER, flags __asm__("x1") = 0;
    register long filter __asm__("x2") = (long)program, number __asm__("x8") = SYS_seccomp;
    __asm__ volatile("svc 0" : "+r"(result) : "r"(flags), "r"(filter), "r"(number) : "memory");
#endif
    return result;
}
