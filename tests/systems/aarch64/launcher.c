/* Runs GUEST under qemu, so that it can be started and can replace itself like a native program.
 * The preloads go to the guest alone, with LIBRARY in the place of this machine's libiolens.so. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
    static char preloads[16384] = "LD_PRELOAD=";
    char *given = strdup(getenv("LD_PRELOAD") ?: "");
    for (char *one = strtok(given, ": "); one; one = strtok(NULL, ": "))
        strcat(strcat(preloads, strstr(one, "/libiolens.so") ? LIBRARY : one), " ");
    unsetenv("LD_PRELOAD");
    char *line[count + 8];
    memcpy(line, (char *[]){QEMU, "-L", ROOT, "-E", preloads, "-0", words[0], GUEST}, 8 * sizeof *line);
    memcpy(line + 8, words + 1, count * sizeof *line);
    execv(QEMU, line);
    perror(QEMU);
    return 127;
}
