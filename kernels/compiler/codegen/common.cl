// The signature that every kernel shares, and float16 as a storage type.

#pragma OPENCL FP_CONTRACT ON

#define BUFFER_PARAMETERS \
    const global uchar *constants, global uchar *arena, const global uchar *state, global uchar *next_state
#define BUFFERS constants, arena, state, next_state
#define KERNEL(name) \
    kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) \
    void name(BUFFER_PARAMETERS, const int first_tile, const int end_tile)
#define FOR_ROUNDS(tile, per_tile, rounds) \
    _Pragma("unroll 1") for (int turn = 0, round_number = (tile) * per_tile; turn < per_tile && round_number < rounds; turn++, round_number++)
#define SCRATCH(floats) local float4 vectors[(floats + 3) / 4 + !floats]; local float *scratch = (local float *)vectors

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
