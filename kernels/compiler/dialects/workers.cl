// All phases in one launch on a CPU, because waking a thread for each would take as long as the phase itself.
//
// A worker takes its own share of a phase first, which keeps neighbouring data in its cache, then helps the others.
// It only ever waits for tiles that a running worker has taken, so it makes no assumption about the scheduler.

#define BUFFER_PARAMETERS \
    const global uchar *constants, global uchar *arena, const global uchar *state, global uchar *next_state
#define BUFFERS constants, arena, state, next_state
// Without this, LLVM splits each AVX-512 vector in two, and a block's sums no longer fit in the registers.
#define TASK NOINLINE __attribute__((min_vector_width(512))) void
#define TASK_PARAMETERS const int round_number
#define TASK_ARGUMENTS(phase_start) round_number
#define UNALIASED restrict
#define PREFETCH(pointer) __builtin_prefetch(pointer)
#define PREFETCH_TO_WRITE(pointer) __builtin_prefetch(pointer, 1)
#define PREFETCH_BEYOND(pointer) __builtin_prefetch((const global char *)(pointer) + 8192)
#define DECLARE_PHASE_STARTS constant int PHASE_STARTS[]
#define RUN_TILE NOINLINE void run_tile(BUFFER_PARAMETERS, const int tile)
#define RUN_TILES() run_tiles(BUFFERS, PHASE_STARTS, first_tile, end_tile, GROUP_ID)

#define PATIENT_POLLS 200000  // some 50 us, longer than a tile; by then the other worker has lost its core
#define SLEEPERS 8            // their count lies so far after that of the finished tiles

RUN_TILE;

// Spinning on would use up this thread's share of a busy machine, and a kernel cannot call the C library to sleep.
#define FUTEX_WAIT 128  // while the word has this value
#define FUTEX_WAKE 129  // so many threads
static void futex(global int *word, const int operation, const int value) {
#if defined(__linux__) && defined(__x86_64__)
    long call = 202;  // r10 is the timeout
    __asm__ volatile("xorl %%r10d, %%r10d; syscall" : "+a"(call) : "D"(word), "S"(operation), "d"(value) : "rcx", "r10", "r11", "memory");
#endif
}

static void report(global int *finished, const int tiles) {
    __atomic_fetch_add(finished, tiles, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(finished + SLEEPERS, __ATOMIC_SEQ_CST)) futex(finished, FUTEX_WAKE, GROUPS);
}

static void wait_for(global int *finished, const int tiles) {
    int seen;
    for (uint polls = 0; (seen = __atomic_load_n(finished, __ATOMIC_ACQUIRE)) < tiles; polls++) {
        if (polls < PATIENT_POLLS) continue;
        __atomic_fetch_add(finished + SLEEPERS, 1, __ATOMIC_SEQ_CST);
        futex(finished, FUTEX_WAIT, seen);
        __atomic_fetch_sub(finished + SLEEPERS, 1, __ATOMIC_RELAXED);
    }
}

static void run_tiles(BUFFER_PARAMETERS, constant int *starts, const int first_tile, const int end_tile, const int me) {
    global int *finished = (global int *)(arena + FINISHED_OFFSET);
    for (int phase = 0; starts[phase] < end_tile; phase++) {
        const int start = starts[phase], tiles = starts[phase + 1] - start;
        if (start < first_tile) continue;
        int done = 0;
        for (int offset = 0; offset < GROUPS; offset++) {
            const int owner = (me + offset) % GROUPS;
            const int begin = start + (tiles * owner + GROUPS - 1) / GROUPS;
            const int end = start + (tiles * (owner + 1) + GROUPS - 1) / GROUPS;
            global int *claimed = (global int *)(arena + CLAIMS_OFFSET) + owner * CLAIMS_ROW + phase;
            for (int tile; (tile = begin + __atomic_fetch_add(claimed, 1, __ATOMIC_RELAXED)) < end; done++)
                run_tile(BUFFERS, tile);
        }
        if (done) report(finished, done);
        wait_for(finished, start + tiles);
    }
}
