/* Makes the calls that its arguments name, and no others, so that a test shows its calls beside
 * the figures that it expects.
 *
 *     calls 'open a' '3* write 100' '1,2: pread 10 0' close [-- IGNORED...]
 *
 * An argument is `[RANK,...:] [TIMES*] VERB WORD...`. In a word, `%r` is the rank and `%i` counts
 * the repeats. A number may be a product, such as `%r*4096`. Steps joined by `;` repeat together.
 *
 * The verbs are in posix.c, stream.c and mpiio.c, and here:
 *     use SLOT       act on another of the open files from now on
 *     misalign N     move the buffer N bytes off its page boundary
 *     sleep MS
 *     clock LABEL    print the label, the rank, the wall clock and this thread's CPU time
 *     exit STATUS
 *     raise SIGNAL
 *
 * Built with MPI, it starts and ends MPI around the script, unless that has `init` and `finalize`.
 */
#include <signal.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "calls.h"

int rank, slot;
static long misalignment;

bool is(const struct step *step, const char *verb) { return strcmp(step->verb, verb) == 0; }

long number(const struct step *step, int index) {
    char *end;
    long value = strtol(step->words[index], &end, 0);
    CHECK(end != step->words[index]);
    while (*end == '*') value *= strtol(end + 1, &end, 0);
    CHECK(*end == '\0');
    return value;
}

long number_or(const struct step *step, int index, long otherwise) {
    return *step->words[index] ? number(step, index) : otherwise;
}

char *buffer(long size) {
    static char *start;
    static long room;
    long wanted = size + misalignment + 1;
    if (wanted > room) {
        if (start) CHECK(munmap(start, room) == 0);
        room = wanted;
        start = mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(start != MAP_FAILED);
    }
    return start + misalignment;
}

static double seconds(clockid_t clock) {
    struct timespec now;
    CHECK(clock_gettime(clock, &now) == 0);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* One write, so that the ranks' lines do not mix. */
static void print_clock(const char *label) {
    char line[200];
    int length = snprintf(line, sizeof line, "clock %s %d %.6f %.6f\n", label, rank,
                          seconds(CLOCK_REALTIME), seconds(CLOCK_THREAD_CPUTIME_ID));
    CHECK(write(STDOUT_FILENO, line, length) == length);
}

static bool own_step(const struct step *step) {
    if (is(step, "use")) {
        slot = number(step, 0);
        CHECK(slot >= 0 && slot < SLOTS);
    } else if (is(step, "misalign")) misalignment = number(step, 0);
    else if (is(step, "sleep")) CHECK(usleep(number(step, 0) * 1000) == 0);
    else if (is(step, "clock")) print_clock(step->words[0]);
    else if (is(step, "exit")) exit(number(step, 0));
    else if (is(step, "raise")) raise(number(step, 0));
    else return false;
    return true;
}

static void run_step(char *text) {
    char *rest;
    struct step step = {.verb = strtok_r(text, " ", &rest)};
    CHECK(step.verb);
    for (int i = 0; i < MAX_WORDS; i++) {
        const char *word = strtok_r(NULL, " ", &rest);
        step.words[i] = word ? word : "";
    }
    if (own_step(&step) || posix_step(&step) || stream_step(&step) || mpi_step(&step)) return;
    fprintf(stderr, "calls: unknown verb '%s'\n", step.verb);
    exit(99);
}

static void run_steps(const char *steps, long repeat) {
    char text[8192], *out = text, *rest;
    for (; *steps; steps++) {
        CHECK(out < text + sizeof text - 32);
        if (steps[0] == '%' && (steps[1] == 'r' || steps[1] == 'i'))
            out += sprintf(out, "%ld", *++steps == 'r' ? rank : repeat);
        else
            *out++ = *steps;
    }
    *out = '\0';
    for (char *one = strtok_r(text, ";", &rest); one; one = strtok_r(NULL, ";", &rest))
        run_step(one);
}

static void run_argument(char *text) {
    size_t list = strspn(text, "0123456789,");
    if (text[list] == ':') {
        bool ours = false;
        for (char *at = text; at < text + list; at++) ours |= strtol(at, &at, 10) == rank;
        if (!ours) return;
        text += list + 1;
    }
    char *end;
    long times = strtol(text, &end, 10);
    if (*end == '*') text = end + 1;
    else times = 1;
    for (long repeat = 0; repeat < times; repeat++) run_steps(text, repeat);
}

int main(int argc, char **argv) {
    int end = 1;
    bool wrap = false;
#ifdef WITH_MPI
    /* From the launcher, since a script may need it before `init`. */
    const char *variables[] = {"OMPI_COMM_WORLD_RANK", "PMI_RANK"};
    for (size_t i = 0; i < COUNT(variables); i++)
        if (getenv(variables[i])) rank = atoi(getenv(variables[i]));
    wrap = true;
#endif
    for (; end < argc && strcmp(argv[end], "--") != 0; end++)
        if (strcmp(argv[end], "init") == 0) wrap = false;
    if (wrap) run_steps("init", 0);
    for (int i = 1; i < end; i++) run_argument(argv[i]);
    if (wrap) run_steps("finalize", 0);
    return 0;
}
