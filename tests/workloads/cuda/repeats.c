/* Copies between the same buffers again and again, and changes what they are in between. */
#include "harness.h"

enum { COPIES = 100 };

static void copy(CUdeviceptr to, void *from, size_t size) {
    for (int nth = 0; nth < COPIES; nth++)
        CHECK(DRIVER(cuMemcpyHtoDAsync_v2)(to, from, size, stream) == 0);
}

int main(int argc, char **argv) {
    prepare(argc, argv);
    copy(near, pinned, 1);
    copy(far, pinned, 10);
    CHECK(DRIVER(cuMemHostRegister_v2)(pageable, ROOM, 0) == 0);
    copy(near, pageable, 100);
    CHECK(DRIVER(cuMemHostUnregister)(pageable) == 0);
    copy(near, pageable, 1000);
}
