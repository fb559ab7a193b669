// From rendered colours to what a model is given: lens, sensor, I420 and, for training, a video codec's damage.

#define PICTURE (WIDTH * HEIGHT * 3 / 2)

// Blurs, sharpens and adds noise, then writes a 2x2 block as limited-range BT.601.
__kernel void develop(Look looks, int times, __global const uchar4 *colours, __global uchar *pictures) {
  int column = get_global_id(0), row = get_global_id(1), frame = get_global_id(2);
  if (column >= WIDTH / 2 || row >= HEIGHT / 2) return;
  Look look = looks + frame / times;
  colours += (size_t)frame * WIDTH * HEIGHT;
  pictures += (size_t)frame * PICTURE;

  // Five taps: a Gaussian, less a share of its neighbourhood, which leaves the halo of a camera's sharpening.
  float near = bell(0.707f, look->lens_blur), far = bell(1.414f, look->lens_blur) - 0.08f * look->sharpening;
  float taps[5] = {far, near, 1, near, far}, total = square(1 + 2 * near + 2 * far);
  float3 sums[4] = {(float3)(0), (float3)(0), (float3)(0), (float3)(0)};
#pragma unroll
  for (int j = 0; j < 6; j++) {
    __global const uchar4 *line = colours + clamp(2 * row + j - 2, 0, HEIGHT - 1) * WIDTH;
    float3 left = 0, right = 0;
#pragma unroll
    for (int i = 0; i < 6; i++) {
      float3 colour = convert_float4(line[clamp(2 * column + i - 2, 0, WIDTH - 1)]).xyz;
      if (i < 5) left += taps[i] * colour;
      if (i > 0) right += taps[i - 1] * colour;
    }
    if (j < 5) {
      sums[0] += taps[j] * left;
      sums[1] += taps[j] * right;
    }
    if (j > 0) {
      sums[2] += taps[j - 1] * left;
      sums[3] += taps[j - 1] * right;
    }
  }

  float2 chroma = 128;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    int at = (2 * row + i / 2) * WIDTH + 2 * column + i % 2;
    float3 colour = clamp(sums[i] / total, 0.0f, 255.0f);
    float luma = dot(colour, (float3)(0.299f, 0.587f, 0.114f));
    pictures[at] = convert_uchar_sat_rte(16 + luma * (219.0f / 255) + look->noise * (colours[at].w - 127.5f) / 74);
    chroma += (colour.zx - luma) * (float2)(0.1239f, 0.1566f);
  }
  pictures[WIDTH * HEIGHT + row * (WIDTH / 2) + column] = convert_uchar_sat_rte(chroma.x);
  pictures[WIDTH * HEIGHT * 5 / 4 + row * (WIDTH / 2) + column] = convert_uchar_sat_rte(chroma.y);
}

// The orthonormal 8-point cosine transform of each row, or its inverse, transposed: twice over does a whole block.
void transform_rows(const float *block, float *out, bool inverse) {
  const float cosines[9] = {0.5f, 0.490393f, 0.461940f, 0.415735f, 0.353553f, 0.277785f, 0.191342f, 0.097545f, 0};
#pragma unroll
  for (int i = 0; i < 64; i++) {
    float sum = 0;
#pragma unroll
    for (int k = 0; k < 8; k++) {
      int frequency = inverse ? k : i / 8, place = inverse ? i / 8 : k;
      int angle = frequency ? (2 * place + 1) * frequency % 32 : 4;
      angle = angle > 16 ? 32 - angle : angle;
      sum += block[i % 8 * 8 + k] * (angle > 8 ? -cosines[16 - angle] : cosines[angle]);
    }
    out[i] = sum;
  }
}

// Codes one 8x8 block through a drive, as a codec without motion vectors would: against the previous picture where
// that is close. Faint texture thus vanishes or stands still, which is what misleads a model about speed.
__kernel void compress(Look looks, int times, __global uchar *pictures) {
  int drive = get_global_id(2) / 3, plane = get_global_id(2) % 3;
  Look look = looks + drive;
  int width = plane ? WIDTH / 2 : WIDTH, height = plane ? HEIGHT / 2 : HEIGHT;
  int left = 8 * get_global_id(0) - (int)look->block_shift[0], top = 8 * get_global_id(1) - (int)look->block_shift[1];
  if (look->quantiser == 0 || left >= width || top >= height) return;
  pictures += (size_t)drive * times * PICTURE + (plane ? WIDTH * HEIGHT * (3 + plane) / 4 : 0);

  float previous[64], block[64], turned[64];
  for (int time = 0; time < times; time++, pictures += PICTURE) {
#pragma unroll
    for (int i = 0; i < 64; i++)
      block[i] = pictures[clamp(top + i / 8, 0, height - 1) * width + clamp(left + i % 8, 0, width - 1)];
    transform_rows(block, turned, false);
    transform_rows(turned, block, false);

    float step = look->quantiser * (0.7f + 0.6f * hash(look->seed, time)) * (plane ? 0.6f : 1), afresh = step,
          changed = 0;
#pragma unroll
    for (int i = 1; i < 64; i++) {
      afresh += fabs(block[i]);
      changed += time ? fabs(block[i] - previous[i]) : FAR;
    }
    bool predicted = changed < afresh * 1.3f;
#pragma unroll
    for (int i = 0; i < 64; i++) {
      float guess = predicted ? previous[i] : 0, residual = block[i] - guess, size = i ? step : step / 3;
      previous[i] = guess + copysign(floor(divide(fabs(residual), size) + (i ? 0.3f : 0.5f)), residual) * size;
    }

    transform_rows(previous, turned, true);
    transform_rows(turned, block, true);
#pragma unroll
    for (int i = 0; i < 64; i++) {
      int x = left + i % 8, y = top + i / 8;
      if (x >= 0 && x < width && y >= 0 && y < height) pictures[y * width + x] = convert_uchar_sat_rte(block[i]);
    }
  }
}

// Stands for the codec's deblocking, and for a warp that takes the nearest pixel of a coarser picture.
__kernel void soften(Look looks, int times, __global const uchar *pictures, __global uchar *softened) {
  int column = get_global_id(0), row = get_global_id(1), frame = get_global_id(2);
  int at = row * WIDTH + column;
  if (column >= WIDTH || at >= PICTURE) return;
  int width = row < HEIGHT ? WIDTH : WIDTH / 2, height = row < HEIGHT ? HEIGHT : HEIGHT / 2;
  int start = row < HEIGHT ? 0 : at < WIDTH * HEIGHT * 5 / 4 ? WIDTH * HEIGHT : WIDTH * HEIGHT * 5 / 4;
  int x = row < HEIGHT ? column : column % (WIDTH / 2), y = row < HEIGHT ? row : (at - start) / (WIDTH / 2);
  pictures += (size_t)frame * PICTURE + start;

  Look look = looks + frame / times;
  float2 shift = (float2)(look->block_shift[0], look->block_shift[1]);
  float2 nearest = rint(((float2)(x, y) + shift) / look->pixel_pitch) * look->pixel_pitch - shift,
         whole = rint(nearest);
  float sum = 0, total = 0;
  for (int j = -1; j <= 1; j++) {
    for (int i = -1; i <= 1; i++) {
      float2 tap = whole + (float2)(i, j), away = tap - nearest;
      float weight = native_exp(divide(-dot(away, away), 2 * square(look->softening)));
      sum += weight * pictures[clamp((int)tap.y, 0, height - 1) * width + clamp((int)tap.x, 0, width - 1)];
      total += weight;
    }
  }
  softened[(size_t)frame * PICTURE + at] = convert_uchar_sat_rte(divide(sum, total));
}
