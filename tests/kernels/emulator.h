// What generated CUDA asks of an NVIDIA GPU, on a CPU, so that its layouts and barriers are checked without one.
//
// Each work item is a fiber. A warp runs as far as it can before the next one starts, and likewise a group, so that a
// missing barrier or wait gives a wrong result. Local memory starts as NaNs, and so does a copy until it is waited for.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csetjmp>
#include <cstring>
#include <deque>
#include <functional>
#include <math.h>
#include <memory>
#include <ucontext.h>
#include <vector>
using std::max, std::min;
#undef INFINITY
#undef NAN
#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)

struct Barrier { int size, arrived = 0, generation = 0; };
struct Warp { Barrier barrier{32}; unsigned offered[32][8], taken[32][4]; const void *rows[32]; };
struct Group { Barrier barrier; std::vector<Warp> warps; std::vector<__int128> local; };
struct Copy { __int128 *to, bytes; };
struct Fiber {
    jmp_buf place;
    ucontext_t start;
    std::unique_ptr<char[]> stack;
    Group *group;
    int id, group_id, awaited_generation;
    Barrier *awaited = nullptr;
    bool started = false, ended = false, polling = false;
    std::deque<std::vector<Copy>> copies{1};  // the last batch is still open
};

static Fiber *me;
static jmp_buf scheduler;
static std::function<void()> kernel_call;
static struct { int x; } threadIdx, blockIdx;
static unsigned char *scratch;

static void give_way() { if (!_setjmp(me->place)) _longjmp(scheduler, 1); }

// The last to arrive does `work` for all.
template <class Work> static void meet(Barrier &barrier, Work work) {
    if (++barrier.arrived == barrier.size) {
        work();
        barrier.arrived = 0, barrier.generation++;
        return;
    }
    me->awaited = &barrier, me->awaited_generation = barrier.generation;
    give_way();
}

static bool resume(Fiber &fiber) {
    if (fiber.ended || (fiber.awaited && fiber.awaited->generation == fiber.awaited_generation)) return false;
    me = &fiber, fiber.awaited = nullptr, fiber.polling = false;
    threadIdx.x = fiber.id, blockIdx.x = fiber.group_id, scratch = (unsigned char *)fiber.group->local.data();
    if (!_setjmp(scheduler)) {
        if (fiber.started) _longjmp(fiber.place, 1);
        fiber.started = true;
        setcontext(&fiber.start);
    }
    return !fiber.polling;
}

// Returns false if the work items wait for one another for ever.
static bool run_groups(int first, int count, int size, int local_bytes) {
    const int stack_bytes = 256 << 10;
    std::vector<Group> groups(count, {{size}, std::vector<Warp>((size + 31) / 32), std::vector<__int128>(local_bytes / 16 + 1, -1)});
    std::vector<Fiber> fibers(count * size);
    for (int i = 0; i < count * size; i++) {
        Fiber &fiber = fibers[i];
        fiber.group = &groups[i / size], fiber.id = i % size, fiber.group_id = first + i / size;
        fiber.stack.reset(new char[stack_bytes]);
        getcontext(&fiber.start);
        fiber.start.uc_stack = {fiber.stack.get(), 0, stack_bytes};
        makecontext(&fiber.start, [] { kernel_call(), me->ended = true, give_way(); }, 0);
    }
    const auto run_out = [](auto pass) { bool any = false; while (pass()) any = true; return any; };
    const auto some = [&](auto test) { return std::any_of(fibers.begin(), fibers.end(), test); };
    do {
        for (int group = count - 1; group >= 0; group--) run_out([&] {
            bool moved = false;
            for (int warp = 0; warp < size; warp += 32) moved |= run_out([&] {
                bool stepped = false;
                for (int id = warp; id < min(warp + 32, size); id++) stepped |= resume(fibers[group * size + id]);
                return stepped;
            });
            return moved;
        });
    } while (some([](Fiber &fiber) { return fiber.polling; }));
    return !some([](Fiber &fiber) { return !fiber.ended; });
}

// Every kernel takes its buffers first, and at most two integers after them.
extern "C" bool launch(void *kernel, int groups, int size, int local_bytes, bool together, long *arguments) {
    const long *a = arguments;
    kernel_call = [=] { ((void (*)(long, long, long, long, long, long))kernel)(a[0], a[1], a[2], a[3], a[4], a[5]); };
    bool ended = true;
    for (int first = 0; first < groups; first += together ? groups : 1)
        ended &= run_groups(first, together ? groups : 1, size, local_bytes);
    return ended;
}

template <class To, class From> static inline To bits_as(From from) { To to; std::memcpy(&to, &from, sizeof to); return to; }
static inline float __int_as_float(int x) { return bits_as<float>(x); }
static inline float __uint_as_float(unsigned x) { return bits_as<float>(x); }
static inline int __float_as_int(float x) { return bits_as<int>(x); }
static inline unsigned __float_as_uint(float x) { return bits_as<unsigned>(x); }
static inline float __fmul_rn(float a, float b) { return a * b; }
static inline float rsqrt(float x) { return 1 / std::sqrt(x); }
static void __syncthreads() { meet(me->group->barrier, [] {}); }

// The instructions of cuda.cu.
template <class T> static inline T *in_global(T *pointer) { return pointer; }
static inline float quick_exp2(float x) { return std::exp2(x); }
static inline float quick_reciprocal(float x) { return 1 / x; }
static inline float quick_tanh(float x) { return std::tanh(x); }
static inline float widen(unsigned short half) { return bits_as<_Float16>(half); }
static inline void narrow(float x, unsigned short &half) { half = bits_as<unsigned short>(_Float16(x)); }

