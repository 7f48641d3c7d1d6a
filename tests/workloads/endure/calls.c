/* The calls. Each is entered in the ledger as begun before it is made, and as done after it has
 * returned, so its count in the log must lie between the two. */
#include <sys/stat.h>
#include <sys/uio.h>

#include "endure.h"

/* Calls start within SPAN of MIDDLE. Those who share a position move it, as does a child that exits
 * with its parent's streams, but never as far as either end of the file. */
enum { SPAN = 1 << 15, MIDDLE = 1 << 21, LENGTH = 2 * MIDDLE, LONGEST = 6000 };
/* Each kind's first file is open as this descriptor plus the kind. Its last is appended to. */
enum { INHERITED = 40, JOURNAL = FILES_PER_KIND - 1 };

static atomic_int own_gate;
atomic_int *gate = &own_gate;
atomic_bool leaving;
static FILE *shared_stream;
/* Nobody looks at the bytes. */
static char data[LONGEST];

struct subject {
    int file;
    enum layer layer;
};

static void begin(struct subject on, enum counter counter, long amount) {
    ledger->counts[on.file][on.layer][counter].begun += amount;
}

static void finish(struct subject on, enum counter counter, long amount) {
    if (!leaving) ledger->counts[on.file][on.layer][counter].done += amount;
}

#define COUNTED(on, counter, name, succeeds)                                                      \
    do {                                                                                          \
        doing(name), begin(on, counter, 1);                                                       \
        CHECK(succeeds);                                                                          \
        finish(on, counter, 1);                                                                   \
    } while (0)

#define MOVES(on, writing, size, name, moved)                                                     \
    do {                                                                                          \
        begin(on, BYTES_READ + (writing), size);                                                  \
        COUNTED(on, READS + (writing), name, (long)(moved) == (size));                            \
        finish(on, BYTES_READ + (writing), size);                                                 \
    } while (0)

static long pick_size(void) {
    static const long sizes[] = {1, 7, 100, 512, 4096, LONGEST};
    return sizes[pick(COUNT(sizes))];
}

static void transfer(struct subject on, int fd) {
    long size = pick_size(), at = MIDDLE + pick(SPAN / 4096) * 4096;
    struct iovec halves[] = {{data, size / 2}, {data, size - size / 2}};
    int form = pick(6);
    if (form >= 2) COUNTED(on, SEEKS, "lseek", lseek(fd, at, SEEK_SET) >= 0);
    if (form == 0) MOVES(on, 0, size, "pread", pread(fd, data, size, at));
    else if (form == 1) MOVES(on, 1, size, "pwrite", pwrite(fd, data, size, at));
    else if (form == 2) MOVES(on, 0, size, "read", read(fd, data, size));
    else if (form == 3) MOVES(on, 1, size, "write", write(fd, data, size));
    else if (form == 4) MOVES(on, 0, size, "readv", readv(fd, halves, 2));
    else MOVES(on, 1, size, "writev", writev(fd, halves, 2));
}

static int open_file(struct subject on, int flags) {
    char name[16];
    int fd;
    name_file(name, on.file);
    COUNTED(on, OPENS, "open", (fd = open(name, flags | O_CLOEXEC, 0600)) >= 0);
    return fd;
}

static void close_file(int fd) {
    doing("close");
    CHECK(close(fd) == 0);
}

/* Moves the open file to another number: a free one, or one that a pipe has. The ledger counts a
 * copy with the opens. */
static int renumber(struct subject on, int fd) {
    int ends[2];
    doing("pipe");
    if (pick(2)) {
        COUNTED(on, OPENS, "dup", (ends[0] = fcntl(fd, F_DUPFD_CLOEXEC, 0)) >= 0);
    } else {
        CHECK(pipe2(ends, O_CLOEXEC) == 0 && write(ends[1], data, 1) == 1);
        CHECK(read(ends[0], data, 1) == 1 && close(ends[1]) == 0);
        COUNTED(on, OPENS, "dup3", dup3(fd, ends[0], O_CLOEXEC) == ends[0]);
    }
    close_file(fd);
    return ends[0];
}

