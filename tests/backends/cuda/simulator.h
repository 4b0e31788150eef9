// Runs CUDA C on the host. Blocks run one after another, and each thread of a block is a coroutine that runs
// until its next barrier. Threads take turns in an order that alternates, so a missing barrier shows.

#ifndef SIMULATOR_H
#define SIMULATOR_H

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

struct Dimensions { unsigned x, y, z; };
extern Dimensions threadIdx, blockIdx, blockDim, gridDim;
extern unsigned long long shared[];

void __syncthreads();
void __syncwarp(unsigned mask = ~0u);

namespace simulator {

unsigned lane();
void shuffle(unsigned mask, void* value, unsigned bytes, unsigned source_lane);

// CUDA passes a kernel an array of its arguments' addresses.
template <class... Parameters> void call(void (*kernel)(Parameters...), void** arguments) {
    struct Call {
        Call(void (*kernel)(Parameters...), Parameters&... values) { kernel(values...); }
    };
    Call{kernel, *(Parameters*)*arguments++...};  // Braces evaluate from left to right.
}

// PTX's `cvt`, from the bits of a float16 and to them.
inline float convert(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short convert(double x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }

}  // namespace simulator

template <class T> T __shfl_xor_sync(unsigned mask, T value, unsigned distance, unsigned width = 32) {
    static_assert(sizeof value <= 16);
    simulator::shuffle(mask, &value, sizeof value, simulator::lane() ^ distance);
    return value;
}

#endif
