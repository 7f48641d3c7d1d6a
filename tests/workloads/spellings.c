/* Calls each of glibc's spellings once, on the file of that name in the working folder. The files
 * start with the line "héllo wörld\n" (14 bytes) many times over; those of folder calls are folders.
 * Symbols are named directly, so that no header can turn one spelling into another. */
#include <dirent.h>
#include <fcntl.h>
#include <locale.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <wchar.h>

#include "check.h"

/* Since glibc 2.33 only old programs can link with these. */
#if __GLIBC_PREREQ(2, 33)
#define OLD(name, version) __asm__(".symver " #name "," #name "@GLIBC_" version);
OLD(__xstat, "2.2.5") OLD(__xstat64, "2.2.5") OLD(__lxstat, "2.2.5") OLD(__lxstat64, "2.2.5")
OLD(__fxstat, "2.2.5") OLD(__fxstat64, "2.2.5") OLD(__fxstatat, "2.4") OLD(__fxstatat64, "2.4")
#endif

static long (*function)(long, ...);
static const char *name;
static int fd, here;
static FILE *stream;
static _Alignas(64) char buffer[4096];
static wchar_t wide[64];

#define WIDE_CALL(first, ...) function((long)(first), ##__VA_ARGS__)
#define CALL(...) ((int)WIDE_CALL(__VA_ARGS__))
/* Runs `step` with `function` and `name` set to a spelling. */
#define ONE(step, symbol)                                                                         \
    {                                                                                             \
        extern void spelled_##symbol(void) __asm__(#symbol);                                      \
        function = (long (*)(long, ...))spelled_##symbol;                                         \
        name = #symbol;                                                                           \
        step;                                                                                     \
    }
#define TWO(step, a, b) ONE(step, a) ONE(step, b)
#define FOUR(step, a, b, c, d) TWO(step, a, b) TWO(step, c, d)

#define OPENS(...) CHECK((fd = CALL(__VA_ARGS__)) >= 0 && close(fd) == 0)
#define ON_PATH(...) CHECK(CALL(__VA_ARGS__) >= 0)
#define WITH_FD(flags, test) CHECK((fd = open(name, flags)) >= 0 && (test) && close(fd) == 0)
#define ON_FD(...) WITH_FD(O_RDWR, CALL(fd, ##__VA_ARGS__) >= 0)
#define MOVES_TEN(...) WITH_FD(O_RDWR, CALL(fd, __VA_ARGS__) == 10)
#define WITH_STREAM(mode, test) CHECK((stream = fopen(name, mode)) && (test) && !fclose(stream))
#define READS(...) WITH_STREAM("r", CALL(__VA_ARGS__) != 0)
#define WRITES(...) WITH_STREAM("w", CALL(__VA_ARGS__) >= 0)
#define READS_STDIN(...) CHECK(freopen(name, "r", stdin) && CALL(__VA_ARGS__) != 0)
#define WRITES_STDOUT(...) CHECK(freopen(name, "w", stdout) && CALL(__VA_ARGS__) >= 0)

/* Makes a call with the arguments before `count`, as many as that says, and a va_list of the rest. */
static int gathered(long a, long b, long c, int count, ...) {
    va_list rest;
    va_start(rest, count);
    int result = count == 1 ? CALL(a, rest) : count == 2 ? CALL(a, b, rest) : CALL(a, b, c, rest);
    va_end(rest);
    return result > 0;
}
#define V1(a, argument) gathered((long)(a), 0, 0, 1, argument)
#define V2(a, b, argument) gathered((long)(a), (long)(b), 0, 2, argument)
#define V3(a, b, c, argument) gathered((long)(a), (long)(b), (long)(c), 3, argument)
#define TO_STDOUT(test) CHECK(freopen(name, "w", stdout) && (test))
#define FROM_STDIN(test) CHECK(freopen(name, "r", stdin) && (test))

static void opens(void) {
    FOUR(OPENS(name, O_RDONLY), open, open64, __open, __open64)
    TWO(OPENS(name, O_RDONLY), __open_2, __open64_2)
    FOUR(OPENS(here, name, O_RDONLY), openat, openat64, __openat_2, __openat64_2)
    TWO(OPENS(name, 0644), creat, creat64)
    TWO(CHECK(fclose((FILE *)WIDE_CALL(name, "r")) == 0), fopen, fopen64)
    TWO(CHECK(WIDE_CALL(name, "r", stdin)), freopen, freopen64)
}

