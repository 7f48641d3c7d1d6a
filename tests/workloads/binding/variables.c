/* Variables that are named like hooked functions. Without PROGRAM it is their library. */
#ifdef PROGRAM
int printf(const char *, ...), work(void);
extern long clFinish, daemon;

int main(void) {
    int sum = work();
    printf("%d %ld %ld\n", sum, clFinish, daemon);
    return 0;
}
#else
long clFinish = 1, MPI_Init = 20, link = 300, daemon = 4000, truncate[2] = {0, 50000};
static long *volatile second = &truncate[1];

int work(void) { return ++clFinish + ++MPI_Init + ++link + ++daemon + ++*second; }
#endif
