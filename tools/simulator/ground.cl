// The road, its paint, and the land beside it.

// The road's cross-section where a ray is `depth` ahead.
typedef struct {
  float depth, along, offset, up, lane_width, beyond, road_width;
  int side;
} Place;

Place place_at(View view, Ray ray, float depth) {
  int i = min((int)(native_sqrt(divide(depth, view->knot[KNOTS - 1])) * (KNOTS - 1)), KNOTS - 2);
  float t = divide(depth - view->knot[i], view->knot[i + 1] - view->knot[i]);
  Place place;
  place.depth = depth;
  place.along = view->position + depth;
  place.offset = view->offset + ray.y * depth - mix(view->bend[i], view->bend[i + 1], t);
  place.up = view->height + ray.z * depth - mix(view->rise[i], view->rise[i + 1], t);
  place.lane_width = mix(view->lane_width[i], view->lane_width[i + 1], t);
  place.road_width = view->right_edge[i] - view->left_edge[i];
  place.side = place.offset > 0;
  place.beyond = place.side ? place.offset - mix(view->right_edge[i], view->right_edge[i + 1], t)
                            : mix(view->left_edge[i], view->left_edge[i + 1], t) - place.offset;
  return place;
}

float land_height(Look look, int side, float beyond) {
  return look->bank[side] * clamp(beyond - look->verge[side] - 1, 0.0f, look->bank_reach[side]);
}

// `blur` is the size of a pixel on the ground, across the road (x) and along it (y).
float3 asphalt(Look look, Place at, float2 blur) {
  uint seed = look->seed;
  float lanes = divide(at.offset, at.lane_width), in_lane = wrap(at.offset, at.lane_width), scale = look->blotch_scale;
  float tone = 1 + look->grit * fractal(at.offset * 9, at.along * 4, blur.y * 2, seed);
  tone += look->blotches * fractal(at.offset * scale * 1.5f, at.along * scale * 0.4f, blur.y * scale * 0.3f, seed + 3);
  tone += look->streaks * fractal(at.offset * 2.5f, at.along * 0.025f, blur.x * 2, seed + 6);
  tone += look->wheel_tracks * native_cos(in_lane * 3.7f) - look->oil_stain * bell(in_lane, 0.45f);
  tone *= 1 + look->lane_tones * (cell(lanes + 0.5f + look->seam_offset[0] / 4, at.along / 170, seed + 9) - 0.5f);
  tone *= 1 + look->joints * dashes(at.along, look->joint_period, 0.12f, blur.y);
  if (look->patches > 0) {
    float patch = cell(lanes * 2 + 0.1f, at.along * scale * 0.15f, seed + 10);
    tone *= patch < 0.12f ? 1 + look->patches * (patch * 14 - 1) : 1;
  }
  if (look->cracks > 0) {
    float contour = fractal(at.offset * 0.4f, at.along * 0.13f, 0.2f, seed + 11);
    tone *= 1 - look->cracks * stripe(contour, 0.014f, blur.x * 0.4f + blur.y * 0.1f);
  }
  for (int i = 0; i < 2; i++) {
    if (look->seams[i] == 0) continue;
    float ragged = noise(at.along * 0.9f, floor(lanes), seed + 14 + i);
    float from_seam = wrap(at.offset - look->seam_offset[i] + 0.04f * ragged - at.lane_width / 2, at.lane_width);
    tone *= 1 + look->seams[i] * (1 + ragged) * stripe(from_seam, look->seam_width[i], blur.x);
  }
  if (look->erased_lines != 0) {  // left by roadworks, and not quite parallel to the new ones
    float aside = at.offset - look->erased_offset + 1.5f * noise(at.along * 0.01f, 0, seed + 17);
    float drawn = seed & 4 ? 1 : dashes(at.along, 12, 3.5f, blur.y);
    tone *= 1 + look->erased_lines * drawn * stripe(wrap(aside, at.lane_width), 0.18f, blur.x);
  }
  if (look->tyre_marks > 0) {
    float aside = wrap(at.offset + 3 * noise(at.along * 0.025f, 0, seed + 18), 5);
    float pressed = saturate(5 * noise(at.along * 0.05f, floor(lanes), seed + 19));
    tone *= 1 - look->tyre_marks * pressed * stripe(fabs(aside) - 0.8f, 0.22f, blur.x + 0.05f);
  }
  return colour_of(look->asphalt) * tone;
}

float3 white_paint(Look look, Place at) {
  float retroreflection = 1 + look->night * fmin(at.depth / 25, 2.0f);
  return fmin(look->asphalt[1] + look->paint, 0.95f) * retroreflection * WHITE;
}

