// Vehicles: an end and a flank, with proportions, paint and lamps drawn from each one's seed.

#define RUBBER (0.05f * WHITE)

typedef struct {
  float3 paint, glass;
  float sill, belt, taper;  // heights of the body's underside and of the windows' foot; how the cabin narrows
  float lamp_up, lamp_width, lamp_height;
} Body;

Body body_of(Thing thing, uint *state) {
  Body body;
  bool lorry = thing.kind == LORRY;
  float finish = draw(state, 0, 1);
  body.paint = finish < 0.3f    ? any_colour(state, 0.05f, 0.18f, 0.12f)
               : finish < 0.55f ? any_colour(state, 0.6f, 0.9f, 0.04f)
               : finish < 0.78f ? any_colour(state, 0.2f, 0.55f, 0.08f)
                                : any_colour(state, 0.15f, 0.45f, 0.8f);
  body.glass = any_colour(state, 0.04f, draw(state, 0.1f, 0.45f), 0.1f) * (float3)(0.9f, 1, 1.1f);
  body.sill = lorry ? draw(state, 0.5f, 1) : draw(state, 0.22f, 0.3f) + 0.08f * thing.kind;
  body.belt = lorry ? thing.height : thing.height * draw(state, 0.63f, 0.72f);
  body.taper = lorry ? 0 : thing.kind == CAR ? draw(state, 0.2f, 0.32f) : draw(state, 0.1f, 0.25f);
  bool upright = thing.kind == PICKUP || (thing.kind == VAN && draw(state, 0, 1) < 0.4f);
  body.lamp_width = upright || lorry ? draw(state, 0.12f, 0.25f) : draw(state, 0.25f, 0.55f);
  body.lamp_height = upright ? draw(state, 0.25f, 0.45f) : draw(state, 0.09f, 0.2f);
  body.lamp_up = thing.facing ? 0.72f : lorry ? body.sill + 0.15f : body.belt - draw(state, 0.08f, 0.25f);
  return body;
}

// A real vehicle's look changes as it drives through shade and reflections. That must not be taken for its motion.
float daylight_on(Look look, Thing thing, Hit hit) {
  float along = thing.position + hit.along + 3 * hit.up + hit.across * look->shadow_slant[0];
  float shade = saturate(10 * fractal(along * 0.03f, hit.across * 0.05f, 0, look->seed + 150) - 0.8f);
  return 1 - fmax(look->shadow, 0.35f) * shade;
}

float3 reflecting(Look look, Thing thing, Body body, Hit hit) {
  uint seed = thing.seed;
  float passing = thing.position * 0.2f * hash(seed, 5);
  float sheen = fractal((hit.across + hit.along) * 1.3f, hit.up * 6 + passing, hit.blur * 4, seed);
  float shoulder = bell(hit.up - body.belt + 0.05f, 0.12f) * hash(seed, 2);
  return body.paint * (0.65f + 0.35f * saturate(hit.up) + 0.6f * hash(seed, 3) * sheen) +
         colour_of(look->sky) * (0.25f * shoulder + 0.1f * fmax(sheen, 0.0f));
}

void vehicle_flank(Look look, Thing thing, Body body, Hit hit, Pixel *pixel) {
  float along = hit.along, blur = hit.blur, up = hit.up, share_along = divide(along, thing.length);
  float cabin_start = thing.kind == PICKUP ? 0.35f : 0;
  float cabin = saturate(fmin((share_along - cabin_start) * 12 + (thing.kind != CAR), (0.78f - share_along) * 6));
  float top = mix(body.belt, thing.height - 0.04f, cabin), radius = thing.kind == LORRY ? 0.5f : 0.34f;
  float from_axle = length((float2)(fabs(along - thing.length / 2) - thing.length * 0.3f, up - radius));
  float3 colour = reflecting(look, thing, body, hit) * (0.6f + 0.5f * hash(thing.seed, 4));
  float window = inside(up - body.belt, blur) * inside(top - 0.08f - up, blur) * (wrap(along, 1.1f) < 0.4f);
  colour = mix(mix(RUBBER, colour, inside(up - body.sill, blur)), body.glass, window);
  float wheel = inside(radius + 0.03f - from_axle, 2 * blur);
  colour = mix(colour, from_axle < radius * 0.6f ? 0.3f * WHITE : RUBBER, wheel);
  colour *= daylight_on(look, thing, hit);
  cover(pixel, colour, 0, fmax(wheel, inside(up - body.sill * 0.7f, blur) * inside(top - up, blur)), hit.depth);
}

