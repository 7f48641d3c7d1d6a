/* Calls the `work` of a library that lies after glibc's modules of `iconv` in the loader's list. The
 * modules are as they would be in the midst of another thread's `iconv_close`: listed, but no longer
 * readable. With LIBRARY, it is such a library, which looks an address up and starts MPI. */
#include <dlfcn.h>
#include <iconv.h>
#include <netdb.h>

#include "../check.h"

#ifdef LIBRARY
int MPI_Init(int *, char ***);

void work(void) {
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM}, *list;
    CHECK(!getaddrinfo("127.0.0.1", NULL, &hints, &list));
    MPI_Init(NULL, NULL);
}
#else
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

static void (*work)(void);
static struct iovec segments[64];
static int count;

static int note(struct dl_phdr_info *info, size_t size, void *unused) {
    for (int at = 0; strstr(info->dlpi_name, "/gconv/") && at < info->dlpi_phnum; at++)
        if (info->dlpi_phdr[at].p_type == PT_LOAD) {
            size_t start = info->dlpi_addr + info->dlpi_phdr[at].p_vaddr, spare = start % getpagesize();
            segments[count++] = (struct iovec){(void *)(start - spare), info->dlpi_phdr[at].p_memsz + spare};
        }
    return 0;
}

int main(int argc, char **argv) {
    CHECK(iconv_open("ISO-8859-2", "UTF-8") != (iconv_t)-1);
    CHECK(iconv_open("EUC-JP", "UTF-8") != (iconv_t)-1);
    CHECK((work = dlsym(dlopen(argv[1], RTLD_LAZY), "work")));
    dl_iterate_phdr(note, NULL);
    CHECK(count > 0);
    while (count--) CHECK(!mprotect(segments[count].iov_base, segments[count].iov_len, PROT_NONE));
    work();
    _exit(0);
}
#endif