float3 paint_lines(Look look, Place at, float2 blur, float3 colour) {
  uint seed = look->seed;
  int outermost = MOST_LANES_BESIDE + (at.side ? look->lanes_beside[1] + 1 : -look->lanes_beside[0]);
  int line = (int)floor(divide(at.offset, at.lane_width) + 1) + MOST_LANES_BESIDE;
  line = at.side ? min(line, outermost) : max(line, outermost);
  float from_line = at.offset - (line - MOST_LANES_BESIDE - 0.5f) * at.lane_width;
  float period = look->dash_period[line], length = look->dash_length[line], along = at.along + look->dash_phase[line];

  // At an exit the edge line peels away, and short dashes or nothing go on in its place.
  float spread = clamp((at.along - look->exit_start[at.side]) * look->exit_slope[at.side], 0.0f, EXIT_WIDTH);
  if (line == outermost && spread > 0) {
    float outwards = at.side ? from_line : -from_line;
    if (outwards > spread / 2) {
      from_line = outwards - spread;
    } else if (spread < 0.8f * EXIT_WIDTH) {
      period = 2 + seed % 3;
      length = seed % 5 ? 1 : 0;
    }
  }

  float3 white = white_paint(look, at);
  float from_stripe = look->line_double[line] > 0 ? fabs(from_line) - look->line_double[line] : from_line;
  float share = look->line_strength[line] * stripe(from_stripe, look->line_width[line], blur.x);
  if (share > 0 && cell(along / 22, line, seed + 19) > look->paint_gaps) {
    float wear = 0.25f + 1.5f * fractal(along * 0.5f, from_line * 8, blur.y / 3, seed + 16);
    share *= saturate(1 - look->paint_wear * wear);
    if (length < period) colour *= 1 - look->dash_shadow * share * dashes(along - length, period, length, blur.y);
    float3 paint = white * (1 - look->line_yellow[line] * (float3)(0, 0.2f, 0.85f));
    colour = mix(colour, paint, share * dashes(along, period, length, blur.y));
  }
  if (look->studs > 0 && look->line_strength[line] > 0) {
    float size = 0.1f + look->night * at.depth / 400;
    float stud = stripe(from_line, size, blur.x) * dashes(along + period / 2, period, size * 2, blur.y);
    colour += look->studs * stud * white * (1 + look->night * square(at.depth / 12));
  }
  return colour;
}

// Lane lines, which stop at a junction; its stop lines and crossings; and arrows or lettering elsewhere.
float3 paint_road(Look look, Place at, float2 blur, float3 colour) {
  uint seed = look->seed;
  float from_junction = fabs(at.along - look->junction) - look->junction_length / 2, symbol = 0;
  if (from_junction > 0) colour = paint_lines(look, at, blur, colour);
  if (from_junction < 5) {
    float zebra = stripe(from_junction + 1.5f, 3, blur.y) * dashes(at.offset, 1, 0.5f, blur.x) * (seed & 1);
    symbol = zebra + stripe(from_junction - 1.5f, 0.45f, blur.y);
  } else if (look->symbols > 0) {
    float ahead = wrap(at.along, look->symbols), aside = wrap(at.offset, at.lane_width);
    float arrow = ahead > 0.5f ? fmax(1 - ahead / 2, 0.0f) : 0.18f;
    float lettering = 2.2f * (cell(aside * 7, ahead, seed) > 0.5f);
    symbol = stripe(ahead, 4, blur.y) * stripe(aside, seed & 2 ? arrow : lettering, blur.x);
  }
  return mix(colour, white_paint(look, at), symbol * look->line_strength[MOST_LANES_BESIDE]);
}

float3 land(Look look, Place at, float2 blur) {
  uint seed = look->seed + 20 + 20 * at.side;
  float scale = look->land_scale, footprint = fmin(blur.y, 12 * at.depth / FOCAL);
  float patches = fractal(at.beyond * 0.2f * scale, at.along * 0.04f * scale, blur.y * 0.02f, seed);
  float3 colour = mix(colour_of(look->land + 3 * at.side), colour_of(look->land + 6), saturate(patches * 4 + 0.2f));
  colour = mix(look->verge_tone[at.side] * (float3)(1.03f, 1, 0.93f), colour,
               inside(at.beyond - look->verge[at.side] * (1 + patches), 0.3f + blur.x));
  float texture = fractal(at.beyond * scale * 1.5f, at.along * scale * 0.5f, footprint * scale * 0.5f, seed + 3);
  texture += 0.7f * noise(native_log(1 + fabs(at.beyond)) * 6, at.along * 0.015f, seed + 6);
  colour *= 1 + look->land_texture * texture;
  if (look->side_road[at.side] > 0) {
    float across = at.beyond - look->side_road[at.side] - 4.5f;
    float lines =
        stripe(fabs(across) - 3.6f, 0.14f, blur.x) + stripe(across, 0.12f, blur.x) * dashes(at.along, 12, 3, blur.y);
    colour = mix(colour, colour_of(look->asphalt) * (1.1f + 0.15f * texture) + look->paint * lines,
                 stripe(across, 9, blur.x));
  }
  return colour;
}

