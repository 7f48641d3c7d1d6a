/* A client of support.peers.Replies: network HOST PORT SCENE [WAY].
 *
 * It prints the seconds that its threads spent between asking and having the whole reply. All that
 * it waits for the peer lies within those, and all its idling lies outside. */
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

enum { REQUEST = 100, REPLY = 30000, ALERT = 24, ROUNDS = 4, DELAY = 50, IDLE = 400, MANY = 8 };
/* A delay with which the server sends half of the reply, and never the rest. */
enum { HANG = -1 };

static const char *host, *port, *way = "";
static _Atomic int64_t busy;
/* The fortified spellings are for lengths that the compiler cannot tell. */
static volatile size_t one = 1;

static int is(const char *name) { return strcmp(way, name) == 0; }

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static int waits_apart(void) { return strstr(way, "poll") || strstr(way, "select"); }

/* Waits in the way that was asked for, and tells whether the socket is ready. */
static int wait_for(int fd, short events, int milliseconds) {
    struct pollfd entries[2] = {{fd, events, 0}, {-1, 0, 0}};
    struct timespec limit = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    struct timeval coarse = {limit.tv_sec, limit.tv_nsec / 1000};
    fd_set set, *reading = events == POLLIN ? &set : NULL, *writing = reading ? NULL : &set;
    FD_ZERO(&set);
    FD_SET(fd, &set);
    if (is("poll")) return poll(entries, one, milliseconds);
    if (is("ppoll")) return ppoll(entries, one + 1, &limit, NULL);
    if (is("select")) return select(fd + 1, reading, writing, NULL, &coarse);
    if (is("pselect")) return pselect(fd + 1, reading, writing, NULL, &limit, NULL);
    if (!waits_apart()) return 1;
    /* The token is a pointer, as tokio's are. */
    struct epoll_event event = {events, {.ptr = entries}};
    int epoll = epoll_create1(0);
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0);
    int ready = is("epoll") ? epoll_wait(epoll, &event, 1, milliseconds)
                            : epoll_pwait(epoll, &event, 1, milliseconds, NULL);
    CHECK(close(epoll) == 0);
    return ready;
}

static int dial(void) {
    struct addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM}, *found;
    int64_t start = now();
    CHECK(getaddrinfo(host, port, &hints, &found) == 0);
    int fd = socket(AF_INET, SOCK_STREAM | (waits_apart() ? SOCK_NONBLOCK : 0), 0);
    CHECK(connect(fd, found->ai_addr, found->ai_addrlen) == 0 || errno == EINPROGRESS);
    CHECK(wait_for(fd, POLLOUT, 60000) == 1);
    freeaddrinfo(found);
    busy += now() - start;
    return fd;
}

static void ask(int fd, int delay, int pause, int linger) {
    char request[REQUEST + 1];
    snprintf(request, sizeof request, "%25d%25d%25d%25d", REPLY, delay, pause, linger);
    struct iovec parts[] = {{request, 1}, {request + 1, REQUEST - 1}};
    struct mmsghdr message = {{.msg_iov = parts, .msg_iovlen = 2}, 0};
    if (is("sendfile")) {
        int file = open("request", O_RDWR | O_CREAT, 0600);
        CHECK(pwrite(file, request, REQUEST, 0) == REQUEST);
        CHECK(sendfile(fd, file, NULL, REQUEST) == REQUEST && close(file) == 0);
        return;
    }
    CHECK(REQUEST == (is("read")       ? write(fd, request, REQUEST)
                      : is("readv")    ? writev(fd, parts, 2)
                      : is("recvfrom") ? sendto(fd, request, REQUEST, 0, NULL, 0)
                      : is("recvmsg")  ? sendmsg(fd, &message.msg_hdr, 0)
                      : is("recvmmsg") ? (sendmmsg(fd, &message, 1, 0), message.msg_len)
                                       : send(fd, request, REQUEST, 0)));
}

static ssize_t take(int fd) {
    char buffer[4096];
    size_t len = sizeof buffer * one;
    struct iovec part = {buffer, len};
    struct mmsghdr message = {{.msg_iov = &part, .msg_iovlen = 1}, 0};
    if (is("peek")) CHECK(recv(fd, buffer, len, MSG_PEEK) >= 0);
    return is("read")       ? read(fd, buffer, len)
           : is("readv")    ? readv(fd, &part, 1)
           : is("recvfrom") ? recvfrom(fd, buffer, len, 0, NULL, NULL)
           : is("recvmsg")  ? recvmsg(fd, &message.msg_hdr, 0)
           : is("recvmmsg") ? (recvmmsg(fd, &message, 1, 0, NULL), message.msg_len)
                            : recv(fd, buffer, len, 0);
}

