/* A stand-in for a file system that can clone, to be preloaded after iolens: clones succeed and do
 * nothing. Few test machines have such a file system. */
#include <linux/fs.h>
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int fd, unsigned long request, void *argument) {
    if (request == FICLONE || request == FICLONERANGE) return 0;
    return syscall(SYS_ioctl, fd, request, argument);
}
