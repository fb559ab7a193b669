// The sky, what runs along the road (barriers, tree lines, facades), and what stands beside it.

float3 any_colour(uint *state, float low, float high, float tint) {
  float tone = draw(state, low, high), red = draw(state, -tint, tint), green = draw(state, -tint, tint);
  return tone * (float3)(1 + red, 1 + green / 2, 1 + draw(state, -tint, tint));
}

Pixel backdrop(Look look, View view, Ray ray) {
  uint seed = look->seed + 70;
  float bearing = ray.y + view->heading, elevation = ray.z + view->grade * 0.5f;
  float3 horizon = colour_of(look->horizon);
  float3 sky = mix(horizon, colour_of(look->sky), saturate(elevation * 7));
  float overhead = native_recip(fmax(elevation, 0.0f) + 0.07f);
  float cloud = fractal(bearing * overhead * 1.2f, overhead * 1.3f, 0, seed);
  sky = mix(sky, horizon.yyy * (1.1f - 0.5f * cloud), look->clouds * saturate(cloud * 4 + 0.3f));

  Pixel pixel = {(float3)(0), sky, FAR, 1};
  float hills = look->skyline[0] * (0.6f + fractal(bearing * 6, 0, 0, seed + 3));
  float clutter = fractal(bearing * 90, elevation * 160, 0, seed + 6);
  float town = look->skyline[1] *
               (0.4f + fractal(bearing * 25, 0, 0, seed + 9) + 0.5f * (seed & 1) * cell(bearing * 70, 0, seed));
  float3 foliage = colour_of(look->foliage);
  cover(&pixel, foliage * (1 + 0.4f * clutter), 0, inside(hills - elevation, 1.0f / FOCAL), 1500);
  float lights = look->night * (seed & 2) * saturate((noise(bearing * 210, elevation * 210, seed + 12) - 0.42f) * 20);
  cover(&pixel, mix(foliage, 0.6f * WHITE, saturate(clutter * (seed & 3))) * (1 + clutter),
        lights * (float3)(1, 0.85f, 0.6f) * (elevation > -0.004f), inside(town - elevation, 1.0f / FOCAL), 450);
  return pixel;
}

// A wall with rows of windows, some of which are lit at night.
void facade(Look look, uint seed, float across, float up, float2 blur, float share, float depth, Pixel *pixel) {
  float3 wall = any_colour(&seed, 0.2f, 0.75f, 0.15f);
  float period = draw(&seed, 2, 5), size = draw(&seed, 0, 0.75f);
  float window = dashes(across, period, period * size, blur.x) * dashes(up + 1.2f, 3, 1.4f, blur.y);
  float lit = look->night * (cell(divide(across, period) + 0.5f, up / 3, seed) < 0.2f);
  wall *= 1 + 0.3f * noise(across * 0.4f, up, seed);
  cover(pixel, mix(wall, 0.12f * WHITE, window), window * lit * (float3)(0.7f, 0.6f, 0.4f), share, depth);
}

float2 wall_blur(Look look, View view, Place at) {
  float pixel = at.depth / FOCAL;
  return (float2)(pixel * divide(at.depth, fabs(at.offset - view->offset) + 0.5f) + fabs(view->speed) * look->shutter,
                  pixel);
}

void screen(Look look, View view, Place at, Pixel *pixel) {
  uint seed = look->seed + 90 + 10 * at.side;
  float2 blur = wall_blur(look, view, at);
  float height = look->screen_height[at.side], up = at.up - land_height(look, at.side, at.beyond);
  if (up > 1.6f * height) return;
  if (look->screen_is_built[at.side]) {
    uint block = seed + (int)floor(at.along / 22) * (height > 4);
    float top = height * (0.4f + hash(block, 0)) * (hash(block, 1) < 0.85f);
    facade(look, block, at.along, up, blur, inside(top - up, blur.y), at.depth, pixel);
  } else {
    float leaves = fractal(at.along * 0.35f, up * 0.8f, blur.x * 0.15f, seed);
    float top = height * (0.75f + 1.1f * fractal(at.along * 0.035f, 0, blur.x * 0.03f, seed + 3) + 0.45f * leaves);
    float3 colour = colour_of(look->foliage) * (0.8f + 1.3f * leaves + 0.4f * divide(up, height));
    cover(pixel, colour, 0, inside(top - up, blur.y + 0.2f), at.depth);
  }
}

void crash_barrier(Look look, View view, Place at, Pixel *pixel) {
  float2 blur = wall_blur(look, view, at);
  float height = look->barrier_height[at.side], period = look->post_period[at.side];
  if (at.up > height + blur.y || fabs(at.along - look->junction) < look->junction_length / 2) return;
  float tone = look->barrier_tone[at.side], post = dashes(at.along, period, 0.2f, blur.x);
  tone *= 1 + 0.35f * fractal(at.along * 0.4f, at.up * 4, blur.x * 0.4f, look->seed + 110);
  float share = inside(height - at.up, blur.y);
  if (look->barrier_is_rail[at.side]) {
    float rail = inside(at.up - height + 0.32f, blur.y);
    tone *= mix(0.45f, 1 - 0.4f * stripe(at.up - height + 0.16f, 0.09f, blur.y), rail);
    share *= fmax(rail, saturate(post * 3));
  } else {
    tone *= (1 - 0.4f * post) * (0.75f + 0.3f * divide(at.up, height));
  }
  cover(pixel, tone * WHITE, 0, share, at.depth);
}

float3 sign_colour(uint *state) {
  float choice = draw(state, 0, 5);
  return choice < 2   ? (float3)(0.08f, 0.4f, 0.3f)
         : choice < 3 ? (float3)(0.85f, 0.7f, 0.1f)
         : choice < 4 ? (float3)(0.8f, 0.8f, 0.8f)
                      : any_colour(state, 0.2f, 0.5f, 0.8f);
}

