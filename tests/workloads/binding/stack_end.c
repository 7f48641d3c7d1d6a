/* Calls FUNCTION with COUNT arguments, right below a page that cannot be read, and prints their sum.
 * With LIBRARY, it is a library that defines FUNCTION, and the names by which it is recognised. */
#define LIST(word) word(1), word(2), word(3), word(4), word(5), word(6) MORE(word)
#if COUNT == 6
#define MORE(word)
#elif COUNT == 7
#define MORE(word) , word(7)
#else
#define MORE(word) , word(7), word(8), word(9)
#endif
#define PARAMETER(n) long word##n
#define NAME(n) word##n
#define VALUE(n) n

int FUNCTION(LIST(PARAMETER));

#ifdef LIBRARY
int FUNCTION(LIST(PARAMETER)) {
    long words[] = {LIST(NAME)}, sum = 0;
    for (int at = 0; at < COUNT; at++) sum += words[at];
    return sum;
}

void MARKS(void) {}
#else
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

static int sum;

static void call(void) { sum = FUNCTION(LIST(VALUE)); }

int main(void) {
    enum { SIZE = 1 << 19 };
    ucontext_t outer, inner;
    char *stack = mmap(NULL, 2 * SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mprotect(stack + SIZE, SIZE, PROT_NONE) || getcontext(&inner)) return 1;
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = SIZE}, inner.uc_link = &outer;
    makecontext(&inner, call, 0);
    return swapcontext(&outer, &inner) || printf("%d", sum) < 0;
}
#endif
