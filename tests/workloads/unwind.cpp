// Unwinding through hooks: cancellation inside a call, and exceptions from callbacks.
#include <dirent.h>
#include <sys/stat.h>

#include <stdexcept>

#include "scenario.h"

SCENARIO_MAIN

struct Guard {
    ~Guard() { append("destructor", 1); }
};

static void clean_up(void *) { append("handler", 1); }

static FILE *stream;

// With the request pending, the call is the cancellation point, on a regular file too.
static void *victim(void *) {
    Guard guard;
    char byte;
    pthread_cleanup_push(clean_up, nullptr);
    pthread_cancel(pthread_self());
    if (word_is("read")) CHECK(read(fileno(stream), &byte, 1) == 1);
    if (word_is("fread")) CHECK(fread(&byte, 1, 1, stream) == 1);
    if (word_is("open")) open("a", O_RDONLY);
    pthread_cleanup_pop(0);
    return nullptr;
}

SCENARIO(cancel) {
    append("a", 10);
    stream = fopen("a", "r");
    for (int i = 0; i < 3; i++) {
        void *result;
        pthread_join(thread_of(victim, nullptr), &result);
        CHECK(result == PTHREAD_CANCELED);
    }
    char bytes[10];
    CHECK(fread(bytes, 1, 10, stream) == 10);
}

SCENARIO(exception) {
    try {
        Guard guard;
        dirent **entries;
        char byte;
        cookie_io_functions_t functions = {};
        functions.read = [](void *, char *, size_t) -> ssize_t { throw std::runtime_error("it"); };
        auto filter = [](const dirent *) -> int { throw std::runtime_error("it"); };
        if (word_is("scandir")) scandir(".", &entries, filter, nullptr);
        else CHECK(fread(&byte, 1, 1, fopencookie(nullptr, "r", functions)) == 1);
    } catch (const std::exception &error) {
        printf("caught %s\n", error.what());
    }
    append("a", 10);
}
