// What CuPy's kernels take from CUDA beyond `simulator.h`. Threads never run at once, so nothing is atomic.

#include <assert.h>
#include <math.h>  // ahead of simulator.h, for the overloads that C++ adds
#include <stddef.h>
#include <stdlib.h>

#include <limits>
#include <type_traits>
#include <utility>

#include "simulator.h"

#define __host__
#define __constant__
#define __align__(bytes) __attribute__((aligned(bytes)))

constexpr int warpSize = 32;

inline void __threadfence() {}
template <class T> T __ldg(const T* address) { return *address; }

// Shuffles, within groups of `width` lanes. A lane with no source keeps its value.

template <class T> T __shfl_sync(unsigned mask, T value, unsigned source, unsigned width = 32) {
    simulator::shuffle(mask, &value, sizeof value, simulator::lane() / width * width + source % width);
    return value;
}

template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned distance, unsigned width = 32) {
    const unsigned own = simulator::lane() % width;
    return __shfl_sync(mask, value, own < distance ? own : own - distance, width);
}

template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned distance, unsigned width = 32) {
    const unsigned own = simulator::lane() % width;
    return __shfl_sync(mask, value, own + distance < width ? own + distance : own, width);
}

// Bits.

#define SAME_BITS(name, From, To) \
    inline To name(From value) { return __builtin_bit_cast(To, value); }
SAME_BITS(__float_as_int, float, int)
SAME_BITS(__float_as_uint, float, unsigned)
SAME_BITS(__int_as_float, int, float)
SAME_BITS(__uint_as_float, unsigned, float)
SAME_BITS(__double_as_longlong, double, long long)
SAME_BITS(__longlong_as_double, long long, double)

struct __half_raw {
  unsigned short x;
};
struct half {
  _Float16 value;
  half() = default;
  half(__half_raw raw) : value(__builtin_bit_cast(_Float16, raw.x)) {}
  template <class Number> explicit half(Number number) : value(number) {}
  operator float() const { return value; }
  operator __half_raw() const { return {__builtin_bit_cast(unsigned short, value)}; }
};
#define __half_as_ushort(value) __half_raw(value).x
#define __ushort_as_half(bits) half(__half_raw{bits})

#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __ffs __builtin_ffs
inline int __clz(unsigned x) { return x == 0 ? 32 : __builtin_clz(x); }

// Arithmetic that C lacks. As in CUDA, `min` and `max` of floats pass over a NaN.

#define EXTREMES(Left, Right) \
    inline auto min(Left a, Right b) { return b < a || a != a ? b : a; } \
    inline auto max(Left a, Right b) { return b > a || a != a ? b : a; }
#define SIGNED_OR_NOT(T) \
    EXTREMES(T, T) EXTREMES(T, unsigned T) EXTREMES(unsigned T, T) EXTREMES(unsigned T, unsigned T)
SIGNED_OR_NOT(int) SIGNED_OR_NOT(long) SIGNED_OR_NOT(long long)
EXTREMES(float, float) EXTREMES(float, double) EXTREMES(double, float) EXTREMES(double, double)

template <class T> T rsqrt(T x) { return 1 / sqrt(x); }
inline double sinpi(double x) { return sinl(fmod(x, 2) * M_PIl); }
inline double cospi(double x) { return cosl(fmod(x, 2) * M_PIl); }
inline double cyl_bessel_i0(double x) { return std::cyl_bessel_i(0., fabs(x)); }
inline double normcdf(double x) { return 0.5 * erfc(-x * M_SQRT1_2); }

// Only for the types that CUDA has them for: CuPy builds the others from these, with its own mistakes.

#define ATOMIC(name, T, updated) \
    inline T atomic##name(T* address, T value) { return std::exchange(*address, updated); }
#define INTEGER_ATOMICS(T) \
    ATOMIC(Add, T, *address + value) ATOMIC(Sub, T, *address - value) ATOMIC(Exch, T, value) \
    ATOMIC(Min, T, min(*address, value)) ATOMIC(Max, T, max(*address, value)) \
    ATOMIC(And, T, *address & value) ATOMIC(Or, T, *address | value) ATOMIC(Xor, T, *address ^ value) \
    inline T atomicCAS(T* address, T expected, T value) { \
        return std::exchange(*address, *address == expected ? value : *address); \
    }
INTEGER_ATOMICS(int) INTEGER_ATOMICS(unsigned) INTEGER_ATOMICS(unsigned long long)
ATOMIC(Add, float, *address + value) ATOMIC(Add, double, *address + value)

// Every kernel includes these, so they are worth precompiling.
#include <cupy/complex.cuh>
#include <cupy/carray.cuh>
#include <cupy/atomics.cuh>
#include <cupy/math_constants.h>
