// Runs CUDA C on the host. Blocks run one after another, and each thread of a block is a coroutine that runs
// until its next barrier. Threads take turns in an order that alternates, so a missing barrier shows.

#define _GLIBCXX_INCLUDE_NEXT_C_HEADERS  // only C's functions, which compile faster
#include <math.h>
#include <string.h>
#undef isnan
#undef isinf
#undef isfinite
#undef signbit

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

struct Dimensions { unsigned x, y; };
extern Dimensions threadIdx, blockIdx, blockDim, gridDim;
extern unsigned long long shared[];

void __syncthreads();
void __syncwarp(unsigned mask);
unsigned __shfl_xor_sync(unsigned mask, unsigned value, unsigned distance);
