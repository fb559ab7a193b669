// Warps I420 pictures and packs each into six half-size channels: the four phases of Y, then U and V.
// The host defines LANES (columns for each work item), COLUMNS and ROWS (of a channel), BILINEAR and CLAMP.

#pragma OPENCL FP_CONTRACT OFF  // a fused multiply-add would round some positions to another pixel than the host does

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define WIDE(name) JOIN(name, LANES)
#define FAR 32766.0f  // positions saturate like 16-bit integers
#define STEPS 32      // bilinear positions are whole 32nds of a pixel

typedef WIDE(float) floats;
typedef WIDE(int) ints;

typedef struct {
    float homography[9];
    float fx, fy, cx, cy, k1, k2, p1, p2, k3, largest_r2;  // fx is 0 for a pinhole
    float width, height;
} Plane;

typedef struct { ints x, y; } Position;

constant float LANE[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

static inline ints least(ints a, ints b) { return a < b ? a : b; }
static inline ints most(ints a, ints b) { return a > b ? a : b; }

// To the nearest integer, ties to even: adding 1.5 * 2^23 leaves it in the low bits. NaN saturates.
static inline ints fixed(floats position) {
    position = position > -FAR ? position : -FAR;
    position = position < FAR ? position : FAR;
    return WIDE(as_int)(position * (BILINEAR ? STEPS : 1) + 12582912.0f) - 0x4B400000;
}

static inline Position locate(constant Plane *plane, floats x, float y) {
    constant float *m = plane->homography;
    floats a = m[0] * x + m[1] * y + m[2], b = m[3] * x + m[4] * y + m[5], w = m[6] * x + m[7] * y + m[8];
    w = w > 1e-6f ? w : 1e-6f;
    floats column = BILINEAR ? a * (1 / w) : a / w, row = BILINEAR ? b * (1 / w) : b / w;
    if (plane->fx != 0) {
        floats u = (column - plane->cx) / plane->fx, v = (row - plane->cy) / plane->fy, r2 = u * u + v * v;
        r2 = r2 < plane->largest_r2 ? r2 : plane->largest_r2;
        floats radial = 1 + r2 * (plane->k1 + r2 * (plane->k2 + r2 * plane->k3));
        column = (u * radial + 2 * plane->p1 * u * v + plane->p2 * (r2 + 2 * u * u)) * plane->fx + plane->cx;
        row = (v * radial + 2 * plane->p2 * u * v + plane->p1 * (r2 + 2 * v * v)) * plane->fy + plane->cy;
    }
    Position at = {fixed(column), fixed(row)};
    if (CLAMP) {
        int unit = BILINEAR ? STEPS : 1;
        at.x = least(most(at.x, 0), ((int)plane->width - 1) * unit);
        at.y = least(most(at.y, 0), ((int)plane->height - 1) * unit);
    }
    return at;
}

// Each lane's pixel, and if BILINEAR its right neighbour in the next byte.
static inline ints gather(global const uchar *pixels, ints offsets) {
    int each[LANES];
    WIDE(vstore)(offsets, 0, each);
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
        global const uchar *pixel = pixels + each[lane];
        each[lane] = BILINEAR ? pixel[0] | pixel[1] << 8 : pixel[0];
    }
    return WIDE(vload)(0, each);
}

// Falls to 0 one pixel away, so taps that were moved inside the picture weigh what they should, or nothing.
static inline ints weight(ints position, ints tap) {
    ints distance = position - tap * STEPS;
    return most(STEPS - most(distance, -distance), 0);
}

static inline ints sample(global const uchar *pixels, constant Plane *plane, Position at) {
    int width = plane->width, height = plane->height;
    ints x = least(most(BILINEAR ? at.x >> 5 : at.x, 0), width - 1 - BILINEAR);
    ints y = least(most(BILINEAR ? at.y >> 5 : at.y, 0), height - 1 - BILINEAR);
    ints upper = gather(pixels, y * width + x);
    if (!BILINEAR) return upper & (x == at.x) & (y == at.y);
    ints lower = gather(pixels + width, y * width + x);
    ints left = weight(at.x, x), right = weight(at.x, x + 1);
    ints sum = weight(at.y, y) * (left * (upper & 255) + right * (upper >> 8))
             + weight(at.y, y + 1) * (left * (lower & 255) + right * (lower >> 8));
    return (sum + STEPS * STEPS / 2) >> 10;
}

static inline void store(global uchar *out, int channel, ints values) {
    WIDE(vstore)(WIDE(convert_uchar)(values), 0, out + channel * ROWS * COLUMNS);
}

kernel void warp(global uchar *target, int offset, constant Plane *planes, global const uchar *first,
                 global const uchar *second) {
    int column = get_global_id(0) * LANES, row = get_global_id(1), view = get_global_id(2);
    global const uchar *pixels = view ? second : first;
    global uchar *out = target + offset + (view * 6 * ROWS + row) * COLUMNS + column;
    constant Plane *luma = planes + 2 * view, *chroma = luma + 1;
    floats x = column + WIDE(vload)(0, LANE);

    for (int channel = 0; channel < 4; channel++)
        store(out, channel, sample(pixels, luma, locate(luma, 2 * x + channel / 2, 2 * row + channel % 2)));

    int chroma_bytes = (int)chroma->width * (int)chroma->height;
    Position at = locate(chroma, x, row);
    store(out, 4, sample(pixels + 4 * chroma_bytes, chroma, at));
    store(out, 5, sample(pixels + 5 * chroma_bytes, chroma, at));
}
