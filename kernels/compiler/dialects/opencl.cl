// The prelude of OpenCL C: the macros that dialect.py lists, and float16 as a storage type.

#if UNFUSED
#pragma OPENCL FP_CONTRACT OFF
#else
#pragma OPENCL FP_CONTRACT ON
#endif

#ifdef HAS_FLOAT16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif

typedef ulong uint64;

#define INLINE static inline __attribute__((always_inline))  // or PoCL 3.1 miscompiles a task with two stages
#define NOINLINE static __attribute__((noinline))
#define ASM __asm__
#define PRECISE
#define LOCAL_ADDRESS(pointer) ((uint)(size_t)(pointer))
#define GLOBAL global
#define LOCAL local
#define LOCAL_ID ((int)get_local_id(0))
#define GROUP_ID ((int)get_group_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define GLOBAL_BARRIER() barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE)
#define SCRATCH_PARAMETER , local float4 *scratch
#define SCRATCH_ARGUMENT , scratch
#define CAST(type, x) ((type)(x))
#define SPLAT(type, x) ((type)(x))
#define IF_LESS(a, b, then, otherwise) ((a) < (b) ? (then) : (otherwise))
#define IF_EQUAL(a, b, then, otherwise) ((a) == (b) ? (then) : (otherwise))
#define LOAD_BYTE(buffer, i) ((int)(buffer)[i])
#define LOAD_FLOAT(buffer, i) ((const global float *)(buffer))[i]
#define FOR_EACH_WIDTH(DEFINE) DEFINE(float) DEFINE(float2) DEFINE(float4) DEFINE(float8) DEFINE(float16)

#if NVIDIA  // its own exp and division take several more instructions, to keep denormals
#define DEFINE_WIDER(name, T, HALF) static inline T name##_##T(const T x) { return (T)(name##_##HALF(x.lo), name##_##HALF(x.hi)); }
#define DEFINE_INSTRUCTION(name, instruction) \
    static inline float name##_float(float x) { ASM(instruction ".f32 %0, %0;" : "+f"(x)); return x; } \
    DEFINE_WIDER(name, float2, float) DEFINE_WIDER(name, float4, float2) \
    DEFINE_WIDER(name, float8, float4) DEFINE_WIDER(name, float16, float8)
DEFINE_INSTRUCTION(quick_exp2, "ex2.approx.ftz")
DEFINE_INSTRUCTION(reciprocal, "rcp.approx.ftz")
DEFINE_INSTRUCTION(quick_tanh, "tanh.approx")
#define quick_exp2 quick_exp2_float
#define QUICK_TANH(type, x) quick_tanh_##type(x)
#define QUICK_DIVIDE(type, a, b) ((a) * reciprocal_##type(b))
#else
#define QUICK_DIVIDE(type, a, b) ((a) / (b))
#endif

#if NVIDIA
#define QUICK_EXP(type, x) quick_exp2_##type((x) * M_LOG2E_F)
#elif GROUP_SIZE > 1
#define QUICK_EXP(type, x) native_exp(x)
#else
// A CPU has no instruction for it. x = n ln 2 + r, and adding ROUNDER leaves n + 127 in the lowest bits, from where it
// is shifted into an exponent.
#define QUICK_EXP(type, x) quick_exp_##type(x)
#define QUICK_EXP_WRAPS
#define ROUNDER (0x1.8p23f + 127.0f)
#define DEFINE_EXP(T, BITS) \
    static inline T quick_exp_##T(T x) { \
        x = x < (T)(-88.0f) ? (T)(-88.0f) : x; \
        const T rounded = x * M_LOG2E_F + ROUNDER, r = x - (rounded - ROUNDER) * M_LN2_F; \
        const T tail = ((8.3125249e-3f * r + 4.1890116e-2f) * r + 0.16667114f) * r + 0.49999232f; \
        return ((tail * r + 1.0f) * r + 1.0f) * as_##T(as_##BITS(rounded) << 23); \
    }

DEFINE_EXP(float, uint)
DEFINE_EXP(float2, uint2)
DEFINE_EXP(float4, uint4)
DEFINE_EXP(float8, uint8)
DEFINE_EXP(float16, uint16)
#endif

#ifdef __AVX512F__  // PoCL's own converts each half of the vector separately
#undef vload_half16
#define vload_half16(zero, bits) __builtin_ia32_vcvtph2ps512_mask(*(const short16 *)(bits), (float16)(0.0f), -1, 4)
#endif

// Halves move as ushort vectors and are converted in registers: some drivers split a vload_half4 into four loads.
#define DEFINE_HALVES(T, BITS, load, store) \
    static inline T from_half_##T(const BITS bits) { return load(0, (const half *)&bits); } \
    static inline BITS to_half_##T(const T x) { BITS bits; store(x, 0, (half *)&bits); return bits; }

DEFINE_HALVES(float, ushort, vload_half, vstore_half)
DEFINE_HALVES(float2, ushort2, vload_half2, vstore_half2)
DEFINE_HALVES(float4, ushort4, vload_half4, vstore_half4)
DEFINE_HALVES(float8, ushort8, vload_half8, vstore_half8)
DEFINE_HALVES(float16, ushort16, vload_half16, vstore_half16)

// Aligned halves. NVIDIA's compiler moves at most four ushorts at a time, so there they are pairs in uints.
#if NVIDIA
typedef uint halves2;
static inline float2 unpack_float2(const uint pair) {
    float low, high;
    ASM("{ .reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }" : "=f"(low), "=f"(high) : "r"(pair));
    return (float2)(low, high);
}
static inline uint pair_of_halves(const float low, const float high) {
    uint pair;
    ASM("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
}
static inline uint pack_float2(const float2 x) { return pair_of_halves(x.x, x.y); }
#define DEFINE_PACKED(N, HALF) \
    typedef uint##HALF halves##N; \
    static inline float##N unpack_float##N(const halves##N x) { return (float##N)(unpack_float##HALF(x.lo), unpack_float##HALF(x.hi)); } \
    static inline halves##N pack_float##N(const float##N x) { return (halves##N)(pack_float##HALF(x.lo), pack_float##HALF(x.hi)); }
#else
#define DEFINE_PACKED(N, HALF) \
    typedef ushort##N halves##N; \
    static inline float##N unpack_float##N(const halves##N x) { return from_half_float##N(x); } \
    static inline halves##N pack_float##N(const float##N x) { return to_half_float##N(x); }
DEFINE_PACKED(2, 1)
#endif
DEFINE_PACKED(4, 2)
DEFINE_PACKED(8, 4)
DEFINE_PACKED(16, 8)
