// The functions that activations spend their time in, for each vector width. Errors are about 2e-7, absolute near zero.

#if EXACT
#define DEFINE_MATH(T, I) \
    static inline T exp_##T(const T x) { return exp(x); } \
    static inline T elu_##T(const T x) { return x < (T)(0.0f) ? expm1(x) : x; } \
    static inline T tanh_##T(const T x) { return tanh(x); } \
    static inline T erf_##T(const T x) { return erf(x); }
#else

// small_exp may give anything above 89, where exp overflows.
#if GROUP_SIZE > 1
#define DEFINE_EXP(T, I) \
    static inline T small_exp_##T(const T x) { return native_exp(x); } \
    static inline T exp_##T(const T x) { return native_exp(x); }
#else
// x = n ln 2 + r. Adding ROUNDER leaves n + 127 in the lowest bits, from where it is shifted into an exponent.
#define ROUNDER (0x1.8p23f + 127.0f)
#define DEFINE_EXP(T, I) \
    static inline T small_exp_##T(T x) { \
        x = x < (T)(-88.0f) ? (T)(-88.0f) : x; \
        const T rounded = x * M_LOG2E_F + ROUNDER, r = x - (rounded - ROUNDER) * M_LN2_F; \
        const T tail = ((8.3125249e-3f * r + 4.1890116e-2f) * r + 0.16667114f) * r + 0.49999232f; \
        return ((tail * r + 1.0f) * r + 1.0f) * as_##T(as_##I(rounded) << 23); \
    } \
    static inline T exp_##T(const T x) { return small_exp_##T((T)(89.0f) < x ? (T)(89.0f) : x); }
#endif

// erf is formula 7.1.26 of Abramowitz and Stegun.
#define DEFINE_MATH(T, I) \
    DEFINE_EXP(T, I) \
    static inline T elu_##T(const T x) { \
        const T negative = small_exp_##T(x) - 1.0f; \
        return x < (T)(0.0f) ? negative : x; \
    } \
    static inline T tanh_##T(const T x) { return 1.0f - 2.0f / (exp_##T(x + x) + 1.0f); } \
    static inline T erf_##T(const T x) { \
        const T t = 1.0f / (0.3275911f * fabs(x) + 1.0f); \
        const T tail = ((1.061405429f * t - 1.453152027f) * t + 1.421413741f) * t - 0.284496736f; \
        return copysign(1.0f - (tail * t + 0.254829592f) * t * small_exp_##T(-x * x), x); \
    }
#endif

DEFINE_MATH(float, uint)
DEFINE_MATH(float2, uint2)
DEFINE_MATH(float4, uint4)
DEFINE_MATH(float8, uint8)
DEFINE_MATH(float16, uint16)
