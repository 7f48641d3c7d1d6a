/* inline_calls PIPE: once the named pipe is open, writes 8 MiB. No call passes the C library. */
#include <fcntl.h>
#include <sys/syscall.h>

static char block[1 << 16];

static long call(long number, long first, long second, long third) {
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third)
                     : "rcx", "r11", "memory");
    return number;
}

int main(int, char **argv) {
    call(SYS_open, (long)argv[1], O_RDONLY, 0);
    long file = call(SYS_open, (long)"inline", O_WRONLY | O_CREAT, 0600);
    for (int i = 0; i < 128; i++)
        if (call(SYS_write, file, (long)block, sizeof block) != sizeof block) return 1;
}
