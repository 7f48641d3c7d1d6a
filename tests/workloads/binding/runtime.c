/* An optional library, whose one counted function tells which build it is. With NOISY, it says when
 * it is unloaded. */
#include <unistd.h>

int cudaDeviceSynchronize(void) { return ID; }

#ifdef NOISY
__attribute__((destructor)) static void gone(void) { (void)!write(1, "gone ", 5); }
#endif