// The instructions of ptx.c.
static int load_acquire(int *counter) { me->polling = true, give_way(); return *counter; }
static void increment_release(int *counter) { ++*counter; }
static void set_bits(int *counter, int bits) { *counter |= bits; }
static unsigned long long nanoseconds() { static unsigned long long now; return now += 1000000; }

static Warp &my_warp() { return me->group->warps[me->id / 32]; }

// Each work item offers A's four registers and B's two. `element` is one depth of a register.
template <int PER_REGISTER, class Element> static void warp_product(float *sums, std::initializer_list<unsigned> registers, Element element) {
    Warp &warp = my_warp();
    std::copy(registers.begin(), registers.end(), warp.offered[me->id % 32]);
    meet(warp.barrier, [&] {
        float a[16][8 * PER_REGISTER], b[8][8 * PER_REGISTER];
        for (int lane = 0; lane < 32; lane++) for (int half = 0; half < 2; half++) for (int i = 0; i < PER_REGISTER; i++) {
            const int quad = lane / 4, depth = (half * 4 + lane % 4) * PER_REGISTER + i;
            a[quad][depth] = element(warp.offered[lane][2 * half], i);
            a[quad + 8][depth] = element(warp.offered[lane][2 * half + 1], i);
            b[quad][depth] = element(warp.offered[lane][4 + half], i);
        }
        for (int lane = 0; lane < 32; lane++) for (int i = 0; i < 4; i++) {
            float sum = 0;
            for (int depth = 0; depth < 8 * PER_REGISTER; depth++) sum += a[lane / 4 + i / 2 * 8][depth] * b[lane % 4 * 2 + i % 2][depth];
            warp.taken[lane][i] = __float_as_uint(sum);
        }
    });
    for (int i = 0; i < 4; i++) sums[i] += __uint_as_float(warp.taken[me->id % 32][i]);
}

static inline unsigned to_tf32(float x) { return x == x ? __float_as_uint(x) + 0x1000 : 0x7fffffff; }
static inline float tf32_element(unsigned bits, int) { return __uint_as_float(bits & ~0x1fff); }
#define MMA_TF32(sums, a0, a1, a2, a3, b0, b1) \
    warp_product<1>(sums, {to_tf32(a0), to_tf32(a1), to_tf32(a2), to_tf32(a3), unsigned(b0), unsigned(b1)}, tf32_element)

static inline unsigned pair_of_halves(float low, float high) {
    return bits_as<unsigned short>(_Float16(low)) | unsigned(bits_as<unsigned short>(_Float16(high))) << 16;
}
static inline float half_element(unsigned pair, int i) { return widen(pair >> 16 * i); }
#define MMA_F16(sums, a, b0, b1) warp_product<2>(sums, {a[0], a[1], a[2], a[3], b0, b1}, half_element)

static void check_local(const void *pointer) {
    const long offset = (const unsigned char *)pointer - scratch;
    if (offset % 16 || offset < 0 || offset >= 16 * long(me->group->local.size() - 1)) abort();
}

static void load_matrices(unsigned *to, const void *row, int count, bool transposed) {
    Warp &warp = my_warp();
    check_local(warp.rows[me->id % 32] = row);
    meet(warp.barrier, [&] {
        for (int lane = 0; lane < 32; lane++) for (int matrix = 0; matrix < count; matrix++) {
            const auto at = [&](int i, int j) -> unsigned {
                return ((const unsigned short *)warp.rows[8 * matrix + (transposed ? j : i)])[transposed ? i : j];
            };
            warp.taken[lane][matrix] = at(lane / 4, lane % 4 * 2) | at(lane / 4, lane % 4 * 2 + 1) << 16;
        }
    });
    std::copy_n(warp.taken[me->id % 32], count, to);
}
#define LOAD_2_MATRICES(to, row) load_matrices(to, row, 2, false)
#define LOAD_4_MATRICES(to, row) load_matrices(to, row, 4, false)
#define LOAD_4_TRANSPOSED(to, row) load_matrices(to, row, 4, true)

static void COPY_OR_ZERO(void *start, int offset, const void *from, bool wanted, bool present) {
    if (!wanted) return;
    __int128 *to = (__int128 *)((char *)start + offset);
    check_local(to);
    if (present && long(from) % 16) abort();
    me->copies.back().push_back({to, present ? *(const __int128 *)from : 0});
    *to = -1;
}
static void COPY(void *start, int offset, const void *from, bool wanted) { COPY_OR_ZERO(start, offset, from, wanted, true); }
#define COPY_STREAMED COPY
static unsigned long long load_streamed(const void *halves) { return *(const unsigned long long *)halves; }
static void END_BATCH() { me->copies.emplace_back(); }
static void AWAIT_BATCHES(unsigned left) {
    for (; me->copies.size() > left + 1; me->copies.pop_front())
        for (const Copy &copy : me->copies.front()) *copy.to = copy.bytes;
}

static float exchange(float x, int bits) {
    Warp &warp = my_warp();
    warp.offered[me->id % 32][0] = __float_as_uint(x);
    meet(warp.barrier, [&] { for (int lane = 0; lane < 32; lane++) warp.taken[lane][0] = warp.offered[lane ^ bits][0]; });
    return __uint_as_float(warp.taken[me->id % 32][0]);
}

static bool any_in_warp(float truth) {
    for (int bits = 1; bits < 32; bits *= 2) truth += exchange(truth, bits);
    return truth;
}

static float max_or_nan(float a, float b) { return a != a || a > b ? a : b; }
static float largest_in_warp(float x) {
    for (int bits = 1; bits < 32; bits *= 2) x = max_or_nan(x, exchange(x, bits));
    return x;
}
