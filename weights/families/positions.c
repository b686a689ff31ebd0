#include "weights/families/positions.h"

#include <math.h>
#include <string.h>

void positions_add_marian_sinusoids(Import *import, const char *ours, const StackSpec *stack) {
  int64_t width = stack->width, sines = (width + 1) / 2;
  float *table = import_computed(import, ours, stack->max_positions, width);
  for (int64_t i = 0; table && i < sines; i++) {
    double period = pow(10000, 2.0 * (double)i / (double)width);
    for (int position = 0; position < stack->max_positions; position++) {
      double sine, cosine;
      sincos(position / period, &sine, &cosine);
      table[position * width + i] = (float)sine;
      if (sines + i < width) table[position * width + sines + i] = (float)cosine;
    }
  }
}

void positions_add_fairseq_sinusoids(Import *import, const char *ours, const StackSpec *stack,
                                     int32_t pad_id) {
  int64_t width = stack->width, half = width / 2;
  int rows = stack->position_offset + stack->max_positions;
  float *table = import_computed(import, ours, rows, width);
  float step = half > 1 ? (float)(-log(10000) / (double)(half - 1)) : 0;
  for (int64_t i = 0; table && i < half; i++) {
    float frequency = expf((float)i * step);
    for (int row = 0; row < rows; row++)
      if (row != pad_id)
        sincosf((float)row * frequency, &table[row * width + i], &table[row * width + half + i]);
  }
}

static double yarn_gain(double factor, double weight) {
  return factor <= 1 ? 1 : 0.1 * weight * log(factor) + 1;
}

static void read_yarn(Config *rope, Rotation *r) {
  r->scaling = SCALING_YARN;
  r->factor = config_positive(rope, "factor", (double)r->positions / r->trained_positions);
  r->slow_turns = config_positive(rope, "beta_slow", 1);
  r->fast_turns = config_positive(rope, "beta_fast", 32);
  r->whole_pairs = config_flag(rope, "truncate", true);
  double own = config_number(rope, "mscale", 0), all = config_number(rope, "mscale_all_dim", 0);
  double gain = own != 0 && all != 0 ? yarn_gain(r->factor, own) / yarn_gain(r->factor, all)
                                     : yarn_gain(r->factor, 1);
  r->scale = config_positive(rope, "attention_factor", gain);
  // Qwen2's users turn YaRN on without raising max_position_embeddings.
  r->positions = (int)fmax(r->positions, fmin(r->factor * r->trained_positions, 1 << 24));
}

static void read_llama3(Config *rope, Rotation *r) {
  r->scaling = SCALING_LLAMA3;
  r->factor = config_positive(rope, "factor", REQUIRED);
  r->slow_turns = config_positive(rope, "low_freq_factor", REQUIRED);
  r->fast_turns = config_positive(rope, "high_freq_factor", REQUIRED);
}

static void read_long(Config *rope, Rotation *r) {
  static const char *const KEYS[] = {"short_factor", "long_factor"};
  static const char *const UNUSED[] = {"short_mscale", "long_mscale", NULL};
  r->scaling = SCALING_LONG;
  config_refuse_if_set(rope, UNUSED);
  double factor = config_positive(rope, "factor", (double)r->positions / r->trained_positions);
  r->scale = config_positive(rope, "attention_factor",
                             factor > 1 ? sqrt(1 + log(factor) / log(r->trained_positions)) : 1);
  for (int i = 0; i < 2; i++) {
    r->divisors[i] = config_get(rope, KEYS[i]);
    bool right = json_array_size(r->divisors[i]) > 0;
    for (size_t pair = 0; pair < json_array_size(r->divisors[i]); pair++)
      right &= json_number_value(json_array_get(r->divisors[i], pair)) >= 1e-6;
    if (!right) config_fail(rope, "%s must be a list of numbers above 0", KEYS[i]);
  }
}

static void read_scaling(Config *rope, Rotation *r, RotationKeys keys) {
  const char *type = config_string(rope, "rope_type", config_string(rope, "type", "default"));
  if (keys.as_phi && (strcmp(type, "su") == 0 || strcmp(type, "yarn") == 0)) type = "longrope";
  if (strcmp(type, "linear") == 0) {
    r->scaling = SCALING_LINEAR;
    r->factor = config_positive(rope, "factor", REQUIRED);
  } else if (strcmp(type, "llama3") == 0) {
    read_llama3(rope, r);
  } else if (strcmp(type, "yarn") == 0) {
    read_yarn(rope, r);
  } else if (strcmp(type, "longrope") == 0) {
    read_long(rope, r);
  } else if (strcmp(type, "dynamic") == 0) {
    // Without an alpha it begins only past max_position_embeddings, where sequences end anyway.
    if (config_number(rope, "alpha", 0) != 0) r->alpha = config_positive(rope, "alpha", REQUIRED);
    if (r->alpha != 1 && !keys.takes_alpha) config_refuse(rope, "alpha");
  } else if (strcmp(type, "default") != 0) {
    config_fail(rope, "xfrun does not implement the rope_type '%.80s'", type);
  }
}

