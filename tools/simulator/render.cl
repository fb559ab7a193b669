// One ray for each pixel: find the ground, draw what stands on it from far to near, then light and film it.

// Follows the ray from knot to knot. Returns the ground's depth, and those at which the ray first passes the left and
// right barrier (xy) and screen (zw).
float march(Look look, View view, Ray ray, float4 *walls) {
  float4 setbacks = (float4)(0.25f, 0.25f, look->screen_setback[0], look->screen_setback[1]), before = -1;
  float clearance_before = view->height;
  *walls = FAR;
  for (int i = 0; i < KNOTS; i++) {
    float depth = view->knot[i], stride = depth - view->knot[max(i - 1, 0)];
    float offset = view->offset + ray.y * depth - view->bend[i];
    float2 beyond = (float2)(view->left_edge[i] - offset, offset - view->right_edge[i]);
    float4 past = beyond.xyxy - setbacks;
    if (fmax(past.x, past.y) > 0) {
      int4 first_crossing = past > 0 && before <= 0 && *walls == FAR;
      *walls = select(*walls, depth - stride * divide(past, past - before), first_crossing);
    }
    float land = view->rise[i] + land_height(look, offset > 0, fmax(beyond.x, beyond.y));
    float clearance = view->height + ray.z * depth - land;
    if (clearance < 0) return depth - stride * divide(clearance, clearance - clearance_before);
    clearance_before = clearance;
    before = past;
  }
  return FAR;
}

// Darkens the ground under a thing and where its shadow falls.
float shading(Look look, Thing thing, float across, float along, float blur) {
  float depth_blur = 0.4f + 12 * blur;
  float under =
      stripe(across, thing.width, 0.2f + blur) * stripe(along - thing.length / 2, thing.length + 0.5f, depth_blur);
  float2 slant = (float2)(look->shadow_slant[0], look->shadow_slant[1]) * fmin(thing.height, 2.0f) * 0.5f;
  float cast = stripe(across - slant.x, thing.width + fabs(slant.x), 0.15f + blur) *
               stripe(along - slant.y - thing.length / 2, thing.length + 2 * fabs(slant.y), depth_blur);
  return (1 - (thing.kind == BRIDGE ? 0.3f : 0.6f) * under) * (1 - look->shadow * cast);
}

void draw_things(Look look, View view, Ray ray, Pixel *pixel) {
  float solid = pixel->depth;
  for (int i = 0; i < THINGS; i++) {
    float x = view->thing_x[i];
    if (x > solid + 6 || x > 400) continue;
    float length = view->thing_length[i], half_width = view->thing_width[i] / 2;
    float across = ray.y * x - view->thing_y[i], slope = ray.y - view->thing_yaw[i];
    if (x + length < 0.5f || fabs(across + slope * length / 2) > half_width + fabs(slope) * length / 2 + 2.5f) continue;

    Thing thing = {.position = view->position + x,
                   .width = 2 * half_width,
                   .height = view->thing_height[i],
                   .length = length,
                   .facing = view->thing_facing[i],
                   .kind = view->thing_kind[i],
                   .indicator = view->thing_indicator[i],
                   .seed = view->thing_seed[i],
                   .braking = view->thing_braking[i] > 0};
    Hit end = {across, ray.z * x - view->thing_z[i], 0, fmax(x, 0.5f) / FOCAL, x, false}, flank = end;
    if (length > 0 && pixel->depth == solid)
      pixel->colour *= shading(look, thing, across + slope * (solid - x), solid - x, end.blur);
    if (thing.kind == BRIDGE && ray.z > 0) {
      float underside = x + divide(thing.height - 1.8f - end.up, ray.z);
      if (underside > x && underside < fmin(x + length, solid))
        cover(pixel, (0.1f + 0.08f * cell(underside / 2, 0, thing.seed)) * WHITE, 0, 1, underside);
    }

    // A flank leans in above the windows' foot, as the end's outline does.
    float lean = thing.kind < LORRY ? 0.22f * saturate(3 * divide(end.up, thing.height) - 2) : 0;
    flank.along = divide(copysign(half_width - lean - 0.03f, -slope) - across, slope);
    flank.depth = x + flank.along;
    flank.up += ray.z * flank.along;
    flank.blur = flank.depth / FOCAL;
    flank.flank = flank.along > 0 && flank.along < length && flank.depth > 0.5f && flank.depth < solid;
    if (x > solid + 3 * (thing.kind <= LORRY) || fmin(end.up, flank.flank ? flank.up : FAR) > thing.height + 1)
      continue;
    if (thing.kind <= LORRY) {
      if (flank.flank || fabs(across) < half_width + 1) vehicle(look, thing, end, flank, pixel);
    } else if (thing.kind == BUILDING && flank.flank) {
      prop(look, thing, flank, pixel);
    } else if (x > 0.5f && fabs(across) < half_width + 1) {
      prop(look, thing, end, pixel);
    }
  }
}