static void posix_episode(enum kind kind) {
    struct subject on = {kind * FILES_PER_KIND + pick(JOURNAL), POSIX};
    struct stat status;
    int fd = open_file(on, O_RDWR);
    for (int calls = pick(8); calls > 0; calls--) {
        int choice = pick(10);
        if (choice == 0) fd = renumber(on, fd);
        else if (choice == 1) COUNTED(on, STATS, "fstat", fstat(fd, &status) == 0);
        else transfer(on, fd);
    }
    close_file(fd);
}

static void journal_episode(enum kind kind) {
    struct subject on = {kind * FILES_PER_KIND + JOURNAL, POSIX};
    int fd = open_file(on, O_WRONLY | O_APPEND | (pick(100) ? 0 : O_TRUNC));
    MOVES(on, 1, 7, "append", write(fd, data, 7));
    close_file(fd);
}

static FILE *open_stream(struct subject on) {
    char name[16];
    FILE *stream;
    name_file(name, on.file);
    COUNTED(on, OPENS, "fopen", (stream = fopen(name, "r+e")));
    return stream;
}

/* C wants a seek between reading and writing, so this is a seek and a run of one kind. */
static void stream_run(struct subject on, FILE *stream, bool writing) {
    COUNTED(on, SEEKS, "fseek", fseek(stream, MIDDLE + pick(SPAN), SEEK_SET) == 0);
    for (int calls = pick(8); calls > 0; calls--) {
        long size = pick_size(), form = pick(3);
        if (!writing && form == 0) MOVES(on, 0, 1, "fgetc", fgetc(stream) != EOF);
        else if (!writing) MOVES(on, 0, size, "fread", fread(data, 1, size, stream));
        else if (form == 0) MOVES(on, 1, 1, "fputc", fputc('x', stream) != EOF);
        else if (form == 1) MOVES(on, 1, 8, "fprintf", fprintf(stream, "%7ld\n", size));
        else MOVES(on, 1, size, "fwrite", fwrite(data, 1, size, stream));
    }
}

static void stream_episode(enum kind kind) {
    struct subject on = {kind * FILES_PER_KIND + 1 + pick(JOURNAL - 1), STDIO};
    FILE *stream = open_stream(on);
    for (int runs = pick(3); runs > 0; runs--) stream_run(on, stream, pick(2));
    doing("fclose");
    CHECK(fclose(stream) == 0);
}

void make_files(void) {
    for (int file = 0; file < FILES; file++) {
        struct subject on = {file, POSIX};
        int fd = open_file(on, O_RDWR | O_CREAT);
        CHECK(ftruncate(fd, LENGTH) == 0);
        if (file % FILES_PER_KIND == 0)
            COUNTED(on, OPENS, "dup2", dup2(fd, INHERITED + file / FILES_PER_KIND) >= 0);
        close_file(fd);
    }
}

void share_stream(void) { shared_stream = open_stream((struct subject){0, STDIO}); }

void use_shared_stream(void) { stream_run((struct subject){0, STDIO}, shared_stream, true); }

void use_inherited(enum kind kind) {
    transfer((struct subject){kind * FILES_PER_KIND, POSIX}, INHERITED + kind);
}

void episode_on(enum kind kind) {
    int choice = pick(8);
    if (choice == 0) journal_episode(kind);
    else if (choice < 3) use_inherited(kind);
    else if (choice < 6) posix_episode(kind);
    else stream_episode(kind);
}

/* The kind of file for the next episode. KEPT holds off a kill until `leave_gate`. */
static enum kind enter_gate(void) {
    if (leaving) return LATE;
    for (int inside = pick(3) ? CLOSED : *gate; inside != CLOSED;)
        if (atomic_compare_exchange_weak(gate, &inside, inside + 1)) return KEPT;
    return EXPOSED;
}

static void leave_gate(enum kind kind) { *gate -= kind == KEPT; }

void work(int episodes) {
    set_alarm();
    while (episodes-- > 0) {
        enum kind kind = enter_gate();
        episode_on(kind);
        leave_gate(kind);
    }
}

void handler_episode(void) {
    enum kind kind = enter_gate();
    (pick(2) ? journal_episode : use_inherited)(kind);
    leave_gate(kind);
}
