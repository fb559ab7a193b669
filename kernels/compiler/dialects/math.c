// The functions that activations spend their time in, for each vector width. Errors are about 2e-7, absolute near zero.

// Unlike fmax and fmin, these keep a NaN.
#define DEFINE_EXTREMES(T) \
    INLINE T max_##T(const T a, const T b) { return IF_EQUAL(b, b, IF_LESS(a, b, b, a), b); } \
    INLINE T min_##T(const T a, const T b) { return IF_EQUAL(b, b, IF_LESS(b, a, b, a), b); }
FOR_EACH_WIDTH(DEFINE_EXTREMES)

// GELU's usual approximation is x (1 + tanh u) / 2. This is u times `factor`.
#define GELU_ARGUMENT(x, factor) (x * (x * x * (0.0356774081f * (factor)) + 0.797884561f * (factor)))

#if EXACT
#define DIVIDE(type, a, b) ((a) / (b))
#define DEFINE_EXPONENTIALS(T) \
    INLINE T exp_##T(const T x) { return exp(x); } \
    INLINE T elu_##T(const T x) { return IF_LESS(x, SPLAT(T, 0.0f), expm1(x), x); }
#define DEFINE_SIGMOIDS(T) \
    INLINE T tanh_##T(const T x) { return tanh(x); } \
    INLINE T erf_##T(const T x) { return erf(x); }
#else
#define DIVIDE QUICK_DIVIDE

#ifdef QUICK_EXP_WRAPS  // it gives anything above 89, where exp overflows
#define CAPPED(T, x) IF_LESS(SPLAT(T, 89.0f), x, SPLAT(T, 89.0f), x)
#else
#define CAPPED(T, x) x
#endif

#define DEFINE_EXPONENTIALS(T) \
    INLINE T exp_##T(const T x) { return QUICK_EXP(T, CAPPED(T, x)); } \
    INLINE T elu_##T(const T x) { \
        const T negative = QUICK_EXP(T, x) - 1.0f; \
        return IF_LESS(x, SPLAT(T, 0.0f), negative, x); \
    }

#ifdef QUICK_TANH
// One instruction, good to 1e-5, in place of two that are as slow each. erf's polynomial is a minimax fit, to 3e-6.
#define DEFINE_SIGMOIDS(T) \
    INLINE T tanh_##T(const T x) { return QUICK_TANH(T, x); } \
    INLINE T erf_##T(const T x) { \
        const T square = x * x, tail = (3.2244707e-5f * square - 4.1514294e-4f) * square - 4.9681280e-4f; \
        return QUICK_TANH(T, x * ((tail * square + 0.10293292f) * square + 1.1283582f)); \
    }
#else
// erf is formula 7.1.26 of Abramowitz and Stegun.
#define DEFINE_SIGMOIDS(T) \
    INLINE T tanh_##T(const T x) { return 1.0f - DIVIDE(T, 2.0f, exp_##T(x + x) + 1.0f); } \
    INLINE T erf_##T(const T x) { \
        const T t = DIVIDE(T, 1.0f, 0.3275911f * fabs(x) + 1.0f); \
        const T tail = ((1.061405429f * t - 1.453152027f) * t + 1.421413741f) * t - 0.284496736f; \
        return copysign(1.0f - (tail * t + 0.254829592f) * t * QUICK_EXP(T, -x * x), x); \
    }
#endif
#endif

#if defined(QUICK_TANH) && !EXACT
#define DEFINE_GELU(T) INLINE T gelu_##T(const T x) { return 0.5f * x * tanh_##T(GELU_ARGUMENT(x, 1.0f)) + 0.5f * x; }
#else
#define DEFINE_GELU(T) INLINE T gelu_##T(const T x) { return DIVIDE(T, x, exp_##T(GELU_ARGUMENT(x, -2.0f)) + 1.0f); }
#endif

FOR_EACH_WIDTH(DEFINE_EXPONENTIALS)
FOR_EACH_WIDTH(DEFINE_SIGMOIDS)
FOR_EACH_WIDTH(DEFINE_GELU)
