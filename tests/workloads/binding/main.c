/* A program for the libraries of this folder. With OPTIONS, it sets AddressSanitizer's defaults. */
#include <stdlib.h>

int by_linking(void);

#ifdef OPTIONS
const char *__asan_default_options(void) { return OPTIONS; }
#endif

/* An argument makes it write past a block. */
int main(int argc, char **argv) {
    char *volatile block = malloc(1);
    block[argc - 1] = **argv;
    free(block);
#ifdef WRITES
    by_linking();
#endif
    return 0;
}
