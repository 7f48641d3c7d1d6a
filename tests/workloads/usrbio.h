/* The part of 3FS's USRBIO interface that the tests use, with the layouts of its `hf3fs_usrbio.h`. */
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

struct hf3fs_iov {
    uint8_t *base;
    void *iovh;
    char id[16], mount_point[256];
    size_t size, block_size;
    int numa;
};

struct hf3fs_ior {
    struct hf3fs_iov iov;
    void *iorh;
    char mount_point[256];
    bool for_read;
    int io_depth, priority, timeout;
    uint64_t flags;
};

struct hf3fs_cqe {
    int32_t index, reserved;
    int64_t result;
    const void *userdata;
};

int hf3fs_iorcreate4(struct hf3fs_ior *, const char *, int, bool, int, int, int, uint64_t);
void hf3fs_iordestroy(struct hf3fs_ior *);
int hf3fs_reg_fd(int, uint64_t);
void hf3fs_dereg_fd(int);
int hf3fs_prep_io(const struct hf3fs_ior *, const struct hf3fs_iov *, bool, void *, int, size_t,
                  uint64_t, const void *);
int hf3fs_submit_ios(const struct hf3fs_ior *);
int hf3fs_wait_for_ios(const struct hf3fs_ior *, struct hf3fs_cqe *, int, int,
                       const struct timespec *);
