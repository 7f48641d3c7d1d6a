/* Passes a descriptor by each call that can, with all padding dirty. 5 bytes are written to each. */
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../check.h"

static void pass(int socket, int *fd, int sends, int several) {
    union { struct cmsghdr header; char bytes[CMSG_SPACE(sizeof(int))]; } control;
    struct iovec part = {&(char){0}, 1};
    struct mmsghdr all;
    struct msghdr *message = memset(&all, 0x7f, sizeof all);
    memset(&control, 0x7f, sizeof control);
    message->msg_name = NULL, message->msg_namelen = 0, message->msg_flags = 0;
    message->msg_iov = &part, message->msg_iovlen = 1;
    message->msg_control = &control, message->msg_controllen = sizeof control;
    control.header.cmsg_level = SOL_SOCKET, control.header.cmsg_type = SCM_RIGHTS;
    control.header.cmsg_len = CMSG_LEN(sizeof(int));
    memcpy(CMSG_DATA(&control.header), fd, sizeof *fd);
    if (sends) CHECK((several ? sendmmsg(socket, &all, 1, 0) : sendmsg(socket, message, 0)) == 1);
    else CHECK((several ? recvmmsg(socket, &all, 1, 0, NULL) : recvmsg(socket, message, 0)) == 1);
    memcpy(fd, CMSG_DATA(&control.header), sizeof *fd);
}

int main(void) {
    int ends[2];
    CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
    for (int several = 0; several < 2; several++) {
        int fd = open("passed", O_WRONLY | O_CREAT | O_APPEND, 0600);
        pass(ends[0], &fd, 1, several);
        pass(ends[1], &fd, 0, several);
        CHECK(write(fd, "12345", 5) == 5);
    }
    return 0;
}