/* Each wait is for so many milliseconds at the most. */
static void take_reply(int fd, int tick) {
    for (ssize_t left = REPLY, got; left > 0; left -= got) {
        while (wait_for(fd, POLLIN, tick) == 0) {}
        errno = EDOM;
        CHECK((got = take(fd)) > 0 && errno == EDOM);
    }
}

static void exchange(int fd, int delay, int linger, int tick) {
    int64_t start = now();
    ask(fd, delay, delay, linger);
    take_reply(fd, tick);
    busy += now() - start;
}

static void *rounds(void *tick) {
    int fd = dial();
    for (int round = 0; round < ROUNDS; round++) exchange(fd, DELAY, 0, tick ? *(int *)tick : 60000);
    CHECK(close(fd) == 0);
    return NULL;
}

static void plain(void) { rounds(NULL); }

/* As an event loop does whose timers are due more often than replies come. */
static void ticking(void) { rounds(&(int){5}); }

static void threads(void) {
    pthread_t all[MANY];
    for (int nth = 0; nth < MANY; nth++) CHECK(pthread_create(&all[nth], NULL, rounds, NULL) == 0);
    for (int nth = 0; nth < MANY; nth++) CHECK(pthread_join(all[nth], NULL) == 0);
}

/* One thread has many requests in flight. */
static void overlapping(void) {
    int epoll = epoll_create1(0), fds[MANY];
    for (int nth = 0; nth < MANY; nth++) {
        struct epoll_event event = {EPOLLIN, {.u64 = nth}};
        CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, fds[nth] = dial(), &event) == 0);
    }
    int64_t start = now();
    for (int nth = 0; nth < MANY; nth++) ask(fds[nth], 4 * DELAY, 0, 0);
    for (ssize_t left = MANY * REPLY; left > 0;) {
        struct epoll_event events[MANY];
        for (int ready = epoll_wait(epoll, events, MANY, -1); ready-- > 0;)
            left -= take(fds[events[ready].data.u64]);
    }
    busy += now() - start;
}

/* The connection is kept between two requests, and then until the server ends it. */
static void idle(void) {
    int fd = dial();
    exchange(fd, DELAY, 0, 60000);
    CHECK(wait_for(fd, POLLIN, IDLE) == 0);
    exchange(fd, DELAY, IDLE, 60000);
    CHECK(wait_for(fd, POLLIN, 60000) == 1 && take(fd) == ALERT);
}

static void *listen_on(void *fd) {
    take_reply(*(int *)fd, 60000);
    return NULL;
}

/* A thread listens from long before another asks. */
static void listening(void) {
    int fd = dial();
    pthread_t listener;
    CHECK(pthread_create(&listener, NULL, listen_on, &fd) == 0 && usleep(IDLE * 1000) == 0);
    int64_t start = now();
    ask(fd, 4 * DELAY, 0, 0);
    busy += now() - start;
    CHECK(pthread_join(listener, NULL) == 0);
    busy += now() - start;
}

/* Three exchanges on one connection, and then 7 bytes of a file and of a pair of sockets under its numbers. */
static void descriptors(void) {
    int fd = dial(), copy = dup(fd), status, pair[2];
    exchange(copy, 0, 0, 60000);
    CHECK(close(fd) == 0 && dup2(copy, 200) == 200);
    exchange(200, 0, 0, 60000);
    if (fork() == 0) exchange(copy, 0, 0, 60000), exit(0);
    CHECK(wait(&status) > 0 && status == 0 && close(copy) == 0);
    CHECK(open("file", O_WRONLY | O_CREAT, 0600) == fd && write(fd, "1234567", 7) == 7);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 && pair[0] == copy);
    CHECK(dup2(pair[1], 200) == 200 && write(200, "1234567", 7) == 7 && take(copy) == 7);
}

/* A socket on loopback, whose port is then that of `dial`. */
static int bound(int type) {
    static char number[8];
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    socklen_t len = sizeof address;
    int fd = socket(AF_INET, type, 0);
    CHECK(bind(fd, (void *)&address, len) == 0 && getsockname(fd, (void *)&address, &len) == 0);
    snprintf(number, sizeof number, "%d", ntohs(address.sin_port));
    port = number;
    return fd;
}

static int connect_to(int fd, int server) {
    struct sockaddr_in address;
    socklen_t len = sizeof address;
    CHECK(getsockname(server, (void *)&address, &len) == 0);
    return connect(fd, (void *)&address, len);
}

