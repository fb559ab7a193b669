// All phases in one launch on an NVIDIA GPU, with one group resident on each multiprocessor.
//
// Groups take tiles in turn and count the finished ones. A tile may read its inputs once that count has reached the
// start of its phase; until then it works out addresses and fetches weights.

#define FINISHED ((GLOBAL int *)(arena + FINISHED_OFFSET))
#define TASK NOINLINE void
#define TASK_PARAMETERS const int round_number SCRATCH_PARAMETER, GLOBAL int *finished, const int needed
#define TASK_ARGUMENTS(phase_start) round_number SCRATCH_ARGUMENT, FINISHED, round_number > first_round ? 0 : phase_start
#define UNALIASED
#define AWAIT_INPUTS() await_tiles(finished, needed)
#define FOR_MY_TILES for (int tile = first_tile + GROUP_ID; tile < end_tile; count_tile(FINISHED), tile += GROUPS)

// See narrowing.py. The counter after that of the finished tiles tells the host.
#define WATCH_SUMS() float largest_sum = 0.0f
#define NOTE_SUM(sum) largest_sum = max_or_nan(largest_sum, fabs(sum))
#define JUDGE_SUMS(least) \
    largest_sum = largest_in_warp(largest_sum); \
    if (largest_sum != 0.0f && !(largest_sum >= least && largest_sum < INFINITY)) finished[1] = 1

#define GAVE_UP (1 << 30)  // releases every other group, and tells the host

// The barrier also keeps a round from overwriting local memory that the last round still reads.
INLINE void await_tiles(GLOBAL int *finished, const int needed) {
    if (LOCAL_ID == 0 && needed && load_acquire(finished) < needed) {
        const uint64 deadline = nanoseconds() + WAIT_LIMIT_NS;
        for (uint polls = 1; load_acquire(finished) < needed; polls++)
            if (polls % 256 == 0 && nanoseconds() > deadline) set_bits(finished, GAVE_UP);
    }
    GLOBAL_BARRIER();
}

INLINE void count_tile(GLOBAL int *finished) {
    GLOBAL_BARRIER();
    if (LOCAL_ID == 0) increment_release(finished);
}
