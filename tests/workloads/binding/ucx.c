/* Prints whether UCX hears of each kind of mapping, and maps `out` twice. */
#include <fcntl.h>
#include <sys/mman.h>
#include <ucm/api/ucm.h>

#include "../check.h"

static volatile int events;

static void hear(ucm_event_type_t type, ucm_event_t *event, void *unused) { events++; }

#define HEARD(call) events = 0, call, printf("%d", events > 0)

int main(void) {
    char *volatile memory;
    int fd = open("out", O_CREAT | O_RDWR, 0600);
    CHECK(ucm_set_event_handler(UCM_EVENT_VM_MAPPED | UCM_EVENT_VM_UNMAPPED, 0, hear, NULL) == 0);
    HEARD(memory = mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0));
    HEARD(munmap(memory, 4096));
    HEARD(memory = mmap64(NULL, 8192, PROT_READ, MAP_SHARED, fd, 0));
    HEARD(memory = malloc(64 << 20));
    HEARD(free(memory));
    return 0;
}
