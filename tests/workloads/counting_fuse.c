/* Runs a command with a FUSE file system that notes each request, as a storage server would see them.
 *
 *     counting_fuse STORE MOUNT NOTES COMMAND...
 *
 * MOUNT shows the files of STORE. The kernel may cache neither names nor attributes, so every question
 * that could reach a server does. It needs a mount namespace of its own.
 */
#define FUSE_USE_VERSION 31
#include <dirent.h>
#include <fcntl.h>
#include <fuse3/fuse.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static int store, notes;

/* Notes a request, and returns its path in the store. */
static const char *note(const char *request, const char *path) {
    dprintf(notes, "%s %s\n", request, path);
    return path[1] ? path + 1 : ".";
}

static int outcome(long result) { return result < 0 ? -errno : result; }

static void *start(struct fuse_conn_info *, struct fuse_config *config) {
    config->entry_timeout = config->attr_timeout = config->negative_timeout = 0;
    config->use_ino = config->hard_remove = 1;
    return NULL;
}

static int on_getattr(const char *path, struct stat *status, struct fuse_file_info *) {
    return outcome(fstatat(store, note("getattr", path), status, AT_SYMLINK_NOFOLLOW));
}

static int on_readlink(const char *path, char *target, size_t room) {
    memset(target, 0, room);
    return readlinkat(store, note("readlink", path), target, room - 1) < 0 ? -errno : 0;
}

static int on_create(const char *path, mode_t mode, struct fuse_file_info *file) {
    int fd = openat(store, note("open", path), file->flags, mode);
    file->fh = fd;
    return fd < 0 ? -errno : 0;
}

static int on_open(const char *path, struct fuse_file_info *file) { return on_create(path, 0, file); }

static int on_read(const char *path, char *to, size_t len, off_t at, struct fuse_file_info *file) {
    note("read", path);
    return outcome(pread(file->fh, to, len, at));
}

static int on_write(const char *path, const char *from, size_t len, off_t at, struct fuse_file_info *file) {
    note("write", path);
    return outcome(pwrite(file->fh, from, len, at));
}

static int on_mkdir(const char *path, mode_t mode) { return outcome(mkdirat(store, note("mkdir", path), mode)); }
static int on_unlink(const char *path) { return outcome(unlinkat(store, note("unlink", path), 0)); }

static int on_rename(const char *old, const char *new, unsigned) {
    return outcome(renameat(store, note("rename", old), store, new + 1));
}

static int on_access(const char *path, int mode) { return outcome(faccessat(store, note("access", path), mode, 0)); }
static int on_getxattr(const char *path, const char *, char *, size_t) { return note("getxattr", path), -ENODATA; }
static int on_statfs(const char *path, struct statvfs *) { return note("statfs", path), 0; }

static int on_ioctl(const char *path, int, void *, struct fuse_file_info *, unsigned, void *) {
    return note("ioctl", path), -ENOTTY;
}

static off_t on_lseek(const char *path, off_t, int, struct fuse_file_info *) { return note("lseek", path), -EINVAL; }

static void *serve(void *fuse) { return fuse_loop(fuse), NULL; }

int main(int argc, char **argv) {
    static const struct fuse_operations operations = {
        .init = start, .getattr = on_getattr, .readlink = on_readlink, .create = on_create,
        .open = on_open, .read = on_read, .write = on_write, .mkdir = on_mkdir, .unlink = on_unlink,
        .rename = on_rename, .access = on_access, .getxattr = on_getxattr, .statfs = on_statfs,
        .ioctl = on_ioctl, .lseek = on_lseek,
    };
    struct fuse_args none = FUSE_ARGS_INIT(1, argv);
    pthread_t server;
    int status;
    CHECK(argc > 4 && (store = open(argv[1], O_RDONLY | O_CLOEXEC)) >= 0);
    CHECK((notes = open(argv[3], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644)) >= 0);
    struct fuse *fuse = fuse_new(&none, &operations, sizeof operations, NULL);
    CHECK(fuse);
    if (fuse_mount(fuse, argv[2]) != 0) return 77;
    CHECK(pthread_create(&server, NULL, serve, fuse) == 0);
    if (fork() == 0) CHECK(execvp(argv[4], argv + 4) == 0);
    CHECK(wait(&status) > 0 && WIFEXITED(status));
    _exit(WEXITSTATUS(status));
}
