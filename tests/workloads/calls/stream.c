/* The STDIO verbs of `calls`.
 *
 *     fopen|freopen NAME MODE, fdopen MODE, fileno, fflush, fclose
 *     fwrite|fread SIZE [ITEMS [ITEMS_MOVED]]
 *     fputs|fprintf WORD         the word; fprintf adds a newline
 *     fgets|fscanf TEXT          must read this line or word
 *     fputc, fgetc, putw, getw
 *     fseek|fseeko OFFSET, fseek_by DISTANCE, fseek_end, rewind, fgetpos, fsetpos
 */
#include "calls.h"

static FILE *streams[SLOTS];

static bool transfer(const struct step *step, FILE *stream) {
    const char *word = step->words[0];
    char text[256];
    if (is(step, "fwrite") || is(step, "fread")) {
        size_t size = number(step, 0), items = number_or(step, 1, 1);
        char *data = buffer(size * items);
        size_t moved = is(step, "fread") ? fread(data, size, items, stream)
                                         : fwrite(data, size, items, stream);
        CHECK(moved == (size_t)number_or(step, 2, items));
    } else if (is(step, "fputs")) CHECK(fputs(word, stream) >= 0);
    else if (is(step, "fprintf")) CHECK(fprintf(stream, "%s\n", word) == (int)strlen(word) + 1);
    else if (is(step, "fgets")) {
        CHECK(fgets(text, sizeof text, stream));
        text[strcspn(text, "\n")] = '\0';
        CHECK(strcmp(text, word) == 0);
    } else if (is(step, "fscanf")) CHECK(fscanf(stream, "%255s", text) == 1 && !strcmp(text, word));
    else if (is(step, "fputc")) CHECK(fputc('x', stream) == 'x');
    else if (is(step, "fgetc")) CHECK(fgetc(stream) != EOF);
    else if (is(step, "putw")) CHECK(putw(7, stream) == 0);
    else if (is(step, "getw")) CHECK(getw(stream) != EOF);
    else return false;
    return true;
}

bool stream_step(const struct step *step) {
    static fpos_t position;
    FILE **stream = &streams[slot];
    const char *const *words = step->words;
    if (is(step, "fopen")) CHECK((*stream = fopen(words[0], words[1])));
    else if (is(step, "freopen")) CHECK((*stream = freopen(words[0], words[1], *stream)));
    else if (is(step, "fdopen")) CHECK((*stream = fdopen(descriptors[slot], words[0])));
    else if (is(step, "fileno")) CHECK((descriptors[slot] = fileno(*stream)) >= 0);
    else if (is(step, "fflush")) CHECK(fflush(*stream) == 0);
    else if (is(step, "fclose")) CHECK(fclose(*stream) == 0);
    else if (is(step, "fseek")) CHECK(fseek(*stream, number(step, 0), SEEK_SET) == 0);
    else if (is(step, "fseeko")) CHECK(fseeko(*stream, number(step, 0), SEEK_SET) == 0);
    else if (is(step, "fseek_by")) CHECK(fseek(*stream, number(step, 0), SEEK_CUR) == 0);
    else if (is(step, "fseek_end")) CHECK(fseek(*stream, 0, SEEK_END) == 0);
    else if (is(step, "rewind")) rewind(*stream);
    else if (is(step, "fgetpos")) CHECK(fgetpos(*stream, &position) == 0);
    else if (is(step, "fsetpos")) CHECK(fsetpos(*stream, &position) == 0);
    else return transfer(step, *stream);
    return true;
}
