// The prelude of CUDA C++: the macros that dialect.py lists, and vectors with arithmetic, which CUDA's own lack.

#ifndef PARTS  // the kernels may be built in several parts at once
#define PARTS 1
#define PART 0
#endif

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long long uint64;
#define char signed char  // on ARM a plain one is unsigned

#define INLINE static __device__ __forceinline__
#define NOINLINE static __device__ __noinline__
#define ASM asm
#define PRECISE
#define LOCAL_ADDRESS(pointer) ((uint)__cvta_generic_to_shared(pointer))
#define GLOBAL
#define LOCAL
#define LOCAL_ID ((int)threadIdx.x)
#define GROUP_ID ((int)blockIdx.x)
#define BARRIER() __syncthreads()
#define GLOBAL_BARRIER() __syncthreads()
#define SCRATCH_PARAMETER
#define SCRATCH_ARGUMENT
#define CAST(type, x) type(x)
#define SPLAT(type, x) type(x)
#define IF_LESS if_less
#define IF_EQUAL if_equal
#define LOAD_BYTE(buffer, i) int((buffer)[i])
#define LOAD_FLOAT(buffer, i) ((const float *)(buffer))[i]
#define FOR_EACH_WIDTH(DEFINE) DEFINE(float) DEFINE(float2) DEFINE(float4) DEFINE(float8) DEFINE(float16)
#define QUICK_EXP(type, x) quick_exp2((x) * 1.44269504f)
#define QUICK_DIVIDE(type, a, b) ((a) * quick_reciprocal(b))
#if NVIDIA
#define QUICK_TANH(type, x) quick_tanh(x)
#endif
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#define EACH(i, N) _Pragma("unroll") for (int i = 0; i < N; i++)

// Instructions begin.
extern __shared__ __align__(128) uchar scratch[];
template <class T> INLINE T *in_global(T *pointer) { __builtin_assume(__isGlobal(pointer)); return pointer; }
INLINE float quick_exp2(float x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
INLINE float quick_reciprocal(float x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
INLINE float quick_tanh(float x) { asm("tanh.approx.f32 %0, %0;" : "+f"(x)); return x; }
INLINE float widen(ushort half) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half)); return x; }
INLINE void narrow(float x, ushort &half) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x)); }
#if __CUDA_ARCH__ >= 800
INLINE uint pair_of_halves(float low, float high) { uint pair; asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high)); return pair; }
#else
INLINE uint pair_of_halves(float low, float high) { ushort a, b; narrow(low, a), narrow(high, b); return a | uint(b) << 16; }
#endif
// Instructions end.

template <class T, int N> struct Vector {
    T v[N];
    Vector() = default;
    __device__ Vector(T x) { EACH(i, N) v[i] = x; }
    template <class... Rest> __device__ Vector(T x, T y, Rest... rest) : v{x, y, rest...} {}
    __device__ T &operator[](int i) { return v[i]; }
    __device__ T operator[](int i) const { return v[i]; }

#define OPERATOR(symbol, result) \
    friend __device__ __forceinline__ Vector operator symbol(Vector a, Vector b) { EACH(i, N) a[i] = result; return a; }
    OPERATOR(+, a[i] + b[i]) OPERATOR(-, a[i] - b[i]) OPERATOR(*, times(a[i], b[i])) OPERATOR(/, a[i] / b[i])
    OPERATOR(&, a[i] & b[i]) OPERATOR(>>, a[i] >> b[i])
    __device__ Vector operator-() const { return *this * T(-1); }
    __device__ void operator+=(Vector other) { *this = *this + other; }

    INLINE int times(int a, int b) { return a * b; }
    INLINE float times(float a, float b) { return UNFUSED ? __fmul_rn(a, b) : a * b; }
};

#define float2 Floats2
#define float4 Floats4
#define int2 Ints2
#define int4 Ints4
using float2 = Vector<float, 2>; using float4 = Vector<float, 4>; using float8 = Vector<float, 8>;
using float16 = Vector<float, 16>; using int2 = Vector<int, 2>; using int4 = Vector<int, 4>;