float3 weathered(uint *state) { return any_colour(state, 0.15f, 0.7f, 0.08f); }

// A marker post with a reflector, or a traffic cone.
void post(Look look, Thing thing, Hit hit, Pixel *pixel) {
  float3 colour = thing.width > 0.33f ? (float3)(0.85f, 0.4f, 0.12f) : weathered(&thing.seed);
  float reflector = stripe(hit.up - thing.height * 0.8f, 0.12f, hit.blur);
  float share = stripe(hit.across, thing.width, hit.blur) * inside(thing.height - hit.up, hit.blur);
  cover(pixel, mix(colour, (0.8f + 4 * look->night) * WHITE, reflector), 0, share, hit.depth);
}

void lamp(Look look, Thing thing, Hit hit, Pixel *pixel) {
  float inwards = -hit.across * thing.facing, above = hit.up - thing.height;
  float from_head = length((float2)(inwards - thing.width * 0.35f, above + 0.2f));
  float pole = stripe(hit.across, 0.2f, hit.blur) * inside(-above, hit.blur);
  float arm = box(inwards - thing.width * 0.2f, above, thing.width * 0.4f, 0.14f, hit.blur);
  float glow = 6 * bell(from_head, 0.2f + hit.blur) + look->bloom * bell(from_head, 0.6f);
  pixel->glow += colour_of(look->street_light) * glow;
  cover(pixel, weathered(&thing.seed), 0, fmax(pole, arm), hit.depth);
}

// A sign on one or two legs, or a row of them on a gantry.
void road_sign(Look look, Thing thing, Hit hit, Pixel *pixel) {
  uint state = thing.seed;
  float3 metal = weathered(&state);
  float x = hit.across, blur = hit.blur, width = thing.width;
  float tall = fmin(width * draw(&state, 0.5f, 1.2f), thing.height * 0.36f), y = hit.up - thing.height + tall / 2;
  bool diamond = width < 1.5f && thing.seed & 1;
  float panel = diamond ? inside(width / 2 - fabs(x) - fabs(y), blur) : box(x, y, width, tall, blur);
  float frame = stripe(fabs(x) - (width < 1.8f ? 0 : width * 0.3f), 0.1f, blur);
  if (thing.kind == GANTRY) {
    panel *= dashes(x + thing.height, 5.5f, draw(&state, 0.4f, 4.5f), blur);
    frame = fmax(stripe(fabs(x) - width * 0.49f, 0.4f, blur), box(x, y, width, 0.35f, blur));
  }
  float lettering = (cell(x * 5, y * 4, state) < 0.25f) * saturate(1.3f - 5 * blur);
  float3 face = mix(sign_colour(&state), 0.7f * WHITE, lettering) * (1 + 3 * look->night);
  cover(pixel, mix(metal, face, panel), 0, fmax(panel, frame * inside(thing.height - hit.up, blur)), hit.depth);
}

void tree(Look look, Thing thing, Hit hit, Pixel *pixel) {
  uint state = thing.seed;
  float leaves = fractal(hit.across * 1.1f, hit.up * 1.1f, hit.blur, state);
  float rise = divide(hit.up, thing.height), crown = draw(&state, 0.35f, 0.55f);
  float radius = length((float2)(divide(hit.across * 2.4f, thing.width), divide(rise - 1 + crown, crown) * 1.15f));
  float foliage = inside(1 - radius + 0.7f * leaves, 0.08f + divide(hit.blur * 2, thing.width));
  float trunk = stripe(hit.across, 0.3f, hit.blur) * (rise < 0.5f);
  float tone = draw(&state, 0.5f, 1.2f) + 1.2f * leaves + 0.3f * rise;
  cover(pixel, colour_of(look->foliage) * tone, 0, fmax(foliage, trunk), hit.depth);
}

void building(Look look, Thing thing, Hit hit, Pixel *pixel) {
  float share = inside(thing.height - hit.up, hit.blur) * (hit.flank ? 1 : stripe(hit.across, thing.width, hit.blur));
  float2 blur = hit.blur * (float2)(hit.flank ? 6 : 1, 1);
  facade(look, thing.seed, hit.flank ? hit.along : hit.across, hit.up, blur, share, hit.depth, pixel);
}

void bridge(Thing thing, Hit hit, Pixel *pixel) {
  float above = hit.up - thing.height, blur = hit.blur, inwards = thing.width / 2 - fabs(hit.across);
  float deck = box(hit.across, above + 0.9f, thing.width, 1.8f, blur);
  bool off_road = inwards > 0 && inwards < fmax(thing.width / 2 - 14, 2.0f);
  float piers = dashes(inwards - 0.6f, 9, 1.2f, blur) * inside(-above, blur) * off_road;
  float tone = (0.6f + 0.5f * inside(above + 0.8f, blur)) * (1 + 0.3f * noise(hit.across * 0.6f, hit.up, thing.seed));
  cover(pixel, weathered(&thing.seed) * tone, 0, fmax(deck, piers), hit.depth);
}

void prop(Look look, Thing thing, Hit hit, Pixel *pixel) {
  if (thing.kind == POST) post(look, thing, hit, pixel);
  else if (thing.kind == LAMP) lamp(look, thing, hit, pixel);
  else if (thing.kind == TREE) tree(look, thing, hit, pixel);
  else if (thing.kind == BUILDING) building(look, thing, hit, pixel);
  else if (thing.kind == BRIDGE) bridge(thing, hit, pixel);
  else road_sign(look, thing, hit, pixel);
}
