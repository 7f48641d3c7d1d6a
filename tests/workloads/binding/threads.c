/* threads SCENE LIBRARY OTHER THIRD: the loader in use by two threads, and a call from a fibre.
 *   close   both load, call and unload a library, of which LIBRARY is the global one behind
 *   fork    one looks a function up for ever, while the other's children each load OTHER
 *   fibre   calls LIBRARY's function at the very top of a stack */
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "../check.h"

static int (*function)(void), result;

static void *cycle(void *path) {
    for (int round = 0; round < 1500; round++) {
        void *library = dlopen(path, RTLD_LAZY);
        CHECK(library && ((int (*)(void))dlsym(library, "work"))() && dlclose(library) == 0);
    }
    return NULL;
}

static void *look_up(void *libc) {
    while (dlsym(libc, "read")) {}
    return NULL;
}

static void in_fibre(void) { result = function(); }

int main(int argc, char **argv) {
    pthread_t thread;
    void *library = dlopen(argv[2], RTLD_LAZY | RTLD_GLOBAL);
    if (!strcmp(argv[1], "close")) {
        CHECK(pthread_create(&thread, NULL, cycle, argv[3]) == 0);
        cycle(argv[4]);
        return pthread_join(thread, NULL);
    }
    if (!strcmp(argv[1], "fork")) {
        CHECK(pthread_create(&thread, NULL, look_up, dlopen("libc.so.6", RTLD_LAZY)) == 0);
        for (int round = 0, status; round < 30; round++) {
            if (fork() == 0) alarm(20), _exit(!dlopen(argv[3], RTLD_LAZY));
            CHECK(wait(&status) > 0 && status == 0);
        }
        return 0;
    }
    enum { SIZE = 1 << 19 };
    static ucontext_t outer, fibre;
    char *stack = mmap(NULL, 2 * SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(stack + SIZE, SIZE, PROT_NONE) == 0 && getcontext(&fibre) == 0);
    CHECK((function = dlsym(library, "cudaDeviceSynchronize")));
    fibre.uc_stack = (stack_t){.ss_sp = stack, .ss_size = SIZE}, fibre.uc_link = &outer;
    makecontext(&fibre, in_fibre, 0);
    return swapcontext(&outer, &fibre) || !result;
}