void vehicle_end(Look look, Thing thing, Body body, Hit hit, uint *state, Pixel *pixel) {
  float x = fabs(hit.across), up = hit.up, blur = hit.blur, half_width = thing.width / 2;
  bool lorry = thing.kind == LORRY;
  float cabin = lorry ? 0 : saturate(divide(up - body.belt, thing.height - body.belt));
  float edge = half_width - body.taper * cabin - 0.05f * square(saturate(divide(body.sill + 0.2f - up, 0.2f)));
  float roof = thing.height - (lorry ? 0 : 0.1f * square(square(divide(x, edge))));
  float shell = inside(edge - x, blur) * inside(roof - up, blur) * inside(up - body.sill, blur);
  float tyre = lorry ? 0.55f : 0.25f;
  float wheels = box(x - half_width + tyre / 2 + 0.03f, up - body.sill / 2 - 0.05f, tyre, body.sill + 0.1f, blur);
  float underside = box(x, up - body.sill * 0.8f, thing.width - 0.1f, body.sill * 0.6f, blur);
  float mirrors = lorry ? 0 : box(x - half_width - 0.03f, up - body.belt - 0.06f, 0.14f, 0.11f, blur);

  float3 colour = reflecting(look, thing, body, hit);
  float bumper = body.sill + draw(state, 0.08f, 0.35f);
  colour = mix(colour, any_colour(state, 0.04f, thing.kind == PICKUP ? 0.6f : 0.2f, 0.05f),
               inside(bumper - up, blur) * draw(state, 0.3f, 1));
  colour *= 1 - draw(state, 0.1f, 0.6f) * stripe(up - bumper - draw(state, 0.05f, 0.25f), 0.05f, blur);
  float pillar = draw(state, 0.08f, 0.2f);
  if (lorry) {
    colour *= 1 - draw(state, 0, 0.5f) * dashes(hit.across, draw(state, 0.4f, 1.3f), 0.05f, blur);
    colour *= 1 - draw(state, 0, 0.5f) * (1 - inside(fmin(edge - x, roof - up) - 0.1f, blur));
    colour =
        mix(colour, any_colour(state, 0.1f, 0.6f, 0.7f), box(x, up - 2.2f, 1.4f, pillar * 6, blur) * (thing.seed & 1));
  } else {
    float window =
        inside(edge - pillar - x, blur) * inside(up - body.belt - 0.04f, blur) * inside(roof - 0.09f - up, blur);
    float mirrored = noise(hit.across * 4, up * 4 + thing.position * 0.15f, thing.seed);
    colour = mix(colour, body.glass * (0.8f + 0.6f * cabin + mirrored), window);
    float seats = box(x - 0.38f, cabin, 0.4f, 1.1f, blur);
    shell *= 1 - window * (1 - seats) * fmax(draw(state, -0.6f, 0.6f), 0.0f);  // clear glass shows what is beyond
    if (thing.kind == VAN && thing.seed % 11 == 0)
      colour *= 1 - 0.7f * inside(0.35f - length((float2)(x, up - 0.95f)), blur);
  }
  for (int trim = 0; trim < 3; trim++) {  // badges, handles, recesses, loads: whatever breaks up a real tail
    float aside = fmax(draw(state, -0.7f, 0.7f), 0.0f), level = draw(state, body.sill, thing.height);
    float share =
        box(x - aside, up - level, draw(state, 0.1f, aside > 0 ? 0.4f : 1.5f), draw(state, 0.03f, 0.18f), blur);
    float tone = square(draw(state, 0.1f, 0.85f));
    colour = mix(colour, tone * WHITE * (1 + look->night), share * draw(state, 0, 1));
  }
  float plate_up = draw(state, body.sill + 0.15f, fmin(body.belt - 0.2f, 1.1f));
  float plate = box(x, up - plate_up, thing.seed & 2 ? 0.31f : 0.52f, thing.seed & 2 ? 0.16f : 0.12f, blur);
  colour =
      mix(colour, draw(state, 0.35f, 0.85f) * (float3)(1, 1, thing.seed % 7 ? 1 : 0.3f) * (1 + 2 * look->night), plate);

  float from_lamp = x - half_width + body.lamp_width / 2 + 0.04f;
  float lamps = box(from_lamp, up - body.lamp_up, body.lamp_width, body.lamp_height, blur);
  float high_lamp = thing.braking && !lorry && !thing.facing ? box(x, up - roof + 0.1f, 0.3f, 0.05f, blur) : 0;
  colour = mix(colour, thing.facing ? 0.7f * WHITE : (float3)(draw(state, 0.2f, 0.5f), 0.06f, 0.06f), lamps);
  float dimmed = draw(state, 0.4f, 1) * (look->night || thing.seed % 5 == 0);
  float power = thing.facing ? dimmed * 3 : dimmed + thing.braking * draw(state, 0.3f, 1.2f);
  lamps *= 1 + (hit.across > 0) * draw(state, -0.4f, 0.2f);
  float3 light = power * (thing.facing ? (float3)(1, 0.97f, 0.85f) : (float3)(1, draw(state, 0.12f, 0.45f), 0.15f));
  if (hit.across * thing.indicator > 0) light += (float3)(1, thing.seed & 8 ? 0.6f : 0.2f, 0.1f);

  cover(pixel, RUBBER, 0, fmax(fmax(wheels, mirrors), underside), hit.depth);
  if (thing.seed % 9 == 0 && !lorry) {
    float roof_load = box(x, up - thing.height - 0.12f, draw(state, 0.5f, 1.4f), draw(state, 0.05f, 0.35f), blur);
    cover(pixel, any_colour(state, 0.05f, 0.6f, 0.2f), 0, roof_load, hit.depth);
  }
  cover(pixel, colour * daylight_on(look, thing, hit), light * (lamps + high_lamp), shell, hit.depth);
  float distance = length((float2)(from_lamp, up - body.lamp_up));
  float halo = 0.7f * bell(distance, 0.12f + 2 * blur) + 0.25f * bell(distance, 0.4f + 3 * blur);
  halo += look->wetness * 0.3f * bell(from_lamp, 0.25f) * bell(up + 0.8f, 0.9f);
  pixel->glow += light * look->bloom * halo;
}

void vehicle(Look look, Thing thing, Hit end, Hit flank, Pixel *pixel) {
  uint state = thing.seed;
  Body body = body_of(thing, &state);
  if (flank.flank) vehicle_flank(look, thing, body, flank, pixel);
  if (end.depth > 0.5f) vehicle_end(look, thing, body, end, &state, pixel);
}
