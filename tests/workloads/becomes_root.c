/* Installed with its set-user-id bit, it becomes root, writes a file, and waits for its input to end. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "check.h"

int main(void) {
    puts(setuid(0) == 0 ? "root" : "refused");
    fflush(stdout);
    char byte = 0;
    CHECK(write(open("roots", O_WRONLY | O_CREAT, 0600), &byte, 1) == 1);
    return read(0, &byte, 1);
}
