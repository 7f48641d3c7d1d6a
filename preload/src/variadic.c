/* Stable Rust cannot define a variadic function. Each of these gathers its arguments and calls the
 * hook of its twin that takes them gathered. No libc header is included: those rename the
 * functions by the language version and the fortification level. */
#include <stdarg.h>
#include <stddef.h>

#define HOOK extern __attribute__((visibility("default")))
#define UNPACK(...) __VA_ARGS__

#define FORWARD(name, twin, parameters, arguments)                                                 \
    HOOK int twin(UNPACK parameters, va_list);                                                     \
    int iolens_##name(UNPACK parameters, ...) {                                                    \
        va_list rest;                                                                              \
        va_start(rest, format);                                                                    \
        int result = twin(UNPACK arguments, rest);                                                 \
        va_end(rest);                                                                              \
        return result;                                                                             \
    }

#define ON_STANDARD(name, twin) FORWARD(name, twin, (const void *format), (format))
#define ON_STREAM(name, twin) FORWARD(name, twin, (void *file, const void *format), (file, format))
#define CHECKED_ON_STANDARD(name, twin)                                                            \
    FORWARD(name, twin, (int level, const void *format), (level, format))
#define CHECKED_ON_STREAM(name, twin)                                                              \
    FORWARD(name, twin, (void *file, int level, const void *format), (file, level, format))
#define SCANNERS(prefix)                                                                           \
    ON_STANDARD(prefix##scanf, prefix##vscanf)                                                     \
    ON_STANDARD(prefix##wscanf, prefix##vwscanf)                                                   \
    ON_STREAM(prefix##fscanf, prefix##vfscanf)                                                     \
    ON_STREAM(prefix##fwscanf, prefix##vfwscanf)

ON_STANDARD(printf, vprintf)
ON_STANDARD(wprintf, vwprintf)
ON_STREAM(fprintf, vfprintf)
ON_STREAM(fwprintf, vfwprintf)
CHECKED_ON_STANDARD(__printf_chk, __vprintf_chk)
CHECKED_ON_STANDARD(__wprintf_chk, __vwprintf_chk)
CHECKED_ON_STREAM(__fprintf_chk, __vfprintf_chk)
CHECKED_ON_STREAM(__fwprintf_chk, __vfwprintf_chk)
FORWARD(dprintf, vdprintf, (int fd, const void *format), (fd, format))
FORWARD(__dprintf_chk, __vdprintf_chk, (int fd, int level, const void *format), (fd, level, format))
SCANNERS()
SCANNERS(__isoc99_)
SCANNERS(__isoc23_)

HOOK int execv(const char *, const char **);
HOOK int execvp(const char *, const char **);
HOOK int execve(const char *, const char **, const char **);

/* `call` may use `list`, the arguments with their null, and `rest`, which stands just after it. */
#define EXEC_LIST(name, call)                                                                      \
    int iolens_##name(const char *path, const char *first, ...) {                                  \
        va_list rest;                                                                              \
        size_t count = 1;                                                                          \
        va_start(rest, first);                                                                     \
        while (va_arg(rest, const char *)) count++;                                                \
        va_end(rest);                                                                              \
        const char *list[count + 1];                                                               \
        list[0] = first;                                                                           \
        va_start(rest, first);                                                                     \
        for (size_t i = 1; i <= count; i++) list[i] = va_arg(rest, const char *);                  \
        int result = call;                                                                         \
        va_end(rest);                                                                              \
        return result;                                                                             \
    }

EXEC_LIST(execl, execv(path, list))
EXEC_LIST(execlp, execvp(path, list))
EXEC_LIST(execle, execve(path, list, va_arg(rest, const char **)))
