// The signature that every kernel shares.

#pragma OPENCL FP_CONTRACT ON

#define BUFFER_PARAMETERS const global uchar *constants, global uchar *arena, const global uchar *state, global uchar *next_state
#define BUFFERS constants, arena, state, next_state
#define KERNEL(name) \
    kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void name(BUFFER_PARAMETERS, int first_tile, int end_tile)
#define SCRATCH(floats) local float4 scratch_vectors[floats / 4 + (floats % 4 || !floats)]; local float *scratch = (local float *)scratch_vectors
