// What tensor_cores.cl asks of the hardware, done through local memory, so that any driver can check the layouts.

#undef SCRATCH
#define EXCHANGE (3 * GROUP_SIZE)
#define SCRATCH(floats) local float4 vectors[EXCHANGE + floats / 4 + 1]; local float *scratch = (local float *)(vectors + EXCHANGE)

float4 multiply(float4 upper, float4 lower, float4 weights, float4 sums, local float *scratch) {
    const int me = get_local_id(0), warp = me / 32 * 32, quad = me / 4 * 4, column = me % 4 * 2;
    local float4 *uppers = (local float4 *)scratch - EXCHANGE, *lowers = uppers + GROUP_SIZE, *columns = lowers + GROUP_SIZE;
    uppers[me] = upper, lowers[me] = lower, columns[me] = weights;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int m = 0; m < 4; m++) {
        const float4 left = columns[warp + column * 4 + m], right = columns[warp + column * 4 + 4 + m];
        const float4 a = uppers[quad + m], b = lowers[quad + m];
        sums += (float4)(dot(a, left), dot(a, right), dot(b, left), dot(b, right));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return sums;
}
