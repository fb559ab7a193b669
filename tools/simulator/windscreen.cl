// What moves with the car: the bonnet, the dashboard's reflection, dirt and rain on the glass, and the wiper.
// x and y are a pixel's slopes to the right and downwards.

// Rain at one point of the glass: how far it bends the ray, how much it clouds it, and whether the wiper is there.
typedef struct {
  float2 bend;
  float film, wiper;
} Water;

Water water_at(Look look, View view, float x, float y) {
  Water water = {(float2)(0), 0, 0};
  if (look->drops == 0) return water;
  // The blade takes a tenth of a second to pass, and leaves clean glass on which new drops gather.
  float wipes = divide(view->time - 0.2f * divide(x, 0.8f - y), look->wiper_period) + look->wiper_phase + 1;
  uint seed = look->seed + 140 + 3 * (uint)wipes;
  float2 at = (float2)(x, 0.75f * y) / look->drop_size;
  float gathered = look->drops * (0.3f + 0.7f * (wipes - floor(wipes)));
  water.film = smoothstep(0.0f, 0.2f, noise(at.x, at.y, seed) - 0.4f + 0.45f * gathered);
  float2 tilt = (float2)(noise(2 * at.x, 2 * at.y, seed + 1), noise(2 * at.x, 2 * at.y, seed + 2));
  water.bend = water.film * look->drop_size * 0.7f * tilt;
  water.wiper = stripe(wrap(wipes, 1) * look->wiper_period, 0.03f, 0.015f);
  return water;
}

float3 over_bonnet(Look look, View view, float x, float y, float3 colour) {
  uint seed = look->seed + 130;
  float below = y - look->bonnet_slope - look->bonnet_curve * x * x;
  if (below < -0.01f) return colour;
  float mirrored_sky = (seed & 1) * view->position * 0.1f;  // on a glossy bonnet, it slides by
  float gleam = look->gleam * fractal(x * 5, below * 70 - mirrored_sky, 0.4f, seed);
  float3 bonnet =
      colour_of(look->bonnet) * colour_of(look->ambient) * (1 + gleam) + colour_of(look->sky) * 0.6f * saturate(gleam);
  return mix(colour, bonnet, inside(below + 0.004f * noise(x * 20, 0, seed), 0.004f));
}

float3 through_windscreen(Look look, View view, float x, float y, Water water, float3 colour) {
  uint seed = look->seed + 133;
  colour = over_bonnet(look, view, x, y, colour);
  colour = mix(colour, 0.6f * colour_of(look->horizon) + 0.15f * colour_of(look->headlights), 0.3f * water.film);
  colour *= 1 - 0.85f * water.wiper;
  if (look->reflection > 0) {
    float dashboard = clamp(fractal(x * 7, y * 22, 0, seed) * look->reflection_edges, -0.4f, 0.4f);
    colour += look->reflection * look->ambient[1] * saturate(y * 6 + 0.3f) * (0.4f + dashboard);
  }
  if (look->dirt > 0)
    colour = mix(colour, 0.4f * colour_of(look->ambient),
                 look->dirt * saturate((noise(x * 45, y * 45, seed + 3) - 0.38f) * 7));
  return colour * native_recip(1 + look->vignette * (x * x + y * y));
}