float3 illuminate(Look look, View view, Ray ray, Pixel pixel) {
  float depth = pixel.depth, above_lamps = view->height - 0.7f + ray.z * depth;
  float beam =
      divide(bell(ray.y - 0.02f, look->beam_width + divide(1, depth)), 1 + square(divide(depth, look->beam_reach)));
  beam *= mix(1, 0.25f, saturate(above_lamps)) * (1 + 0.4f * noise(ray.y * 14, ray.z * 25, look->seed + 120));
  float pools = 0.55f + 0.45f * native_cos((view->position + depth) * 0.16f) * saturate(1.5f - depth / 100);
  float3 light = colour_of(look->ambient) + colour_of(look->headlights) * beam;
  light += colour_of(look->street_light) * pools * saturate(2 - depth / 120) * bell(ray.y * depth, 25);
  float haze = 1 - native_exp(divide(-depth, look->visibility));
  float3 colour = mix(pixel.colour * light, colour_of(look->horizon) * (1 - pixel.sky), haze) + pixel.glow;
  float from_sun = length((float2)(ray.y - look->sun[0], ray.z - look->sun[1]));
  return colour +
         look->glare * (float3)(1, 0.9f, 0.72f) * (1.5f * bell(from_sun, 0.05f) + 0.7f * bell(from_sun, 0.25f));
}

__kernel void render(Look looks, int times, View views, __global uchar4 *colours) {
  int column = get_global_id(0), row = get_global_id(1), frame = get_global_id(2);
  if (column >= WIDTH || row >= HEIGHT) return;
  Look look = looks + frame / times;
  View view = views + frame;
  float x = (column - CX) / FOCAL, y = (row - CY) / FOCAL;
  __global const float *turn = view->camera_from_road;
  Water water = water_at(look, view, x, y);
  float3 direction =
      colour_of(turn) + (x + water.bend.x) * colour_of(turn + 3) + (y + water.bend.y) * colour_of(turn + 6);
  Ray ray = {direction.y / direction.x, -direction.z / direction.x};

  float4 walls;
  float depth = march(look, view, ray, &walls);
  Pixel pixel;
  if (depth < FAR) {
    Place at = place_at(view, ray, depth);
    // Near a bank the knots straddle a crease; the road itself is flat, so one more step lands on it.
    if (at.beyond < 1 && ray.z < -0.02f) at = place_at(view, ray, fmax(depth - divide(at.up, ray.z), 0.1f));
    float sheen =
        look->wetness * 0.45f * saturate(at.depth / 50) + look->glare * 0.5f * bell(ray.y - look->sun[0], 0.09f);
    pixel.colour = ground(look, view, ray, at) * (1 - 0.35f * look->wetness);
    pixel.glow = colour_of(look->horizon) * sheen * (at.beyond < 0 ? 0.8f : 0.2f);
    pixel.depth = at.depth;
    pixel.sky = 0;
  } else {
    pixel = backdrop(look, view, ray);
  }
  for (int i = 3; i >= 0; i--) {
    float wall = i == 3 ? walls.w : i == 2 ? walls.z : i == 1 ? walls.y : walls.x;
    if (wall >= pixel.depth || (i > 1 ? look->screen_height[i & 1] : look->barrier_height[i]) == 0) continue;
    Place at = place_at(view, ray, fmax(wall, 0.1f));
    if (i > 1) screen(look, view, at, &pixel);
    else crash_barrier(look, view, at, &pixel);
  }
  draw_things(look, view, ray, &pixel);

  float3 colour = through_windscreen(look, view, x, y, water, illuminate(look, view, ray, pixel));
  colour *= colour_of(look->gain) * (1 + look->flicker * native_sin(2 * view->time + look->sun[0] * 9));
  colour = mix(dot(colour, WHITE / 3) * WHITE, colour, look->saturation);
  colour += look->tone_curve * colour * fmax(1 - colour, 0.0f) + look->black;
  uchar noise_level = 255 * hash(row * WIDTH + column + (uint)look->seed * 7919u, as_uint(view->time));
  colours[((size_t)frame * HEIGHT + row) * WIDTH + column] =
      (uchar4)(convert_uchar3_sat_rte(255 * colour), noise_level);
}
