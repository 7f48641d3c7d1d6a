/* Who answers dlsym, by who asks. With ID it is a library, whose definitions of the names in DEFINES
 * return that number. Otherwise `lookups HELPER PLUGIN NAME...` loads two libraries locally, and
 * prints for each asker and name the numbers that RTLD_DEFAULT and RTLD_NEXT give, or 0. */
#include <dlfcn.h>
#include <stdio.h>

#include "../check.h"

static void ask(const char *asker, const char *name) {
    printf("%s %s", asker, name);
    for (int next = 0; next < 2; next++) {
        int (*found)(void) = (int (*)(void))dlsym(next ? RTLD_NEXT : RTLD_DEFAULT, name);
        int is_explained = !!dlerror();
#if __GLIBC__ && __GLIBC_MINOR__ <= 17
        /* It gives no reason when RTLD_NEXT finds nothing. */
        is_explained |= next && !found;
#endif
        CHECK((!found) == is_explained);
        printf(" %d", found ? found() : 0);
    }
    printf("\n");
}

#ifdef ID
#define DEFINE(name)                                                                               \
    int name(void) { return ID; }
DEFINES

void ASKER(const char *asker, const char *name) { ask(asker, name); }
#else
int main(int argc, char **argv) {
    CHECK(dlopen(argv[1], RTLD_NOW | RTLD_LOCAL));
    void *plugin = dlopen(argv[2], RTLD_NOW | RTLD_LOCAL);
    CHECK(plugin);
    const char *askers[] = {"before", "after", "last", "plugin"};
    for (int at = 3; at < argc; at++) {
        ask("program", argv[at]);
        for (size_t i = 0; i < COUNT(askers); i++) {
            void (*asker)(const char *, const char *) = dlsym(i == 3 ? plugin : RTLD_DEFAULT, askers[i]);
            CHECK(asker);
            asker(askers[i], argv[at]);
        }
    }
    return 0;
}
#endif