template <class T> INLINE T if_less(T a, T b, T then, T otherwise) { return a < b ? then : otherwise; }
template <class T> INLINE T if_equal(T a, T b, T then, T otherwise) { return a == b ? then : otherwise; }
INLINE int float_bits(float x) { return __float_as_int(x); }

// Lets a function of scalars take vectors.
#define COMPONENTWISE(function) \
    template <class T, int N, class... Rest> INLINE auto function(Vector<T, N> first, Rest... rest) { \
        Vector<decltype(function(first[0], rest[0]...)), N> result; \
        EACH(i, N) result[i] = function(first[i], rest[i]...); \
        return result; \
    }
#define SELECT(function) \
    template <class T, int N, class V = Vector<T, N>> \
    INLINE V function(Vector<T, N> a, Vector<T, N> b, Vector<T, N> then, Vector<T, N> otherwise) { \
        EACH(i, N) a[i] = function(a[i], b[i], then[i], otherwise[i]); \
        return a; \
    }
SELECT(if_less) SELECT(if_equal)
COMPONENTWISE(float_bits) COMPONENTWISE(quick_exp2) COMPONENTWISE(quick_reciprocal) COMPONENTWISE(acos)
COMPONENTWISE(acosh) COMPONENTWISE(asin) COMPONENTWISE(asinh) COMPONENTWISE(atan) COMPONENTWISE(atanh)
COMPONENTWISE(ceil) COMPONENTWISE(copysign) COMPONENTWISE(cos) COMPONENTWISE(cosh) COMPONENTWISE(erf)
COMPONENTWISE(exp) COMPONENTWISE(expm1) COMPONENTWISE(fabs) COMPONENTWISE(floor) COMPONENTWISE(log)
COMPONENTWISE(log1p) COMPONENTWISE(pow) COMPONENTWISE(rint) COMPONENTWISE(rsqrt) COMPONENTWISE(sin)
COMPONENTWISE(sinh) COMPONENTWISE(sqrt) COMPONENTWISE(tan) COMPONENTWISE(tanh) COMPONENTWISE(trunc)
COMPONENTWISE(quick_tanh)

template <class T> INLINE float widen(T x) { return x; }
template <class From, class To> INLINE void narrow(From x, To &stored) { stored = x; }

// N neighbours in memory. If they are aligned they move as whole words, of which one instruction takes four.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Words { uint v[(sizeof(T) * N + 3) / 4]; };

template <int N, bool ALIGNED, class T> INLINE auto load(const T *pointer, bool condition) {
    Vector<float, N> values;
    if constexpr (ALIGNED && sizeof(T) * N >= 4) {
        Words<T, N> words = {};
        if (condition) words = *(const Words<T, N> *)pointer;
        EACH(i, N) {
            const uint bits = words.v[i * sizeof(T) / 4] >> i * sizeof(T) % 4 * 8;
            if constexpr (sizeof(T) == 4) values[i] = __uint_as_float(bits); else values[i] = widen(T(bits));
        }
    } else {
        EACH(i, N) values[i] = widen(condition ? pointer[i] : T(0));
    }
    if constexpr (N == 1) return values[0]; else return values;
}

template <int N, bool ALIGNED, class T, class V> INLINE void store(T *pointer, const V value) {
    if constexpr (N == 1) {
        narrow(value, *pointer);
    } else if constexpr (ALIGNED && sizeof(T) == 2) {
        Words<T, N> words;
        EACH(i, N / 2) words.v[i] = pair_of_halves(value[2 * i], value[2 * i + 1]);
        *(Words<T, N> *)pointer = words;
    } else if constexpr (ALIGNED && sizeof(T) * N >= 4) {
        Words<T, N> words = {};
        EACH(i, N) {
            T stored;
            narrow(value[i], stored);
            if constexpr (sizeof(T) == 4) words.v[i] = __float_as_uint(stored);
            else words.v[i * sizeof(T) / 4] |= (stored & (1u << 8 * sizeof(T)) - 1) << i * sizeof(T) % 4 * 8;
        }
        *(Words<T, N> *)pointer = words;
    } else {
        EACH(i, N) narrow(value[i], pointer[i]);
    }
}
