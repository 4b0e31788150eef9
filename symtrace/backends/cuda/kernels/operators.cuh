// NumPy's ufuncs on single elements. All the operands of one have the same type.

#define INLINE __device__ __forceinline__

typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;
struct float16 { uint16 bits; };  // which only `cast` looks into

template <class To, class From> INLINE To from_bits(From bits) {
    To value;
    memcpy(&value, &bits, sizeof(To));
    return value;
}

namespace np {

template <class T> constexpr bool is_float = false;
template <> constexpr bool is_float<float> = true;
template <> constexpr bool is_float<double> = true;
template <class T> constexpr bool is_half = false;
template <> constexpr bool is_half<float16> = true;
template <class T> constexpr bool is_bool = false;
template <> constexpr bool is_bool<bool> = true;
template <class T> constexpr bool is_signed = T(-1) < T(0);

// The type that arithmetic is done in. Signed integers must wrap, which C++ promises only of unsigned ones.
template <class T> INLINE auto wrapping(T x) {
    if constexpr (is_float<T>) return x;
    else if constexpr (sizeof(T) == 8) return uint64(x);
    else return uint32(x);
}

INLINE float widened(float16 x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits)); return y; }
INLINE float16 halved(float x) { float16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x)); return y; }
INLINE float16 halved(double x) { float16 y; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y.bits) : "d"(x)); return y; }
template <class T> INLINE float16 halved(T x) { return halved(float(x)); }

template <class To, class From> INLINE To cast(From x) {
    if constexpr (is_half<From>) return cast<To>(widened(x));
    else if constexpr (is_half<To>) return halved(x);
    else if constexpr (!is_float<From> || is_float<To> || is_bool<To>) return To(x);
    // Through a wider signed integer, so that -1.0 wraps as it does in NumPy.
    else if constexpr (sizeof(To) < 4) return To(int32(x));
    else if constexpr (is_signed<To>) return To(x);
    else return sizeof(To) == 4 || x < 0 ? To(int64(x)) : To(x);
}

