/* The least that a profiler adds to a process if its counts are to outlive a kill, and its log is
 * never to be seen half written: it maps one page of a file in FLOOR_SPOOL, and at exit writes a
 * small log to FLOOR_LOGS under a temporary name, renames that, and removes the file. It hooks
 * nothing. With -DEMPTY it does nothing at all. */
#ifndef EMPTY
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static char spool[1024];
static char *page;
static pid_t owner;

__attribute__((constructor)) static void start(void) {
    owner = getpid();
    snprintf(spool, sizeof spool, "%s/%d", getenv("FLOOR_SPOOL"), owner);
    /* A shell that left by `_exit` may have had this id. */
    int fd = open(spool, O_RDWR | O_CREAT, 0600);
    if (posix_fallocate(fd, 0, 4096)) abort();
    page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    page[0] = 1;
}

__attribute__((destructor)) static void stop(void) {
    if (getpid() != owner) return;
    char draft[1024], log[1024];
    snprintf(draft, sizeof draft, "%s/.%d", getenv("FLOOR_LOGS"), owner);
    snprintf(log, sizeof log, "%s/%d.log", getenv("FLOOR_LOGS"), owner);
    int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (write(fd, page, 700) != 700 || close(fd) || rename(draft, log) || unlink(spool)) abort();
}
#endif