static void read_share(Config *config, Rotation *r, RotationKeys keys) {
  const char *key = "partial_rotary_factor";
  r->share = config_positive(config, key, r->share);
  if (r->share > 1 || (r->share < 1 && !keys.as_phi)) config_refuse(config, key);
}

Rotation positions_read_rotation(Config *config, RotationKeys keys) {
  const char *trained = "original_max_position_embeddings";
  Rotation r = {.factor = 1, .scale = 1, .share = 1, .alpha = 1};
  r.base = config_positive(config, keys.base_key ? keys.base_key : "rope_theta", 10000);
  r.positions = config_size(config, "max_position_embeddings", 2048);
  r.trained_positions = config_size(config, trained, 0);
  read_share(config, &r, keys);

  Config own = config_enter(config, config_get(config, "rope_parameters"), "rope_parameters");
  if (keys.layer_type && (config_get(&own, "rope_type") || config_get(&own, "rope_theta")))
    config_fail(&own, "rope_parameters must have an entry for each type of layer");
  if (keys.layer_type) own = config_enter(&own, config_get(&own, keys.layer_type), keys.layer_type);
  json_t *older = keys.unscaled ? NULL : config_get(config, "rope_scaling");
  // The older key replaces the newer, but only adds to the entry for a type of layer.
  if (!older || keys.layer_type) r.base = config_positive(&own, "rope_theta", r.base);
  Config rope = older ? config_enter(&own, older, "rope_scaling") : own;
  r.base = config_positive(&rope, "rope_theta", r.base);
  if (!r.trained_positions) r.trained_positions = config_size(&rope, trained, r.positions);
  read_share(&rope, &r, keys);
  read_scaling(&rope, &r, keys);
  config_leave(config, &rope);
  return r;
}

static double clamp_to_unit(double value) { return fmin(fmax(value, 0), 1); }

// The pair, as a real number, that turns so many times over the trained positions.
static double pair_with_turns(const Rotation *r, double turns, int head_size) {
  return head_size * log(r->trained_positions / (turns * 2 * M_PI)) / (2 * log(r->base));
}

// From 0 for a pair that keeps its frequency to 1 for one that is slowed by the whole factor.
static double slowed_share(const Rotation *r, int pair, double frequency, int head_size) {
  if (r->scaling == SCALING_LLAMA3) {
    double turns = r->trained_positions * frequency / (2 * M_PI);
    return clamp_to_unit((r->fast_turns - turns) / (r->fast_turns - r->slow_turns));
  }
  if (r->scaling != SCALING_YARN) return r->scaling == SCALING_LINEAR;
  double first = pair_with_turns(r, r->fast_turns, head_size);
  double last = pair_with_turns(r, r->slow_turns, head_size);
  first = fmax(r->whole_pairs ? floor(first) : first, 0);
  last = fmin(r->whole_pairs ? ceil(last) : last, head_size - 1);
  return clamp_to_unit((pair - first) / (first == last ? 0.001 : last - first));
}

static float frequency_of(const Rotation *r, int row, int pair, int size) {
  double base = r->alpha == 1 ? r->base : r->base * pow(r->alpha, size / (size - 2.0));
  float period = powf((float)base, (float)(2 * pair) / (float)size), plain = 1 / period;
  if (r->scaling == SCALING_LONG)
    return 1 / ((float)json_number_value(json_array_get(r->divisors[row], (size_t)pair)) * period);
  double share = slowed_share(r, pair, plain, size);
  return (float)(plain * (1 - share + share / r->factor));
}

void positions_add_rotations(Import *import, const char *ours, const Rotation *r, int count,
                             int head_size) {
  if (import->failed) return;
  int size = (int)(head_size * r->share), pairs = size / 2;
  bool is_long = r->scaling == SCALING_LONG;
  if (size % 2 || size == 0)
    import->failed = !FAIL(import->error, "a head of odd size, %d, cannot be rotated", size);
  for (int i = 0; is_long && i < 2; i++)
    if (json_array_size(r->divisors[i]) != (size_t)pairs)
      import->failed =
          !FAIL(import->error, "short_factor and long_factor must have %d numbers each", pairs);
  int rows = is_long ? 2 : count;
  float *frequencies = import_computed(import, ours, rows, pairs);
  for (int row = 0; frequencies && row < rows; row++)
    for (int pair = 0; pair < pairs; pair++)
      frequencies[row * pairs + pair] = frequency_of(is_long ? r : r + row, row, pair, size);
}
