/* The variable on the device for runtime_calls.c, which is C. */
__device__ char variable[1 << 17];

extern "C" const void *const symbol = variable;
