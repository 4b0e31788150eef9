// The loops that generated kernels are made of. They count in `Index`, and address memory by `Offset`.

template <class T> INLINE T* at(T* base, Index bytes) { return (T*)((char*)base + Offset(bytes)); }

// An array of rank 0, on the device or passed by value. A complex number has two parts.
template <class T> struct Scalar {
    T* address;
    T parts[16 / sizeof(T)];
    INLINE T get(int part) const { return address ? address[part] : parts[part]; }
};

// Warps pass folds to one another in parcels, so a kernel takes the same shared memory however many it has.
constexpr unsigned PARCEL = 64;
INLINE uint64* parcel_of(unsigned warp) {
    __shared__ uint64 parcels[32][PARCEL / 8];
    return parcels[warp];
}

// The threads that share one turn of the outer loops: 1, 2, 4 ... 32 lanes of a warp, or a whole block.
// Teams never wait for one another.
struct Team {
    INLINE unsigned lane() const { return threadIdx.x; }
    INLINE unsigned size() const { return blockDim.x; }
    INLINE Index number() const { return Index(blockIdx.x) * blockDim.y + threadIdx.y; }
    INLINE Index count() const { return Index(gridDim.x) * blockDim.y; }

    INLINE unsigned mask() const { return size() >= 32 ? ~0u : ((1u << size()) - 1) << (threadIdx.y * size() % 32); }

    INLINE void wait() const {
        if (size() > 32) __syncthreads();
        else if (size() > 1) __syncwarp(mask());
    }

    // Every lane gets the same result, since each pair joins its values in the same order.
    template <class Fold> INLINE Fold join_lanes(Fold own, unsigned lanes) const {
        struct Words { uint32 word[(sizeof(Fold) + 3) / 4]; };
        for (unsigned distance = 1; distance < lanes; distance *= 2) {
            Words words = {};
            memcpy(&words, &own, sizeof(Fold));
            for (uint32& word : words.word) word = __shfl_xor_sync(mask(), word, distance);
            Fold other = from_bits<Fold>(words);
            own = lane() & distance ? other.join(own) : own.join(other);
        }
        return own;
    }

    template <class Fold> INLINE Fold join(Fold own) const {
        if (size() <= 32) return join_lanes(own, size());
        own = join_lanes(own, 32);
#pragma unroll
        for (unsigned start = 0; start < sizeof(Fold); start += PARCEL) {
            const unsigned bytes = sizeof(Fold) - start < PARCEL ? sizeof(Fold) - start : PARCEL;
            if (lane() % 32 == 0) memcpy(parcel_of(lane() / 32), (char*)&own + start, bytes);
            __syncthreads();
            memcpy((char*)&own + start, parcel_of(lane() & (size() / 32 - 1)), bytes);
            __syncthreads();
        }
        return join_lanes(own, size() / 32);
    }
};

struct Alone {
    INLINE unsigned lane() const { return 0; }
    INLINE unsigned size() const { return 1; }
    template <class Fold> INLINE Fold join(Fold own) const { return own; }
};

// Stores that have been computed but not made, and reductions that share a loop, come in pairs.
template <class First, class Rest> struct Pair {
    First first;
    Rest rest;
    INLINE void commit() const { first.commit(), rest.commit(); }
    INLINE static Pair none() { return {First::none(), Rest::none()}; }
    INLINE Pair join(Pair other) const { return {first.join(other.first), rest.join(other.rest)}; }
};

template <class Last> INLINE Last all_of(Last last) { return last; }
template <class First, class Second, class... Rest> INLINE auto all_of(First first, Second second, Rest... rest) {
    auto others = all_of(second, rest...);
    return Pair<First, decltype(others)>{first, others};
}

template <class T> struct Store {
    T* address;
    T value;
    bool is_wanted;
    INLINE void commit() const { if (is_wanted) *address = value; }
};

