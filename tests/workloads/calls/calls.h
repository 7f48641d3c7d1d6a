/* What the verbs of `calls` share. See main.c. */
#ifndef CALLS_H
#define CALLS_H

#include <stdbool.h>

#include "../check.h"

enum { MAX_WORDS = 6, SLOTS = 8 };

/* One step of the script. Words that are absent are empty. */
struct step {
    const char *verb;
    const char *words[MAX_WORDS];
};

extern int rank;
/* Which of the open descriptors, streams and MPI files the verbs act on. */
extern int slot;
extern int descriptors[SLOTS];

bool is(const struct step *step, const char *verb);
/* The word at `index` as a number, or `otherwise` if it is absent. */
long number_or(const struct step *step, int index, long otherwise);
long number(const struct step *step, int index);
/* Room for `size` bytes, on a page boundary unless the script said `misalign`. */
char *buffer(long size);

/* Each runs the step and returns true, if the verb is one of its own. */
bool posix_step(const struct step *step);
bool stream_step(const struct step *step);
bool mpi_step(const struct step *step);

#endif