#define UNARY(name, result) template <class T> INLINE T name(T x) { return T(result); }
#define BINARY(name, result) template <class T> INLINE T name(T x, T y) { return T(result); }
#define PROPERTY(name, result) template <class T> INLINE bool name(T x) { return result; }
#define RELATION(name, result) template <class T> INLINE bool name(T x, T y) { return result; }
#define MATH(name, libm) \
    INLINE float name(float x) { return ::libm##f(x); } \
    INLINE double name(double x) { return ::libm(x); }
#define MATH_OF_TWO(name, libm) \
    INLINE float name(float x, float y) { return ::libm##f(x, y); } \
    INLINE double name(double x, double y) { return ::libm(x, y); }

MATH(sqrt, sqrt) MATH(cbrt, cbrt) MATH(fabs, fabs) MATH(absolute, fabs) MATH(erf, erf) MATH(erfc, erfc)
MATH(floor, floor) MATH(ceil, ceil) MATH(trunc, trunc) MATH(rint, rint)
MATH(exp, exp) MATH(exp2, exp2) MATH(expm1, expm1)
MATH(log, log) MATH(log2, log2) MATH(log10, log10) MATH(log1p, log1p)
MATH(sin, sin) MATH(cos, cos) MATH(tan, tan) MATH(arcsin, asin) MATH(arccos, acos) MATH(arctan, atan)
MATH(sinh, sinh) MATH(cosh, cosh) MATH(tanh, tanh)
MATH(arcsinh, asinh) MATH(arccosh, acosh) MATH(arctanh, atanh)
MATH_OF_TWO(arctan2, atan2) MATH_OF_TWO(rough_hypot, hypot) MATH_OF_TWO(power, pow)
MATH_OF_TWO(copysign, copysign) MATH_OF_TWO(fmod, fmod)

RELATION(equal, x == y) RELATION(not_equal, x != y)
RELATION(less, x < y) RELATION(less_equal, x <= y) RELATION(greater, x > y) RELATION(greater_equal, x >= y)
RELATION(logical_and, bool(x) & bool(y)) RELATION(logical_or, bool(x) | bool(y))
RELATION(logical_xor, bool(x) != bool(y)) PROPERTY(logical_not, !x)
PROPERTY(isnan, x != x) PROPERTY(isfinite, wrapping(x) - wrapping(x) == 0)
PROPERTY(isinf, !isnan(x) && !isfinite(x)) PROPERTY(signbit, copysign(T(1), x) < 0)

BINARY(add, wrapping(x) + wrapping(y)) BINARY(subtract, wrapping(x) - wrapping(y))
BINARY(multiply, wrapping(x) * wrapping(y)) BINARY(divide, x / y) BINARY(product, x * y)
UNARY(negative, -wrapping(x)) UNARY(square, multiply(x, x)) UNARY(reciprocal, 1 / x)
UNARY(positive, x) UNARY(conjugate, x) UNARY(floor, x) UNARY(ceil, x) UNARY(trunc, x)
UNARY(absolute, x < T(0) ? negative(x) : x)
UNARY(sign, x > T(0) ? T(1) : x < T(0) ? T(-1) : x == T(0) ? T(0) : x)
BINARY(maximum, isnan(x) || x > y ? x : y) BINARY(minimum, isnan(x) || x < y ? x : y)
BINARY(fmax, isnan(y) || x > y ? x : y) BINARY(fmin, isnan(y) || x < y ? x : y)

BINARY(bitwise_and, x & y) BINARY(bitwise_or, x | y) BINARY(bitwise_xor, x ^ y)
UNARY(invert, is_bool<T> ? !x : ~wrapping(x))
// A shift by the width or more, or by a negative count, moves every bit out.
BINARY(left_shift, uint64(y) < 8 * sizeof(T) ? wrapping(x) << y : 0)
BINARY(right_shift, uint64(y) < 8 * sizeof(T) ? T(x >> y) : T(x < T(0) ? -1 : 0))

// NumPy's `power` when the exponent is one number: it squares, or takes the square root.
BINARY(scalar_power, y == 2 ? x * x : y == T(0.5) ? sqrt(x) : power(x, y))

INLINE float fma(float x, float y, float z) { return ::fmaf(x, y, z); }
INLINE double fma(double x, double y, double z) { return ::fma(x, y, z); }

// CUDA's may be one too high in the last place, and so overflow where the shorter side counts for nothing.
template <class T> INLINE T hypot(T x, T y) {
    T longer = maximum(fabs(x), fabs(y)), shorter = minimum(fabs(x), fabs(y));
    return shorter * T(1 << 27) < longer ? longer : rough_hypot(x, y);
}

template <class T> INLINE T expit(T x) {
    T small = exp(-fabs(x));
    return (x < 0 ? small : T(1)) / (1 + small);
}

template <class T> struct Divided { T quotient, remainder; };

// Python's: the remainder takes the divisor's sign, and the quotient is a whole number.
template <class T> INLINE Divided<T> divmod(T x, T y) {
    if constexpr (is_float<T>) {
        T rest = fmod(x, y), quotient = (x - rest) / y;
        if (rest != 0 && (y < 0) != (rest < 0)) rest += y, quotient -= 1;
        T whole = floor(quotient);
        whole = quotient == 0 ? copysign(T(0), x / y) : quotient - whole > T(0.5) ? whole + 1 : whole;
        return {y == 0 ? x / y : whole, rest == 0 ? copysign(T(0), y) : rest};
    } else {
        // Dividing by 0 gives 0, and the lowest integer by -1 wraps.
        if (y == 0 || (is_signed<T> && y == T(-1))) return {multiply(x, y), 0};
        T quotient = x / y, rest = x % y;
        if (rest != 0 && (y < T(0)) != (rest < T(0))) return {T(quotient - 1), T(rest + y)};
        return {quotient, rest};
    }
}

BINARY(floor_divide, divmod(x, y).quotient) BINARY(remainder, divmod(x, y).remainder)

}  // namespace np
