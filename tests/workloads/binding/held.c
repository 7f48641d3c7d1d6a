/* held WHERE SCENE LIBRARY: uses the loader while another thread is in a callback of `dl_iterate_phdr`.
 * That thread waits until the scene is over, which is played in this process or in a child.
 * WHERE is here, fork, _Fork or clone. LIBRARY has a lazy slot. */
#include <aio.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../check.h"

static sem_t is_inside;
static void *libc, *library;
static int (*work)(void);

static int stay(struct dl_phdr_info *info, size_t size, void *unused) {
    for (sem_post(&is_inside);;) pause();
    return 1;
}

static void *iterate(void *unused) { return dl_iterate_phdr(stay, NULL), unused; }

static void *probe(void *unused) { return dlopen("libnothere.so", RTLD_LAZY); }

static int play(void *scene) {
    static char bytes[8];
    static struct aiocb block = {.aio_buf = bytes, .aio_nbytes = sizeof bytes};
    alarm(20);
    if (!strcmp(scene, "exported")) CHECK(dlsym(libc, "read"));
    if (!strcmp(scene, "routed")) CHECK(dlsym(library, "cudaDeviceSynchronize"));
    if (!strcmp(scene, "plain")) CHECK(dlsym(library, "work"));
    if (!strcmp(scene, "reopen")) CHECK(dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD));
    if (!strcmp(scene, "close")) CHECK(dlclose(libc) == 0);
    if (!strcmp(scene, "aio")) CHECK((block.aio_fildes = open("/dev/zero", O_RDONLY)) >= 0 && aio_read(&block) == 0);
    CHECK(work() == 1);
    exit(0);
}

int main(int argc, char **argv) {
    static char stack[1 << 20];
    pthread_t thread;
    CHECK(argc == 4 && (libc = dlopen("libc.so.6", RTLD_LAZY)) && (library = dlopen(argv[3], RTLD_LAZY)));
    CHECK((work = dlsym(library, "work")));
    pid_t (*bare_fork)(void) = dlsym(RTLD_DEFAULT, "_Fork");
    CHECK(pthread_create(&thread, NULL, probe, NULL) == 0 && pthread_join(thread, NULL) == 0);
    CHECK(sem_init(&is_inside, 0, 0) == 0 && pthread_create(&thread, NULL, iterate, NULL) == 0);
    CHECK(sem_wait(&is_inside) == 0);
    int status, child = 0;
    if (!strcmp(argv[1], "clone")) child = clone(play, stack + sizeof stack, SIGCHLD, argv[2]);
    else if (strcmp(argv[1], "here")) child = !strcmp(argv[1], "_Fork") && bare_fork ? bare_fork() : fork();
    if (child == 0) play(argv[2]);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    return 0;
}
