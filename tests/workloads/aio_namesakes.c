/* Functions that have libaio's names and nothing else in common with it. LIBRARY defines them, USER
 * calls them, LIBAIO calls libaio's, and MAIN runs its own `use` or that of each plugin named. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>

#include "check.h"

#define NAMES(X)                                                                                  \
    X(io_setup) X(io_destroy) X(io_submit) X(io_cancel) X(io_getevents) X(io_pgetevents)          \
    X(io_queue_init) X(io_queue_release) X(io_queue_wait)

#ifdef LIBRARY
/* The last arguments of both kinds come on the stack. */
#define DEFINE(name)                                                                              \
    double name(const char *text, ...) {                                                          \
        va_list rest;                                                                             \
        va_start(rest, text);                                                                     \
        CHECK(strcmp(text, #name) == 0);                                                          \
        for (long i = 1; i <= 10; i++)                                                            \
            CHECK(va_arg(rest, long) == i << 40 && va_arg(rest, double) == i + 0.5);              \
        va_end(rest);                                                                             \
        return 0.25;                                                                              \
    }
NAMES(DEFINE)
#endif

#ifdef USER
#define PAIR(i) i##L << 40, i + 0.5
#define CALL(name)                                                                                \
    double name(const char *, ...);                                                               \
    CHECK(name(#name, PAIR(1), PAIR(2), PAIR(3), PAIR(4), PAIR(5), PAIR(6), PAIR(7), PAIR(8),     \
               PAIR(9), PAIR(10)) == 0.25);
void use(void) {
    NAMES(CALL)
    puts("used");
}
#endif

#ifdef LIBAIO
#include <libaio.h>

void use(void) {
    io_context_t context;
    struct iocb block, *list = &block;
    struct io_event event;
    io_prep_pwrite(&block, open("a", O_WRONLY | O_CREAT, 0644), "0123456789", 10, 0);
    CHECK(io_queue_init(1, &context) == 0 && io_submit(context, 1, &list) == 1);
    CHECK(io_getevents(context, 1, 1, &event, NULL) == 1 && io_queue_release(context) == 0);
    puts("used");
}
#endif

#ifdef MAIN
int main(int count, char **plugins) {
#ifdef USER
    use();
#endif
    for (int i = 1; i < count; i++) CHECK(dlopen(plugins[i], RTLD_NOW));
    for (int i = 1; i < count; i++) ((void (*)(void))dlsym(dlopen(plugins[i], RTLD_NOW), "use"))();
}
#endif
