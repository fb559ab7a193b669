// All phases in one launch on an NVIDIA GPU, with one group on each multiprocessor, so that all are resident.
//
// Groups take tiles in turn and count the finished ones. A tile may read its inputs once that count has reached the
// start of its phase; until then it works out addresses and fetches weights.

#define TASK static __attribute__((noinline)) void
#define TASK_PARAMETERS const int round_number, local float *scratch, global int *finished, const int needed
#define TASK_ARGUMENTS(phase_start) round_number, scratch, (global int *)(arena + FINISHED_OFFSET), turn ? 0 : phase_start
#define UNALIASED
#define AWAIT_INPUTS() await_tiles(finished, needed)
#define RUN_TILE static inline void run_tile(BUFFER_PARAMETERS, local float *scratch, const int tile)
#define RUN_TILES() \
    for (int tile = first_tile + get_group_id(0); tile < end_tile; tile += GROUPS) { \
        run_tile(BUFFERS, scratch, tile); \
        count_tile((global int *)(arena + FINISHED_OFFSET)); \
    }

#define MAX_POLLS (1 << 21)  // about a second
#define GAVE_UP (1 << 30)    // releases every other group, and tells the host

// The barrier also keeps a round from overwriting local memory that the last round still reads.
static inline void await_tiles(global int *finished, const int needed) {
    if (get_local_id(0) == 0 && needed) {
        int count, polls = 0;
        do {
            __asm__ volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(count) : "l"(finished) : "memory");
        } while (count < needed && ++polls < MAX_POLLS);
        if (count < needed) atomic_or(finished, GAVE_UP);
    }
    barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
}

static inline void count_tile(global int *finished) {
    barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) __asm__ volatile("red.release.gpu.global.add.s32 [%0], 1;" : : "l"(finished) : "memory");
}