/* It is its own server, over TCP and UDP. Only the 100 bytes that it sends as a TCP client count. */
static void serving(void) {
    int server = bound(SOCK_STREAM);
    CHECK(listen(server, 1) == 0);
    int client = dial(), accepted = accept(server, NULL, NULL);
    CHECK(wait_for(accepted, POLLIN, IDLE) == 0);
    ask(client, 0, 0, 0);
    CHECK(take(accepted) == REQUEST && send(accepted, "unread", 6, 0) == 6);
    int to = bound(SOCK_DGRAM), from = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(connect_to(from, to) == 0 && send(from, "1234567", 7, 0) == 7 && take(to) == 7);
}

/* Two connections to a port of its own at which nothing listens, and calls with bad pointers. */
static void failures(void) {
    void *volatile bad = (void *)8;
    int good = dial(), closed = bound(SOCK_STREAM), fd = socket(AF_INET, SOCK_STREAM, 0);
    exchange(good, 0, 0, 60000);
    CHECK(connect(fd, bad, sizeof(struct sockaddr_in)) == -1 && errno == EFAULT);
    CHECK(connect_to(fd, closed) == -1 && errno == ECONNREFUSED);
    fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    CHECK(connect_to(fd, closed) == -1);
    CHECK(poll(&(struct pollfd){fd, POLLOUT, 0}, 1, 60000) == 1);
    CHECK(poll(bad, 1, 1) == -1 && errno == EFAULT);
    CHECK(select(good + 1, bad, NULL, NULL, NULL) == -1 && errno == EFAULT);
    CHECK(epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, good, bad) == -1 && errno == EFAULT);
    CHECK(sendmsg(good, bad, 0) == -1 && errno == EFAULT);
    CHECK(recv(good, &fd, 1, MSG_DONTWAIT) == -1 && errno == EAGAIN);
}

/* More peers than have records: one connection to each of many ports of its own. */
static void crowd(void) {
    static char is_used[1 << 16];
    for (int left = 1500; left > 0;) {
        int server = bound(SOCK_STREAM), fd = socket(AF_INET, SOCK_STREAM, 0);
        if (!is_used[atoi(port)]) CHECK(listen(server, 1) == 0 && connect_to(fd, server) == 0 && left--);
        is_used[atoi(port)] = 1;
        CHECK(close(server) == 0 && close(fd) == 0);
    }
}

static sigjmp_buf back;

static void jump(int signal) { siglongjmp(back, signal); }

/* A wait is ended by a cancellation, and another by a jump. A whole exchange follows. */
static void interrupted(void) {
    int fd = dial();
    pthread_t listener;
    void *result;
    CHECK(pthread_create(&listener, NULL, listen_on, &fd) == 0 && usleep(DELAY * 1000) == 0);
    CHECK(pthread_cancel(listener) == 0 && pthread_join(listener, &result) == 0);
    CHECK(result == PTHREAD_CANCELED && signal(SIGALRM, jump) != SIG_ERR);
    if (sigsetjmp(back, 1) == 0) ualarm(DELAY * 1000, 0), take_reply(fd, 60000);
    exchange(fd, 0, 0, 60000);
}

static void *talk_on(void *fd) {
    for (;;) exchange(*(int *)fd, 0, 0, 60000);
    return NULL;
}

/* The process exits while a thread goes on talking. */
static void exiting(void) {
    static int fd;
    pthread_t talker;
    exchange(fd = dial(), 0, 0, 60000);
    CHECK(pthread_create(&talker, NULL, talk_on, &fd) == 0 && usleep(DELAY * 1000) == 0);
}

static void stuck(void) {
    int fd = dial();
    ask(fd, HANG, 0, 0);
    take_reply(fd, 600000);
}

int main(int argc, char **argv) {
#define SCENE(name) {#name, name}
    struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {SCENE(plain),    SCENE(ticking),   SCENE(threads),     SCENE(overlapping),
                  SCENE(idle),     SCENE(listening), SCENE(descriptors), SCENE(serving),
                  SCENE(failures), SCENE(crowd),     SCENE(interrupted), SCENE(exiting),
                  SCENE(stuck)};
    CHECK(argc >= 4);
    host = argv[1], port = argv[2], way = argc > 4 ? argv[4] : "";
    for (size_t nth = 0; nth < COUNT(scenes); nth++) {
        if (strcmp(scenes[nth].name, argv[3]) != 0) continue;
        scenes[nth].play();
        printf("%.9f\n", busy / 1e9);
        return 0;
    }
    CHECK(!"a known scene");
}
