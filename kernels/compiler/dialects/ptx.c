// The instructions of NVIDIA's Ampere that neither OpenCL C nor CUDA without headers has a word for.

// Instructions begin.
INLINE int load_acquire(GLOBAL int *counter) {
    int count;
    ASM volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
    return count;
}

INLINE void increment_release(GLOBAL int *counter) {
    ASM volatile("red.release.gpu.global.add.s32 [%0], 1;" : : "l"(counter) : "memory");
}

INLINE void set_bits(GLOBAL int *counter, const int bits) {
    ASM volatile("red.relaxed.gpu.global.or.b32 [%0], %1;" : : "l"(counter), "r"(bits) : "memory");
}

INLINE uint64 nanoseconds() {
    uint64 now;
    ASM volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// The tensor cores would truncate, and that bias grows with every layer.
INLINE uint to_tf32(const float x) {
    uint rounded;
    ASM("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
    return rounded;
}

// A warp's product of 16x8 inputs and 8x8 weights, added to four sums in each work item.
#define MMA_TF32(sums, a0, a1, a2, a3, b0, b1) \
    ASM volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 " \
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
                     : "r"(to_tf32(a0)), "r"(to_tf32(a1)), "r"(to_tf32(a2)), "r"(to_tf32(a3)), "r"(b0), "r"(b1))

// The same with 16x16 inputs and 16x8 weights, as pairs of halves.
#define MMA_F16(sums, a, b0, b1) \
    ASM volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 " \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// A warp loads 8x8 matrices of halves from local memory, one into each register. Work item i names row i.
#define LOAD_MATRICES_AS(layout, to, row) \
    ASM volatile("ldmatrix.sync.aligned.m8n8.x4" layout ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(LOCAL_ADDRESS(row)) : "memory")
#define LOAD_4_MATRICES(to, row) LOAD_MATRICES_AS("", to, row)
#define LOAD_4_TRANSPOSED(to, row) LOAD_MATRICES_AS(".trans", to, row)
#define LOAD_2_MATRICES(to, row) \
    ASM volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" \
                 : "=r"(to[0]), "=r"(to[1]) : "r"(LOCAL_ADDRESS(row)) : "memory")

// Starts to copy 16 bytes to local memory, if `wanted`: a branch would keep products from hiding the addresses' arithmetic.
// Copies end in batches, of which the newest may be left under way.
#define COPY_WITH(before, qualifier, last_operand, to, from, wanted, present) \
    ASM volatile("{ .reg .pred wanted, zeros; .reg .b64 policy; setp.ne.s32 wanted, %2, 0; " before \
                 "@wanted cp.async.cg.shared.global" qualifier " [%0], [%1], 16" last_operand "; }" \
                 : : "r"(to), "l"(from), "r"((int)(wanted)), "r"((int)(present)) : "memory")
#define COPY(to, offset, from, wanted) COPY_WITH("", "", "", LOCAL_ADDRESS(to) + offset, from, wanted, 1)
#define COPY_OR_ZERO(to, offset, from, wanted, present) \
    COPY_WITH("setp.eq.s32 zeros, %3, 0;", "", ", zeros", LOCAL_ADDRESS(to) + offset, from, wanted, present)
// The mask keeps the address in one register: with a uniform part, ptxas 13 emits an illegal instruction for Hopper.
#define COPY_STREAMED(to, offset, from, wanted) \
    COPY_WITH("createpolicy.fractional.L2::evict_first.b64 policy, 1.0;", ".L2::cache_hint", ", policy", \
              (LOCAL_ADDRESS(to) & 0xfffff0) + offset, from, wanted, 1)
#define END_BATCH() ASM volatile("cp.async.commit_group;" : : : "memory")
#define AWAIT_BATCHES(left) ASM volatile("cp.async.wait_group " #left ";" : : : "memory")

// Four halves that are read only once, and so should not push anything else out of the caches.
INLINE uint64 load_streamed(const GLOBAL ushort *halves) {
    uint64 bits;
    ASM volatile("ld.global.cs.b64 %0, [%1];" : "=l"(bits) : "l"(halves));
    return bits;
}

INLINE bool any_in_warp(int truth) {
    ASM volatile("{ .reg .pred p; setp.ne.s32 p, %0, 0; vote.sync.any.pred p, p, -1; selp.s32 %0, 1, 0, p; }" : "+r"(truth));
    return truth;
}

// The value of the work item in this warp whose number differs in these bits.
INLINE float exchange(float x, const int bits) {
    ASM volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(x) : "r"(bits));
    return x;
}

INLINE float max_or_nan(float a, const float b) {
    ASM("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

// Of values that are not negative. A NaN counts as the largest.
INLINE float largest_in_warp(float x) {
    ASM volatile("{ .reg .u32 bits; mov.b32 bits, %0; redux.sync.max.u32 bits, bits, -1; mov.b32 %0, bits; }" : "+f"(x));
    return x;
}
// Instructions end.
