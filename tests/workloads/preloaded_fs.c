/* A file system that lives in a preload, as those of DAOS and UnifyFS do. It has the files below /preloaded,
 * of which it keeps only the sizes, and passes all other calls on.
 *
 * Its descriptors start at $FIRST_DESCRIPTOR, and the kernel does not know them. Without that variable they
 * are copies of /dev/null.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

#define NEXT(name) ((long (*)())dlsym(RTLD_NEXT, #name))

static struct file { char name[64]; off_t size; } files[8];
static struct description { struct file *file; off_t position; int flags; } descriptions[32];
static struct { int fd; struct description *open; } descriptors[32];
static int made;

static struct description *ours(int fd) {
    for (int i = 0; i < made; i++)
        if (descriptors[i].fd == fd) return descriptors[i].open;
    return NULL;
}

/* Past every hook, as a client that talks to its own server is. */
static long raw(long number, long a, long b) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b) : "rcx", "r11", "memory");
    return number;
}

static int describe(struct description *open) {
    const char *first = getenv("FIRST_DESCRIPTOR");
    descriptors[made].fd = first ? strtol(first, NULL, 0) + made : raw(SYS_open, (long)"/dev/null", O_RDWR);
    descriptors[made].open = open;
    return descriptors[made++].fd;
}

/* The file system's own way in, which no hook sees. */
int preloaded_open(const char *path, int flags) {
    struct file *file = files;
    while (*file->name && strcmp(file->name, path) != 0) file++;
    strcpy(file->name, path);
    descriptions[made] = (struct description){file, 0, flags};
    return describe(&descriptions[made]);
}

int open64(const char *path, int flags, ...) {
    return strncmp(path, "/preloaded/", 11) ? NEXT(open64)(path, flags, 0644) : preloaded_open(path, flags);
}

ssize_t write(int fd, const void *from, size_t len) {
    struct description *open = ours(fd);
    if (!open) return NEXT(write)(fd, from, len);
    open->position = (open->flags & O_APPEND ? open->file->size : open->position) + len;
    if (open->position > open->file->size) open->file->size = open->position;
    return len;
}

ssize_t pread64(int fd, void *to, size_t len, off_t at) {
    return ours(fd) ? memset(to, 0, len), (ssize_t)len : NEXT(pread64)(fd, to, len, at);
}

off_t lseek(int fd, off_t offset, int whence) {
    struct description *open = ours(fd);
    if (!open) return NEXT(lseek)(fd, offset, whence);
    return open->position = offset + (whence == SEEK_CUR ? open->position : 0);
}

off_t lseek64(int, off_t, int) __attribute__((alias("lseek")));

int dup(int fd) { return ours(fd) ? describe(ours(fd)) : NEXT(dup)(fd); }

int close(int fd) {
    if (!ours(fd)) return NEXT(close)(fd);
    for (int i = 0; i < made; i++)
        if (descriptors[i].fd == fd) descriptors[i].fd = -1;
    raw(SYS_close, fd, 0);
    return 0;
}
