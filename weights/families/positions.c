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

Rotation positions_read_rotation(Config *config) {
  const char *key = config_get(config, "rope_scaling") ? "rope_scaling" : "rope_parameters";
  const char *trained = "original_max_position_embeddings", *partial = "partial_rotary_factor";
  Rotation r = {.base = config_positive(config, "rope_theta", 10000), .factor = 1, .scale = 1};
  r.positions = config_size(config, "max_position_embeddings", 2048);
  r.trained_positions = config_size(config, trained, 0);
  if (config_number(config, partial, 1) != 1) config_refuse(config, partial);

  Config rope = config_enter(config, config_get(config, key), key);
  r.base = config_positive(&rope, "rope_theta", r.base);
  if (!r.trained_positions) r.trained_positions = config_size(&rope, trained, r.positions);
  if (config_number(&rope, partial, 1) != 1) config_refuse(&rope, partial);
  const char *type = config_string(&rope, "rope_type", config_string(&rope, "type", "default"));
  if (strcmp(type, "linear") == 0) {
    r.scaling = SCALING_LINEAR;
    r.factor = config_positive(&rope, "factor", REQUIRED);
  } else if (strcmp(type, "llama3") == 0) {
    read_llama3(&rope, &r);
  } else if (strcmp(type, "yarn") == 0) {
    read_yarn(&rope, &r);
  } else if (strcmp(type, "default") != 0 && strcmp(type, "dynamic") != 0) {
    // Dynamic scaling begins only past max_position_embeddings, where sequences end anyway.
    config_fail(&rope, "xfrun does not implement the rope_type '%.80s'", type);
  }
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

void positions_add_rotation(Import *import, const char *ours, const Rotation *r, int head_size) {
  if (head_size % 2 && !import->failed)
    import->failed = !FAIL(import->error, "a head of odd size, %d, cannot be rotated", head_size);
  float *frequencies = import_computed(import, ours, 1, head_size / 2);
  for (int pair = 0; frequencies && pair < head_size / 2; pair++) {
    float plain = 1 / powf((float)r->base, (float)(2 * pair) / (float)head_size);
    double share = slowed_share(r, pair, plain, head_size);
    frequencies[pair] = (float)(plain * (1 - share + share / r->factor));
  }
}
