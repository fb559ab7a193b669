// A warp's product of 16x16 inputs and 16x8 weights, added to `sums`.
//
// Member m of quad q holds depths 4m to 4m + 3 of input rows q (upper) and q + 8 (lower), and of weight column q.
// It receives columns 2m and 2m + 1 of those two rows.

static inline uint tf32(const float x) {  // the tensor cores would truncate, and that bias grows with every layer
    uint rounded;
    __asm__("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
    return rounded;
}

static inline float4 multiply_half(const float2 upper, const float2 lower, const float2 weights, const float4 sums) {
    float x = sums.x, y = sums.y, z = sums.z, w = sums.w;
    __asm__ volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(x), "+f"(y), "+f"(z), "+f"(w)
        : "r"(tf32(upper.x)), "r"(tf32(lower.x)), "r"(tf32(upper.y)), "r"(tf32(lower.y)),
          "r"(as_uint(weights.x)), "r"(as_uint(weights.y)));
    return (float4)(x, y, z, w);
}

#define multiply(upper, lower, weights, sums, scratch) \
    multiply_half((upper).hi, (lower).hi, (weights).hi, multiply_half((upper).lo, (lower).lo, (weights).lo, sums))
