/* A program that does nothing. With LIBRARY, it is one whose constructor loads the program's two
 * arguments, and calls the second. */
#include <dlfcn.h>
#include <stdio.h>

#ifdef LIBRARY
__attribute__((constructor)) static void load(int count, char **arguments) {
    setvbuf(stdout, NULL, _IONBF, 0);
    dlopen(arguments[1], RTLD_LAZY | RTLD_GLOBAL);
    ((int (*)(void))dlsym(dlopen(arguments[2], RTLD_LAZY), "work"))();
}
#else
int main(void) { return 0; }
#endif
