/* Writes 8 MiB to the file `direct` and reads 4 MiB back, by inline system calls. */
#include <fcntl.h>
#include <sys/syscall.h>

#include "check.h"

static char block[1 << 20];

static long transfer(long number, long fd, long offset) {
    register long fourth __asm__("r10") = offset;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(fd), "S"(block), "d"(sizeof block), "r"(fourth)
                     : "rcx", "r11", "memory");
    return number;
}

int main(void) {
    int fd = open("direct", O_RDWR | O_CREAT, 0644);
    for (long i = 0; i < 8; i++) CHECK(transfer(SYS_pwrite64, fd, i << 20) == sizeof block);
    for (long i = 0; i < 4; i++) CHECK(transfer(SYS_pread64, fd, i << 20) == sizeof block);
    return 0;
}