static void transfers(void) {
    struct iovec two[] = {{buffer, 8}, {buffer + 8, 2}};
    FOUR(MOVES_TEN(buffer, 10L), read, __read, write, __write)
    ONE(MOVES_TEN(buffer, 10L, sizeof buffer), __read_chk)
    FOUR(MOVES_TEN(buffer, 10L, 30L), pread, pread64, pwrite, pwrite64)
    TWO(MOVES_TEN(buffer, 10L, 30L), __pread64, __pwrite64)
    TWO(MOVES_TEN(buffer, 10L, 30L, sizeof buffer), __pread_chk, __pread64_chk)
    TWO(MOVES_TEN(two, 2), readv, writev)
    FOUR(MOVES_TEN(two, 2, 30L), preadv, preadv64, pwritev, pwritev64)
    FOUR(MOVES_TEN(two, 2, 30L, 0), preadv2, preadv64v2, pwritev2, pwritev64v2)
    ONE(MOVES_TEN("%10d", 1), dprintf)
    ONE(MOVES_TEN(1, "%10d", 1), __dprintf_chk)
    ONE(WITH_FD(O_RDWR, V2(fd, "%10d", 1)), vdprintf)
    ONE(WITH_FD(O_RDWR, V3(fd, 1, "%10d", 1)), __vdprintf_chk)
}

static void metadata(void) {
    char other[64];
    struct dirent **entries;
#if __GLIBC_PREREQ(2, 33)
    FOUR(ON_PATH(name, buffer), stat, stat64, lstat, lstat64)
    TWO(ON_FD(buffer), fstat, fstat64)
    TWO(ON_PATH(here, name, buffer, 0), fstatat, fstatat64)
#endif
    FOUR(ON_PATH(1, name, buffer), __xstat, __xstat64, __lxstat, __lxstat64)
    TWO(WITH_FD(O_RDWR, CALL(1, fd, buffer) == 0), __fxstat, __fxstat64)
    TWO(ON_PATH(1, here, name, buffer, 0), __fxstatat, __fxstatat64)
    ONE(ON_PATH(here, name, 0, STATX_BASIC_STATS, buffer), statx)
    TWO(ON_FD(5L, SEEK_SET), lseek, lseek64)
    TWO(ON_FD(), fsync, fdatasync)
    ONE(ON_FD(0L, 0L, 0), sync_file_range)
    TWO(WITH_FD(O_RDWR, WIDE_CALL(0, 5000L, PROT_READ, MAP_SHARED, fd, 0L) != -1), mmap, mmap64)
    TWO(ON_PATH(name), unlink, remove)
    ONE(ON_PATH(name), rmdir)
    ONE(ON_PATH(here, name, 0), unlinkat)
    ONE(ON_PATH(name, 0755), mkdir)
    ONE(ON_PATH(here, name, 0755), mkdirat)
#define OTHER (sprintf(other, "%s.new", name), other)
    ONE(ON_PATH(name, OTHER), rename)
    TWO(ON_PATH(here, name, here, OTHER, 0), renameat, renameat2)
    TWO(ON_PATH(name, 5L), truncate, truncate64)
    TWO(ON_FD(5L), ftruncate, ftruncate64)
    TWO(ON_FD(0L, 5L), posix_fallocate, posix_fallocate64)
    TWO(ON_PATH(name, R_OK), access, eaccess)
    ONE(ON_PATH(name, R_OK), euidaccess)
    ONE(ON_PATH(here, name, R_OK, 0), faccessat)
    ONE(ON_PATH(name, 0600), chmod)
    ONE(ON_FD(0600), fchmod)
    ONE(ON_PATH(here, name, NULL, 0), utimensat)
    TWO(ON_PATH(name, buffer), statfs, statvfs)
    TWO(ON_FD(0L, 0L, POSIX_FADV_NORMAL), posix_fadvise, posix_fadvise64)
    struct flock lock = {.l_type = F_WRLCK};
    TWO(ON_FD(F_SETLK, &lock), fcntl, fcntl64)
    DIR *folder;
#define LISTS CHECK((folder = opendir(name)) && WIDE_CALL(folder) && closedir(folder) == 0)
    TWO(LISTS, readdir, readdir64)
    TWO(ON_PATH(name, &entries, NULL, NULL), scandir, scandir64)
    TWO(ON_PATH(here, name, &entries, NULL, NULL), scandirat, scandirat64)
    TWO(WITH_FD(O_RDONLY, CALL(fd, buffer, 2048L, buffer + 2048) > 0), getdents64, getdirentries)
}