// A batch loads all its elements before it stores any, so that their trips to memory overlap.
// The compiler cannot reorder them itself: a kernel may write the array that it reads.
template <int batch, class Compute> INLINE void for_each(Index turn, Index count, Index stride, Compute compute) {
    if constexpr (batch > 1) {
#pragma unroll 1
        for (; turn + (batch - 1) * stride < count; turn += batch * stride) {
            decltype(compute(turn)) stores[batch];
#pragma unroll
            for (int k = 0; k < batch; ++k) stores[k] = compute(turn + k * stride);
#pragma unroll
            for (int k = 0; k < batch; ++k) stores[k].commit();
        }
    }
#pragma unroll 1
    for (; turn < count; turn += stride) compute(turn).commit();
}

// Folds. Each has a `result`, the fold of `none()`, and `join`s with another.

template <class T> INLINE T highest() {
    if constexpr (np::is_float<T>) return from_bits<float>(0x7f800000u);
    else return T(~0ull >> (64 - 8 * sizeof(T) + np::is_signed<T>));
}

template <class T> INLINE T lowest() {
    if constexpr (np::is_float<T>) return -highest<T>();
    else return np::invert(highest<T>());
}

namespace fold {

#define FOLD(ufunc, identity) \
    template <class T> struct ufunc { \
        T result; \
        INLINE static ufunc none() { return {identity}; } \
        INLINE ufunc join(ufunc other) const { return {np::ufunc(result, other.result)}; } \
    };
FOLD(add, T(0)) FOLD(multiply, T(1)) FOLD(maximum, lowest<T>()) FOLD(minimum, highest<T>())
FOLD(logical_or, false) FOLD(logical_and, true)

// NaN beats every number, and the first of equals wins.
#define POSITION(name, no_better, worst) \
    template <class T> struct name { \
        T best; \
        Index result; \
        INLINE static name none() { return {worst, ~Index(0)}; } \
        INLINE bool beats(name other) const { return !np::no_better(best, other.best) && !np::isnan(other.best); } \
        INLINE name join(name other) const { \
            return other.beats(*this) || (!beats(other) && other.result < result) ? other : *this; \
        } \
    };
POSITION(argmax, less_equal, lowest<T>()) POSITION(argmin, greater_equal, highest<T>())

}  // namespace fold

// What one thread has folded so far. Float sums take short blocks in higher precision, so that their error
// does not grow with the length.
template <class Fold> struct Total {
    Fold fold = Fold::none();
    INLINE void take(Fold block) { fold = fold.join(block); }
    INLINE Fold get() const { return fold; }
};

template <> struct Total<fold::add<float>> {
    double sum = 0;
    INLINE void take(fold::add<float> block) { sum += block.result; }
    INLINE fold::add<float> get() const { return {float(sum)}; }
};

// The sum, and the exact rounding errors of its additions (Knuth's two-sum).
template <> struct Total<fold::add<double>> {
    double sum = 0, error = 0;
    INLINE void take(fold::add<double> block) {
        double after = sum + block.result, added = after - sum;
        error += (sum - (after - added)) + (block.result - added);
        sum = after;
    }
    INLINE fold::add<double> get() const { return {np::isfinite(error) ? sum + error : sum}; }
};

template <class First, class Rest> struct Total<Pair<First, Rest>> {
    Total<First> first;
    Total<Rest> rest;
    INLINE void take(Pair<First, Rest> block) { first.take(block.first), rest.take(block.rest); }
    INLINE Pair<First, Rest> get() const { return {first.get(), rest.get()}; }
};

template <int batch, class Threads, class Term> INLINE auto reduce(Threads threads, Index count, Term term) {
    typedef decltype(term(count)) Fold;
    const Index stride = threads.size(), length = 32 * stride;
    Total<Fold> total;
#pragma unroll 1
    for (Index turn = threads.lane(); turn < count;) {
        const Index stop = np::minimum(count, turn + length);
        Fold block = Fold::none();
        if constexpr (batch > 1) {
#pragma unroll 1
            for (; turn + (batch - 1) * stride < stop; turn += batch * stride) {
                Fold terms[batch];
#pragma unroll
                for (int k = 0; k < batch; ++k) terms[k] = term(turn + k * stride);
#pragma unroll
                for (int k = 0; k < batch; ++k) block = block.join(terms[k]);
            }
        }
#pragma unroll 1
        for (; turn < stop; turn += stride) block = block.join(term(turn));
        total.take(block);
    }
    return threads.join(total.get());
}
