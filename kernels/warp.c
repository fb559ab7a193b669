// Warps I420 pictures and packs each into six half-size channels: the four phases of Y, then U and V.
//
// Written in what all dialects share. warp.py defines the types `floats` and `ints`, of LANES columns each, and the
// size of a channel. Sums are UNFUSED: a fused multiply-add would round some positions to another pixel than the host.

#define FAR 32766.0f  // positions saturate like 16-bit integers
#define STEPS 32      // bilinear positions are whole 32nds of a pixel
#define UNIT (BILINEAR == 1 ? STEPS : 1)
#define F(x) SPLAT(floats, x)
#define I(x) SPLAT(ints, x)

// A plane is 21 floats: a homography, a lens (FX is 0 for a pinhole), and the plane's size.
#define PLANE(field) LOAD_FLOAT(planes, plane * 21 + (field))
#define FX PLANE(9)
#define FY PLANE(10)
#define CX PLANE(11)
#define CY PLANE(12)
#define K1 PLANE(13)
#define K2 PLANE(14)
#define P1 PLANE(15)
#define P2 PLANE(16)
#define K3 PLANE(17)
#define LARGEST_R2 PLANE(18)
#define WIDTH PLANE(19)
#define HEIGHT PLANE(20)

// A pixel, and if BILINEAR its right neighbour in the next byte.
#if BILINEAR
#define TAPS(picture, at) (LOAD_BYTE(picture, at) | LOAD_BYTE(picture, (at) + 1) << 8)
#else
#define TAPS(picture, at) LOAD_BYTE(picture, at)
#endif

INLINE ints least(ints a, ints b) { return IF_LESS(a, b, a, b); }
INLINE ints most(ints a, ints b) { return IF_LESS(b, a, a, b); }

// To the nearest integer, ties to even: adding 1.5 * 2^23 leaves it in the low bits. NaN saturates.
INLINE ints to_fixed_point(floats position) {
    position = IF_LESS(F(-FAR), position, position, F(-FAR));
    position = IF_LESS(position, F(FAR), position, F(FAR));
    PRECISE floats shifted = position * F(UNIT) + 12582912.0f;
    return FLOAT_BITS(shifted) - 0x4B400000;
}

// Falls to 0 one pixel away, so taps that were moved inside the picture weigh what they should, or nothing.
INLINE ints weight(ints position, ints tap) {
    ints distance = position - tap * STEPS;
    return most(STEPS - most(distance, -distance), I(0));
}

// The kernel's body.
const int item = GROUP_ID * GROUP_SIZE + LOCAL_ID, items_in_row = COLUMNS / LANES;
const int column = item % items_in_row * LANES, row = item / items_in_row % ROWS, view = item / items_in_row / ROWS;

for (int phase = 0; phase < 5; phase++) {  // the last is both U and V
    const bool is_luma = phase < 4;
    const int plane = 2 * view + (is_luma ? 0 : 1), width = CAST(int, WIDTH), height = CAST(int, HEIGHT);
    floats x = F(column) + LANE_NUMBERS, y = F(row);
    if (is_luma) {
        x = x + x + F(phase / 2);
        y = y + y + F(phase % 2);
    }

    PRECISE floats a = PLANE(0) * x + PLANE(1) * y + PLANE(2), b = PLANE(3) * x + PLANE(4) * y + PLANE(5);
    PRECISE floats w = PLANE(6) * x + PLANE(7) * y + PLANE(8);
    w = IF_LESS(F(1e-6f), w, w, F(1e-6f));
#if BILINEAR
    PRECISE floats across = a * (1.0f / w), down = b * (1.0f / w);
#else
    PRECISE floats across = a / w, down = b / w;
#endif
    if (FX != 0.0f) {
        floats u = (across - CX) / FX, v = (down - CY) / FY, r2 = u * u + v * v;
        r2 = IF_LESS(r2, F(LARGEST_R2), r2, F(LARGEST_R2));
        floats radial = 1.0f + r2 * (K1 + r2 * (K2 + r2 * K3));
        across = (u * radial + 2.0f * P1 * u * v + P2 * (r2 + 2.0f * u * u)) * FX + CX;
        down = (v * radial + 2.0f * P2 * u * v + P1 * (r2 + 2.0f * v * v)) * FY + CY;
    }
    ints at_x = to_fixed_point(across), at_y = to_fixed_point(down);
#if CLAMP
    at_x = least(most(at_x, I(0)), I((width - 1) * UNIT));
    at_y = least(most(at_y, I(0)), I((height - 1) * UNIT));
#endif
    const ints tap_x = least(most(at_x >> (5 * BILINEAR), I(0)), I(width - 1 - BILINEAR));
    const ints tap_y = least(most(at_y >> (5 * BILINEAR), I(0)), I(height - 1 - BILINEAR));

    for (int channel = phase; channel < (is_luma ? phase + 1 : 6); channel++) {
        // Y is four chroma planes long, so U and V start at their channel's number of them.
        const ints above = tap_y * width + tap_x + (is_luma ? 0 : channel * width * height);
        const ints upper = view == 0 ? GATHER(first, above) : GATHER(second, above);
#ifdef PREFETCH  // the next row of the output reads rows so far on that a CPU does not foresee them
        const ints next_y = to_fixed_point(down + (is_luma ? 2.0f : 1.0f) * PLANE(4) / w) >> (5 * BILINEAR);
        for (int tap = 0; tap <= BILINEAR; tap++) {
            const ints ahead = above + (next_y + tap - tap_y) * width;
            PREFETCH(view == 0 ? first : second, ahead);
        }
#endif
#if BILINEAR
        const ints below = above + width;
        const ints lower = view == 0 ? GATHER(first, below) : GATHER(second, below);
        const ints left = weight(at_x, tap_x), right = weight(at_x, tap_x + 1);
        const ints sum = weight(at_y, tap_y) * (left * (upper & 255) + right * (upper >> 8))
                       + weight(at_y, tap_y + 1) * (left * (lower & 255) + right * (lower >> 8));
        const ints pixels = (sum + STEPS * STEPS / 2) >> 10;
#else
        const ints pixels = IF_EQUAL(tap_x, at_x, IF_EQUAL(tap_y, at_y, upper, I(0)), I(0));
#endif
        STORE_BYTES(target, offset + ((view * 6 + channel) * ROWS + row) * COLUMNS + column, pixels);
    }
}
