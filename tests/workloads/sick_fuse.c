/* A file server that can hang, and that may change owners and modes as network file systems do.
 *
 *     sick_fuse STORE MOUNT plain | squash | cifs | caching
 *
 * MOUNT shows the files of STORE until standard input ends. While STORE/hang exists, it takes requests
 * and does not answer them, so that not even SIGKILL ends their callers. While STORE/hang-rename
 * exists, that is so of renames alone. With `squash` all is nobody's. With `cifs` all is also open to
 * all, and there are no links, nor a rename that refuses to replace. With `caching` the kernel keeps for a
 * minute what it has found under a name, or has not found. While STORE/slow exists, the next file takes 6 s
 * to create.
 */
#define FUSE_USE_VERSION 31
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse3/fuse.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "check.h"

enum { NOBODY = 65534 };
static int squashes, is_cifs, caches;

static void hang_while(const char *sign) {
    while (access(sign, F_OK) == 0) usleep(10000);
}

/* A request's path in the store, which is the working folder. */
static const char *in_store(const char *path) {
    hang_while("hang");
    return path[1] ? path + 1 : ".";
}

static int outcome(long result) { return result < 0 ? -errno : result; }

static void *start(struct fuse_conn_info *, struct fuse_config *config) {
    config->entry_timeout = config->attr_timeout = config->negative_timeout = 60 * caches;
    return NULL;
}

static int attributes(const char *path, struct stat *status, struct fuse_file_info *) {
    if (lstat(in_store(path), status) < 0) return -errno;
    if (squashes) status->st_uid = status->st_gid = NOBODY;
    if (is_cifs) status->st_mode |= 0777;
    return 0;
}

static int read_link(const char *path, char *text, size_t size) {
    ssize_t length = readlink(in_store(path), text, size - 1);
    if (length >= 0) text[length] = 0;
    return length < 0 ? -errno : 0;
}

static int make_link(const char *text, const char *path) {
    return is_cifs ? -EOPNOTSUPP : outcome(symlink(text, in_store(path)));
}

static int move(const char *path, const char *new_path, unsigned flags) {
    if (is_cifs && flags) return -EINVAL;
    hang_while("hang-rename");
    return outcome(renameat2(AT_FDCWD, in_store(path), AT_FDCWD, in_store(new_path), flags));
}

static int change_mode(const char *path, mode_t mode, struct fuse_file_info *) {
    return is_cifs ? -EPERM : outcome(chmod(in_store(path), mode));
}

static int make_folder(const char *path, mode_t mode) { return outcome(mkdir(in_store(path), mode)); }
static int remove_file(const char *path) { return outcome(unlink(in_store(path))); }
static int remove_folder(const char *path) { return outcome(rmdir(in_store(path))); }
static int space(const char *path, struct statvfs *of) { return outcome(statvfs(in_store(path), of)); }

static int create_file(const char *path, mode_t mode, struct fuse_file_info *file) {
    if (file->flags & O_CREAT && unlink("slow") == 0) sleep(6);
    int fd = open(in_store(path), file->flags, mode);
    file->fh = fd;
    return fd < 0 ? -errno : 0;
}

static int open_file(const char *path, struct fuse_file_info *file) {
    return create_file(path, 0, file);
}

static int read_file(const char *, char *bytes, size_t size, off_t at, struct fuse_file_info *file) {
    return outcome(pread(file->fh, bytes, size, at));
}

static int write_file(const char *, const char *bytes, size_t size, off_t at,
                      struct fuse_file_info *file) {
    return outcome(pwrite(file->fh, bytes, size, at));
}

static int release(const char *, struct fuse_file_info *file) { return close(file->fh); }

static int list(const char *path, void *listing, fuse_fill_dir_t add, off_t, struct fuse_file_info *,
                enum fuse_readdir_flags) {
    DIR *folder = opendir(in_store(path));
    if (!folder) return -errno;
    for (struct dirent *entry; (entry = readdir(folder));) add(listing, entry->d_name, NULL, 0, 0);
    return closedir(folder);
}

static void *serve(void *server) {
    fuse_loop_mt(server, 0);
    return NULL;
}

int main(int, char **argv) {
    is_cifs = strcmp(argv[3], "cifs") == 0;
    squashes = is_cifs || strcmp(argv[3], "squash") == 0;
    caches = strcmp(argv[3], "caching") == 0;
    struct fuse_operations operations = {
        .init = start,        .getattr = attributes, .readlink = read_link,  .symlink = make_link,
        .rename = move,       .chmod = change_mode,  .mkdir = make_folder,   .unlink = remove_file,
        .rmdir = remove_folder, .statfs = space,     .create = create_file,  .open = open_file,
        .read = read_file,    .write = write_file,   .release = release,     .readdir = list,
    };
    char *words[] = {argv[0], "-oallow_other", NULL};
    struct fuse_args options = FUSE_ARGS_INIT(geteuid() == 0 ? 2 : 1, words);
    struct fuse *server = fuse_new(&options, &operations, sizeof operations, NULL);
    if (!server || fuse_mount(server, argv[2]) != 0) return puts("refused"), 77;
    CHECK(chdir(argv[1]) == 0);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, serve, server) == 0);
    puts("mounted");
    fflush(stdout);
    getchar();
    _exit(0);
}
