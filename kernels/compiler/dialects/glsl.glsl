// The prelude of GLSL: the macros that dialect.py lists, what it lacks of C's math, and types narrower than a word.

#extension GL_EXT_control_flow_attributes : require
#ifdef HAS_STORAGE16
#extension GL_EXT_shader_16bit_storage : require
#endif
#ifdef HAS_NANS
#extension GL_EXT_spirv_intrinsics : require
// SignedZeroInfNanPreserve, for 32 bits. GLSL has no word of its own for it.
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4466], 4461, 32);
#endif
#ifdef HAS_FLOAT16
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4466], 4461, 16);
#endif
#ifdef HAS_SHUFFLE
#extension GL_KHR_shader_subgroup_shuffle : require
#define SHUFFLE_XOR subgroupShuffleXor
#endif
#ifdef HAS_MATRICES
// Only enabled, so that a compiler without them fails on no kernel but those that use them.
#extension GL_KHR_cooperative_matrix : enable
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#define SUBGROUP_ID int(gl_SubgroupID)
#define SUBGROUP_LANE int(gl_SubgroupInvocationID)
#define LEFT_MATRIX(m, k) coopmat<float16_t, gl_ScopeSubgroup, m, k, gl_MatrixUseA>
#define RIGHT_MATRIX(k, n) coopmat<float16_t, gl_ScopeSubgroup, k, n, gl_MatrixUseB>
#define SUM_MATRIX(m, n) coopmat<float, gl_ScopeSubgroup, m, n, gl_MatrixUseAccumulator>
#define MULTIPLY_ADD coopMatMulAdd
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor
#define LOAD_MATRIX(matrix, name, region, start, stride, order) /* in units of 16 bytes */ \
    coopMatLoad(matrix, name##_quads, region / 16 + start, stride, order)
#define STORE_MATRIX(matrix, start, stride) coopMatStore(matrix, scratch, start, stride, BY_ROWS)
#endif

#define INLINE
#define PRECISE precise
#define LOCAL_ID int(gl_LocalInvocationID.x)
#define GROUP_ID (first_group + int(gl_WorkGroupID.x))
#define BARRIER() barrier()
#define SCRATCH_PARAMETER
#define SCRATCH_ARGUMENT
#define CAST(type, x) type(x)
#define SPLAT(type, x) type(x)
#define IF_LESS if_less
#define IF_EQUAL if_equal
#define STORED_WORDS(name) name##_stored_words
#define LOAD_BYTE(name, i) int(bitfieldExtract(name##_words[(i) >> 2], ((i) & 3) * 8, 8))
#define LOAD_FLOAT(name, i) uintBitsToFloat(name##_words[i])
#define FOR_EACH_WIDTH(DEFINE) DEFINE(float) DEFINE(vec2) DEFINE(vec4)
#define QUICK_EXP(type, x) exp(x)
#define QUICK_DIVIDE(type, a, b) ((a) / (b))
#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)
#define fabs abs
#define rint roundEven
#define rsqrt inversesqrt

int zero_unless(bool condition, int x) { return condition ? x : 0; }
bool lessThan(float a, float b) { return a < b; }
bool lessThan(int a, int b) { return a < b; }
bool equal(float a, float b) { return a == b; }
bool equal(int a, int b) { return a == b; }

#ifdef HAS_NANS
#define IF_NUMBER(I, x, then, otherwise) (then)
#else
// A driver may assume that there is no NaN, and turn a comparison into a max that drops one. Bits it cannot argue with.
#define IF_NUMBER(I, x, then, otherwise) mix(otherwise, then, lessThan(floatBitsToInt(x) & 0x7fffffff, I(0x7f800001)))
#endif

// `pow` is undefined below zero, and the built-in `tanh` may overflow. erf is formula 7.1.26 of Abramowitz and Stegun,
// or near zero its series.
#define DEFINE_FUNCTIONS(T, I) \
    I if_less(I a, I b, I then, I otherwise) { return mix(otherwise, then, lessThan(a, b)); } \
    I if_equal(I a, I b, I then, I otherwise) { return mix(otherwise, then, equal(a, b)); } \
    T if_less(T a, T b, T then, T otherwise) { \
        return IF_NUMBER(I, a, IF_NUMBER(I, b, mix(otherwise, then, lessThan(a, b)), otherwise), otherwise); \
    } \
    T if_equal(T a, T b, T then, T otherwise) { \
        return IF_NUMBER(I, a, IF_NUMBER(I, b, mix(otherwise, then, equal(a, b)), otherwise), otherwise); \
    } \
    T zero_unless(bool condition, T x) { return condition ? x : T(0); } \
    T copysign(T x, T y) { return intBitsToFloat(floatBitsToInt(x) & 0x7fffffff | floatBitsToInt(y) & 1 << 31); } \
    T c_exp(T x) { return if_equal(x, x, exp(x), x); } \
    T c_log(T x) { return if_less(T(0), x, log(x), if_equal(x, T(0), T(-INFINITY), T(NAN))); } \
    T expm1(T x) { \
        const T series = x + x * x * (0.5 + x * (1.0 / 6 + x * (1.0 / 24 + x * (1.0 / 120 + x / 720)))); \
        return if_less(abs(x), T(0.25), series, c_exp(x) - 1); \
    } \
    T log1p(T x) { \
        const T s = x / (2 + x), square = s * s; \
        return if_less(abs(x), T(0.25), s * (2 + square * (2.0 / 3 + square * (0.4 + square / 3.5))), c_log(1 + x)); \
    } \
    T c_tanh(T x) { const T e = expm1(-2 * abs(x)); return copysign(e / (e + 2), x); } \
    T erf(T x) { \
        const T t = 1 / (0.3275911 * abs(x) + 1), s = x * x; \
        const T tail = (((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t + 0.254829592; \
        const T series = 1.128379167 * x * (1 - s * (1.0 / 3 - s * (0.1 - s * (1.0 / 42 - s * (1.0 / 216 - s / 1320))))); \
        return if_less(s, T(0.25), series, copysign(1 - tail * t * exp(-s), x)); \
    } \
    T c_pow(T x, T y) { \
        const T size = c_exp(y * c_log(abs(x))), parity = fract(y * 0.5); \
        const T negative = if_equal(parity, T(0), size, if_equal(parity, T(0.5), -size, T(NAN))); \
        return if_equal(y, T(0), T(1), if_less(x, T(0), negative, size)); \
    }
DEFINE_FUNCTIONS(float, int)
DEFINE_FUNCTIONS(vec2, ivec2)
DEFINE_FUNCTIONS(vec4, ivec4)
#define exp c_exp
#define log c_log
#define pow c_pow
#define tanh c_tanh

// Some drivers round towards zero when they pack, and that bias would add up from layer to layer.
uint to_halves(vec2 x) {
    const uvec2 bits = floatBitsToUint(x), size = min(bits & 0x7fffffffu, 0x7fc00000u);
    return packHalf2x16(uintBitsToFloat((size + 0xfffu + (size >> 13 & 1u)) & ~0x1fffu | bits & 0x80000000u));
}
uvec2 to_halves(vec4 x) { return uvec2(to_halves(x.xy), to_halves(x.zw)); }
vec4 from_halves(uvec2 bits) { return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y)); }
uint to_bytes(ivec4 x) { x = (x & 255) << ivec4(0, 8, 16, 24); return uint(x.x | x.y | x.z | x.w); }
vec4 from_uint8s(uint bits) { return vec4(uvec4(bits) >> uvec4(0, 8, 16, 24) & 255u); }
vec4 from_int8s(uint bits) { return vec4(ivec4(bits) << ivec4(24, 16, 8, 0) >> 24); }

// Part of a word, of which other work items may be storing the rest.
#define STORE_BITS(word, shift, mask, bits) { \
    const uint placed = ((bits) & (mask)) << (shift); \
    atomicAnd(word, ~((mask) << (shift)) | placed); \
    atomicOr(word, placed); \
}
#define STORE_BYTE(name, i, x) STORE_BITS(name##_stored_words[(i) >> 2], ((i) & 3) * 8, 0xffu, uint(int(x)))
#ifdef HAS_STORAGE16
#define STORE_HALF(name, i, x) name##_stored_shorts[i] = uint16_t(to_halves(vec2(x, 0)));
#else
#define STORE_HALF(name, i, x) STORE_BITS(name##_stored_words[(i) >> 1], ((i) & 1) * 16, 0xffffu, to_halves(vec2(x, 0)))
#endif
