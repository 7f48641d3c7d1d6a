/* The ledger, which is a file beside the working folder, and what a thread knows of itself. */
#include <sys/mman.h>
#include <sys/syscall.h>

#include "endure.h"

struct ledger *ledger;
static __thread struct whereabouts *self;
static __thread unsigned chance;

void map_ledger(void) {
    int fd = open("../ledger", O_RDWR | O_CREAT, 0600);
    CHECK(fd >= 0 && ftruncate(fd, sizeof *ledger) == 0);
    ledger = mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(ledger != MAP_FAILED && close(fd) == 0);
}

/* It may be called in a signal handler. */
void name_file(char name[static 16], int file) {
    static const char *const kinds[] = {"kept.", "exposed.", "late."};
    char *end = stpcpy(name, kinds[file / FILES_PER_KIND]);
    end[0] = '0' + file % FILES_PER_KIND, end[1] = 0;
}

void enlist(struct worker *worker, int place, unsigned seed) {
    chance = seed, self = &worker->crew[place];
    *self = (struct whereabouts){getpid(), syscall(SYS_gettid), "starting"};
}

void doing(const char *what) { strncpy(self->doing, what, sizeof self->doing - 1); }

long pick(long limit) { return rand_r(&chance) % limit; }

long pick_scale(int bits) { return 1 + pick(2L << pick(bits)); }

void nap(long micros) {
    struct timespec left = {micros / 1000000, micros % 1000000 * 1000};
    while (nanosleep(&left, &left) != 0) CHECK(errno == EINTR);
}

#define AS_TEXT(name) #name,

/* Prints the ledger as JSON. It is run without the preload, beside the job or after it. */
SCENARIO(look) {
    static const char *const events[] = {EVENTS(AS_TEXT)}, *const layers[] = {"posix", "stdio"};
    static const char *const counters[] = {"opens",  "seeks",      "stats",        "reads",
                                           "writes", "bytes_read", "bytes_written"};
    map_ledger();
    printf("{\"events\": {");
    for (int i = 0; i < EVENT_COUNT; i++)
        printf("%s\"%s\": %ld", i ? ", " : "", events[i], ledger->events[i]);
    printf("},\n\"workers\": [");
    for (int i = 0; i < WORKERS; i++) {
        printf("%s{\"rounds\": %ld, \"crew\": [", i ? ",\n" : "", ledger->workers[i].rounds);
        for (int j = 0; j < CREW; j++) {
            struct whereabouts one = ledger->workers[i].crew[j];
            printf("%s[%d, %d, \"%s\"]", j ? ", " : "", one.pid, one.tid, one.doing);
        }
        printf("]}");
    }
    printf("],\n\"counts\": [");
    for (int i = 0; i < FILES * LAYERS * COUNTERS; i++) {
        int file = i / COUNTERS / LAYERS, layer = i / COUNTERS % LAYERS, counter = i % COUNTERS;
        char name[16];
        name_file(name, file);
        printf("%s[\"%s\", \"%s\", \"%s\", %ld, %ld]", i ? ",\n" : "", name, layers[layer],
               counters[counter], ledger->counts[file][layer][counter].done,
               ledger->counts[file][layer][counter].begun);
    }
    printf("]}\n");
}