// Snow, sand or earth from beside the road, which wheels sweep out of their tracks.
float3 under_ground_cover(Look look, Place at, float2 blur, float3 colour) {
  float swept = bell(fabs(wrap(at.offset, at.lane_width)) - 0.8f, 0.55f) * saturate(-at.beyond - 0.5f);
  float depth = fractal(at.offset * 1.6f, at.along * 0.12f, blur.x, look->seed + 61) + look->ground_cover - 0.65f;
  depth += 0.6f * saturate(1 + at.beyond / 2) - 0.6f * swept;
  return mix(colour, colour_of(look->land + 6), 0.85f * saturate(2.5f * depth));
}

// The share of the sun that trees, walls and poles beside the road keep off the ground.
float roadside_shade(Look look, Place at, float2 blur) {
  uint seed = look->seed + 63;
  float from_side = at.side == (look->shadow_slant[0] < 0) ? -at.beyond : at.road_width + at.beyond;
  float along = at.along + at.offset * look->shadow_slant[1], shade = 0;
  if (look->tree_shade > 0) {
    float leaves = fractal(at.offset * 0.3f, along * 0.17f, blur.y * 0.1f, seed);
    shade = saturate((leaves + 0.25f - 0.6f * divide(from_side, look->tree_shade)) * 9);
  }
  if (look->wall_shade > 0) {
    float reach = look->wall_shade * (seed & 1 ? 1 : 2 * cell(along / 25, 0, seed) - 0.4f);
    shade = fmax(shade, inside(reach - from_side, blur.x + 0.08f));
  }
  if (look->pole_shade > 0) shade = fmax(shade, dashes(along, look->pole_shade, 0.35f, blur.y + 0.1f));
  return shade;
}

float3 ground(Look look, View view, Ray ray, Place at) {
  uint seed = look->seed;
  Place further = place_at(view, ray, at.depth * 1.02f);
  float per_metre = native_recip(at.depth * 0.02f), pixel = at.depth / FOCAL;
  float depth_per_pixel = divide(pixel, fmax((at.up - further.up) * per_metre, 0.002f));
  float2 blur = (float2)(pixel + fabs(further.offset - at.offset) * per_metre * depth_per_pixel * 0.7f,
                         depth_per_pixel + fabs(view->speed) * look->shutter);

  float beyond = at.beyond;
  if (fabs(beyond) < 1.5f)
    beyond += look->ragged_edge[at.side] * fractal(at.along * 0.3f, beyond, blur.y * 0.2f, seed + 60);
  float off_road = inside(beyond, blur.x + 0.3f * look->ragged_edge[at.side]);
  off_road *= inside(fabs(at.along - look->junction) - look->junction_length / 2, blur.y);
  float3 colour = 0;
  if (off_road < 1) {
    colour = asphalt(look, at, blur);
    float past_lanes = fabs(at.offset) - (look->lanes_beside[at.side] + 0.5f) * at.lane_width;
    if (past_lanes > 0) {
      float strip = stripe(past_lanes - 0.5f, 0.35f, blur.x);
      colour *= 1 + look->shoulder_tones[at.side] - look->rumble_strips * strip * dashes(at.along, 0.6f, 0.3f, blur.y);
      if (look->hatching[at.side] > 0) {
        float bars = dashes(at.along + 1.5f * past_lanes, look->hatching[at.side], 0.6f, blur.y);
        colour = mix(colour, white_paint(look, at), bars * look->line_strength[MOST_LANES_BESIDE]);
      }
    }
    if (at.beyond < 0) colour = paint_road(look, at, blur, colour);
    if (look->ground_cover > 0) colour = under_ground_cover(look, at, blur, colour);
  }
  if (off_road > 0) colour = mix(colour, land(look, at, blur), off_road);
  if (look->shadow > 0) colour *= 1 - look->shadow * roadside_shade(look, at, blur) * (float3)(1, 0.96f, 0.85f);
  return colour;
}
