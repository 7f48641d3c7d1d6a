/* Loads and calls libraries, as its arguments say:
 *   open HOW PATH      HOW holds any of: now, global, deep, apart (a namespace of its own)
 *   call N NAME        prints what that function of the Nth library returns
 *   close N
 *   loaded PATH        prints whether that library is loaded
 *   cycle COUNT PATH   loads, calls `work` and unloads, each time at another address */
#include <dlfcn.h>
#include <sys/mman.h>

#include "../check.h"

static void *load(const char *how, const char *path) {
    int flags = (strstr(how, "now") ? RTLD_NOW : RTLD_LAZY) | (strstr(how, "global") ? RTLD_GLOBAL : 0);
#ifdef __GLIBC__
    flags |= strstr(how, "deep") ? RTLD_DEEPBIND : 0;
    if (strstr(how, "apart")) return dlmopen(LM_ID_NEWLM, path, flags);
#endif
    return dlopen(path, flags);
}

static int call(void *library, const char *name) {
    int (*function)(void) = dlsym(library, name);
    CHECK(function);
    return function();
}

static int is_loaded(const char *path) {
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    return library && dlclose(library) == 0;
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    void *libraries[8], **next = libraries;
    setvbuf(stdout, NULL, _IONBF, 0);
    for (argv++; *argv; argv += 3) {
        if (!strcmp(*argv, "open")) CHECK((*next++ = load(argv[1], argv[2])));
        else if (!strcmp(*argv, "call")) printf("%d ", call(libraries[atoi(argv[1])], argv[2]));
        else if (!strcmp(*argv, "close")) CHECK(dlclose(libraries[atoi(argv-- [1])]) == 0);
        else if (!strcmp(*argv, "loaded")) printf("%d ", is_loaded(argv-- [1]));
        else
            for (int left = atoi(argv[1]); left; left--) {
                void *library = load("lazy", argv[2]);
                CHECK(library && call(library, "work") > 0 && dlclose(library) == 0);
                CHECK(mmap(NULL, 1 << 16, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
            }
    }
    return 0;
}
