/* What all workloads share: a workload stops at the first call that goes otherwise than planned,
 * so a test never compares counters with figures that did not come about. */
#ifndef CHECK_H
#define CHECK_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                          \
    do {                                                                                          \
        if (!(condition)) {                                                                       \
            fprintf(stderr, "%s:%d: not so: %s (errno: %s)\n", __FILE__, __LINE__, #condition,    \
                    strerror(errno));                                                             \
            exit(99);                                                                             \
        }                                                                                         \
    } while (0)

#define COUNT(array) (sizeof(array) / sizeof *(array))

#endif
