/* A stand-in for 3FS's client library. A thread of its own serves each ring by raw system calls, as
 * the FUSE daemon would from another process, and finishes each batch in reverse.
 */
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"
#include "usrbio.h"

struct request {
    enum { FREE, PREPARED, SUBMITTED, DONE } state;
    int fd;
    void *memory;
    size_t offset, len;
    struct hf3fs_cqe result;
};

struct ring {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t server;
    bool reads, closing;
    int entries;
    struct request slots[];
};

/* By descriptor: the copy that requests use. */
static int registered[1024];

/* Past every hook. */
static long raw(long number, long a, long b, long c, long d) {
#ifdef __x86_64__
    register long fourth __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(fourth) : "rcx", "r11", "memory");
    return number;
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
#endif
}

static void *serve(void *argument) {
    struct ring *ring = argument;
    pthread_mutex_lock(&ring->lock);
    while (!ring->closing) {
        for (struct request *one = ring->slots + ring->entries; one-- > ring->slots;) {
            if (one->state != SUBMITTED) continue;
            long call = ring->reads ? SYS_pread64 : SYS_pwrite64;
            one->result.result = raw(call, one->fd, (long)one->memory, one->len, one->offset);
            one->state = DONE;
            pthread_cond_broadcast(&ring->changed);
        }
        pthread_cond_wait(&ring->changed, &ring->lock);
    }
    pthread_mutex_unlock(&ring->lock);
    return NULL;
}

int hf3fs_iorcreate4(struct hf3fs_ior *ior, const char *mount, int entries, bool for_read, int depth,
                     int timeout, int numa, uint64_t flags) {
    (void)mount, (void)numa;
    struct ring *ring = calloc(1, sizeof *ring + entries * sizeof *ring->slots);
    ring->reads = for_read, ring->entries = entries;
    *ior = (struct hf3fs_ior){
        .iorh = ring, .for_read = for_read, .io_depth = depth, .timeout = timeout, .flags = flags};
    return -pthread_create(&ring->server, NULL, serve, ring);
}

void hf3fs_iordestroy(struct hf3fs_ior *ior) {
    struct ring *ring = ior->iorh;
    pthread_mutex_lock(&ring->lock);
    ring->closing = true;
    pthread_cond_broadcast(&ring->changed);
    pthread_mutex_unlock(&ring->lock);
    pthread_join(ring->server, NULL);
    free(ring);
}

int hf3fs_reg_fd(int fd, uint64_t flags) {
    (void)flags;
    if (fd < 0 || registered[fd]) return fd < 0 ? EBADF : EINVAL;
    int copy = dup(fd);
    return -(registered[fd] = registered[copy] = copy);
}

void hf3fs_dereg_fd(int fd) {
    int copy = registered[fd];
    registered[fd] = registered[copy] = 0;
    close(copy);
}

int hf3fs_prep_io(const struct hf3fs_ior *ior, const struct hf3fs_iov *iov, bool read, void *memory,
                  int fd, size_t offset, uint64_t len, const void *userdata) {
    struct ring *ring = ior->iorh;
    if (read != ior->for_read || (uint8_t *)memory + len > iov->base + iov->size) return -EINVAL;
    if (!registered[abs(fd)]) return -EBADF;
    pthread_mutex_lock(&ring->lock);
    int slot = 0;
    while (slot < ring->entries && ring->slots[slot].state != FREE) slot++;
    /* With no depth, the daemon does not wait for a submission. */
    if (slot < ring->entries)
        ring->slots[slot] = (struct request){ior->io_depth ? PREPARED : SUBMITTED, registered[abs(fd)],
                                             memory, offset, len, {.index = slot, .userdata = userdata}};
    pthread_cond_broadcast(&ring->changed);
    pthread_mutex_unlock(&ring->lock);
    /* Lets another thread collect some requests before their preparation has returned. */
    if (!ior->io_depth && offset % 7 == 0) usleep(200);
    return slot < ring->entries ? slot : -EAGAIN;
}

int hf3fs_submit_ios(const struct hf3fs_ior *ior) {
    struct ring *ring = ior->iorh;
    pthread_mutex_lock(&ring->lock);
    for (int slot = 0; slot < ring->entries; slot++)
        if (ring->slots[slot].state == PREPARED) ring->slots[slot].state = SUBMITTED;
    pthread_cond_broadcast(&ring->changed);
    return pthread_mutex_unlock(&ring->lock);
}

int hf3fs_wait_for_ios(const struct hf3fs_ior *ior, struct hf3fs_cqe *results, int room, int least,
                       const struct timespec *deadline) {
    (void)deadline;
    struct ring *ring = ior->iorh;
    int count = 0;
    pthread_mutex_lock(&ring->lock);
    for (;;) {
        for (int slot = ring->entries; slot-- > 0 && count < room;) {
            if (ring->slots[slot].state != DONE) continue;
            results[count++] = ring->slots[slot].result;
            ring->slots[slot].state = FREE;
        }
        if (count >= least) break;
        pthread_cond_wait(&ring->changed, &ring->lock);
    }
    pthread_mutex_unlock(&ring->lock);
    return count;
}