static void stream_reads(void) {
    char *line = NULL;
    size_t room = 0;
    TWO(READS(buffer, 2L, 7L, stream), fread, fread_unlocked)
    TWO(READS(buffer, sizeof buffer, 2L, 7L, stream), __fread_chk, __fread_unlocked_chk)
    FOUR(READS(stream), fgetc, getc, fgetc_unlocked, getc_unlocked)
    TWO(READS(stream), _IO_getc, __uflow)
    TWO(READS_STDIN(0), getchar, getchar_unlocked)
    ONE(READS(stream), getw)
    TWO(READS(buffer, 99, stream), fgets, fgets_unlocked)
    TWO(READS(buffer, sizeof buffer, 99, stream), __fgets_chk, __fgets_unlocked_chk)
    ONE(READS_STDIN(buffer, sizeof buffer), __gets_chk)
    ONE(READS(&line, &room, stream), getline)
    TWO(READS(&line, &room, '\n', stream), getdelim, __getdelim)
#define SCANNERS(prefix)                                                                          \
    ONE(READS(stream, "%s", buffer), prefix##fscanf)                                              \
    ONE(READS_STDIN("%s", buffer), prefix##scanf)                                                 \
    ONE(WITH_STREAM("r", V2(stream, "%s", buffer)), prefix##vfscanf)                              \
    ONE(FROM_STDIN(V1("%s", buffer)), prefix##vscanf)                                             \
    ONE(READS(stream, L"%ls", wide), prefix##fwscanf)                                             \
    ONE(READS_STDIN(L"%ls", wide), prefix##wscanf)                                                \
    ONE(WITH_STREAM("r", V2(stream, L"%ls", wide)), prefix##vfwscanf)                             \
    ONE(FROM_STDIN(V1(L"%ls", wide)), prefix##vwscanf)
    SCANNERS()
    SCANNERS(__isoc99_)
#if __GLIBC_PREREQ(2, 38)
    SCANNERS(__isoc23_)
#endif
#define TWICE(...) (CALL(__VA_ARGS__) == L'h' && CALL(__VA_ARGS__) == L'é')
    FOUR(WITH_STREAM("r", TWICE(stream)), fgetwc, getwc, fgetwc_unlocked, getwc_unlocked)
    TWO(FROM_STDIN(TWICE(0)), getwchar, getwchar_unlocked)
    TWO(READS(wide, 60, stream), fgetws, fgetws_unlocked)
    TWO(READS(wide, COUNT(wide), 60, stream), __fgetws_chk, __fgetws_unlocked_chk)
}

static void stream_writes(void) {
    TWO(WRITES(buffer, 2L, 3L, stream), fwrite, fwrite_unlocked)
    FOUR(WRITES('x', stream), fputc, putc, fputc_unlocked, putc_unlocked)
    ONE(WRITES('x', stream), _IO_putc)
    ONE(WRITES(stream, 'x'), __overflow)
    TWO(WRITES_STDOUT('x'), putchar, putchar_unlocked)
    ONE(WRITES(7, stream), putw)
    TWO(WRITES("héllo", stream), fputs, fputs_unlocked)
    ONE(WRITES_STDOUT("hello"), puts)
#define PRINTERS(w, format)                                                                       \
    ONE(WRITES(stream, format, 1), f##w##printf)                                                  \
    ONE(WRITES(stream, 1, format, 1), __f##w##printf_chk)                                         \
    ONE(WRITES_STDOUT(format, 1), w##printf)                                                      \
    ONE(WRITES_STDOUT(1, format, 1), __##w##printf_chk)                                           \
    ONE(WITH_STREAM("w", V2(stream, format, 1)), vf##w##printf)                                   \
    ONE(WITH_STREAM("w", V3(stream, 1, format, 1)), __vf##w##printf_chk)                          \
    ONE(TO_STDOUT(V1(format, 1)), v##w##printf)                                                   \
    ONE(TO_STDOUT(V2(1, format, 1)), __v##w##printf_chk)
    PRINTERS(, "é%4d")
    PRINTERS(w, L"é%4d")
    FOUR(WRITES(L'€', stream), fputwc, putwc, fputwc_unlocked, putwc_unlocked)
    TWO(WRITES_STDOUT(L'€'), putwchar, putwchar_unlocked)
    TWO(WRITES(L"héllo", stream), fputws, fputws_unlocked)
    TWO(WITH_STREAM("r", CALL(stream) == 0), fflush, fflush_unlocked)
    TWO(WITH_STREAM("r", CALL(stream, 5L, SEEK_SET) == 0), fseek, fseeko)
    ONE(WITH_STREAM("r", CALL(stream, 5L, SEEK_SET) == 0), fseeko64)
    ONE(CHECK(freopen(name, "w", stderr)); errno = EIO; WIDE_CALL("no"), perror)
}

int main(void) {
    CHECK(setlocale(LC_CTYPE, "C.UTF-8"));
    CHECK((here = open(".", O_RDONLY)) >= 0 && chdir(".") == 0);
    opens();
    transfers();
    metadata();
    stream_reads();
    stream_writes();
    return 0;
}
