/* Writes to a descriptor before and after inline system calls have given its number to another file.
 *
 *     inline_reuse close|exit|stat|inherited
 *
 * The file `old` must exist, and be open as descriptor 3.
 */
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

static long raw(long number, long a, long b, long c) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
    return number;
}

int main(int, char **argv) {
    if (strcmp(argv[1], "stat") == 0) CHECK(stat("old", &(struct stat){0}) == 0);
    int fd = strcmp(argv[1], "inherited") == 0 ? 3 : open("old", O_WRONLY);
    CHECK(write(fd, "a", 1) == 1);
    CHECK(raw(SYS_close, fd, 0, 0) == 0 && raw(SYS_open, (long)"new", O_WRONLY | O_CREAT, 0644) == fd);
    CHECK(write(fd, "b", 1) == 1);
    if (strcmp(argv[1], "exit") != 0) CHECK(close(fd) == 0);
}
