// What every part of the renderer shares. render.py declares Look, View and the constants ahead of this file.

#define FAR 1e4f
#define WHITE ((float3)(1.0f))

// A ray from the camera: y and z are its slopes to the right and upwards, for each metre ahead.
typedef struct {
  float y, z;
} Ray;

// The nearest surface found so far. Light falls on `colour`; `glow` is its own; `sky` is the share uncovered.
typedef struct {
  float3 colour, glow;
  float depth, sky;
} Pixel;

// Where a ray meets an upright thing, in metres: from its middle, from its foot, from its near end, and per pixel.
typedef struct {
  float across, up, along, blur, depth;
  bool flank;
} Hit;

// `position` is along the road. `facing` is 1 for an oncoming vehicle, and the side of the road for a prop.
typedef struct {
  float position, width, height, length;
  int facing, kind, indicator;
  uint seed;
  bool braking;
} Thing;

#define divide native_divide
float saturate(float x) { return clamp(x, 0.0f, 1.0f); }
float square(float x) { return x * x; }
float bell(float x, float width) { return native_exp(-square(divide(x, width))); }
float wrap(float x, float period) { return x - period * floor(divide(x, period) + 0.5f); }
float3 colour_of(__global const float *rgb) { return (float3)(rgb[0], rgb[1], rgb[2]); }

float hash(uint a, uint b) {
  uint h = a * 0x9E3779B1u ^ b * 0x85EBCA77u;
  h = (h ^ h >> 15) * 0x7FEB352Du;
  h = (h ^ h >> 13) * 0x846CA68Bu;
  return (h >> 8) * 0x1p-24f;
}

// The next of a thing's own random numbers.
float draw(uint *state, float low, float high) {
  *state = *state * 747796405u + 2891336453u;
  return mix(low, high, hash(*state, 1));
}

float cell(float x, float y, uint seed) { return hash((int)floor(x) + seed * 977u, (int)floor(y) + seed); }

// Smooth noise from -0.5 to 0.5.
float noise(float x, float y, uint seed) {
  float column = floor(x), row = floor(y), a = x - column, b = y - row;
  uint i = (int)column + seed * 977u, j = (int)row + seed;
  a = a * a * (3 - 2 * a);
  b = b * b * (3 - 2 * b);
  return mix(mix(hash(i, j), hash(i + 1, j), a), mix(hash(i, j + 1), hash(i + 1, j + 1), a), b) - 0.5f;
}

// Three octaves of noise, leaving out those too fine for a pixel that covers `blur` units.
float fractal(float x, float y, float blur, uint seed) {
  float sum = 0, weight = 1;
  for (int octave = 0; octave < 3 && blur < 1.5f; octave++) {
    sum += weight * saturate(1.5f - blur) * noise(x, y, seed + octave);
    float turned = 2.6f * x + 0.5f * y;
    y = 2.7f * y + 7;
    x = turned;
    blur *= 2.7f;
    weight *= 0.65f;
  }
  return sum;
}

// The share of a pixel, `blur` wide, that lies where x is positive.
float inside(float x, float blur) { return saturate(divide(x, blur) + 0.5f); }

// The share of a pixel that lies on a stripe centred on zero.
float stripe(float x, float width, float blur) {
  return saturate(divide(fmin(x + blur / 2, width / 2) - fmax(x - blur / 2, -width / 2), blur));
}

// The same for a stripe that repeats.
float dashes(float x, float period, float length, float blur) {
  float low = x - blur / 2 + length / 2, high = low + blur;
  float before = floor(divide(low, period)), after = floor(divide(high, period));
  float covered = (after - before) * length + fmin(high - after * period, length) - fmin(low - before * period, length);
  return saturate(divide(covered, blur));
}

float box(float x, float y, float width, float height, float blur) {
  return stripe(x, width, blur) * stripe(y, height, blur);
}

void cover(Pixel *pixel, float3 colour, float3 glow, float share, float depth) {
  pixel->colour = mix(pixel->colour, colour, share);
  pixel->glow = mix(pixel->glow, glow, share);
  pixel->sky *= 1 - share;
  // Light and haze fall off with distance, so a thin edge must blend its distance too.
  pixel->depth = native_recip(mix(native_recip(pixel->depth), native_recip(depth), share));
}
