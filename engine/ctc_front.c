// The convolutions before an encoder of CTC. A row holds the channels of one time and band, so each
// is a gather and a product. The early ones have many rows for a frame, so an input goes through
// them a block at a time, and each has a plan of its own.
#include "engine/ctc.h"

#include <math.h>
#include <stdlib.h>

enum { BLOCK_PASSES = 8 };  // the first convolution's rows, in those of a pass

// The projection is one too, which takes all bands of one time.
typedef struct {
  int taps, stride, band_taps;
  int in_bands, bands, in_channels;
  Plan *plan;
} Convolution;

struct Front {
  Engine *engine;
  const CtcSpec *ctc;
  int block;  // frames
  float *steps;
  Convolution convolutions[MOST_CONVOLUTIONS + 1];
  int32_t *places, *device_places;  // of the block's frames in the stream
  float *norm, *device_norm;        // each channel's factor, then each one's shift
  double *moments;
};

static int rows_for(const Front *f, int index, int frames) {
  int times = frames;
  for (int i = f->ctc->convolutions - 1; i > index; i--)
    times = (times - 1) * f->ctc->strides[i] + f->ctc->taps[i];
  return times * f->convolutions[index].bands;
}

static Convolution describe(const CtcSpec *ctc, int index) {
  int in_bands = ctc_bands_before(ctc, index), channels = index ? ctc->channels[index - 1] : 1;
  if (index == ctc->convolutions) return (Convolution){1, 1, in_bands, in_bands, 1, channels};
  return (Convolution){ctc->taps[index],
                       ctc->strides[index],
                       ctc->bands ? ctc->taps[index] : 1,
                       in_bands,
                       ctc_bands_before(ctc, index + 1),
                       channels};
}

// The first input row of each output row.
static const int32_t *make_index(Arena *arena, const Convolution *c, int rows, int capacity) {
  int32_t *index = arena_host(arena, (size_t)capacity, sizeof *index);
  for (int row = 0, time = 0, band = 0; index && row < capacity; row++) {
    index[row] = row < rows ? c->stride * (time * c->in_bands + band) : -1;
    if (++band == c->bands) band = 0, time++;
  }
  return arena_upload(arena, index, (size_t)capacity, sizeof *index);
}

// Returns how many ops it wrote. Neighbouring rows of `in` lie side by side.
static int gather(const Convolution *c, Rows in, const int32_t *index, Rows to, Op *ops) {
  int parts = c->band_taps == c->in_bands ? 1 : c->taps;
  int width = c->taps / parts * c->band_taps * c->in_channels;
  for (int i = 0; i < parts; i++)
    ops[i] = (Op){OP_MOVE, "gather",
                  .move = {rows_from_column(in, (int64_t)i * c->in_bands * c->in_channels),
                           rows_from_column(to, (int64_t)i * width), index, NULL, width}};
  return parts;
}

static int convolve(const Front *f, int index, Rows in, Rows out, Op *ops) {
  const CtcNetwork *own = f->engine->network.ctc;
  FilterOp norm = {out, out, f->ctc->channels[index], .tap_count = 1,
                   .activation = f->ctc->front_activation};
  bool over_time = index == 0 && f->ctc->norm == FRONT_NORM_TIME;
  if (over_time) norm.taps = f->device_norm, norm.bias = f->device_norm + norm.width;
  if (f->ctc->norm == FRONT_NORM_CHANNELS) norm.norm = own->norms[index];
  bool normed = over_time || norm.norm.kind != NORM_NONE;
  ops[0] = product_op("convolution", in, (Norm){0}, own->convolutions[index],
                      normed ? ACTIVATION_NONE : norm.activation, out);
  ops[1] = (Op){OP_FILTER, "convolution norm", .filter = norm};
  return 1 + normed;
}

static int project(const Front *f, Rows in, Rows out, Rows stream, Op *ops) {
  const CtcNetwork *own = f->engine->network.ctc;
  int last = f->ctc->convolutions, width = f->engine->model->spec.encoder.width;
  ops[0] =
      product_op("projection", in, own->norms[last], own->convolutions[last], ACTIVATION_NONE, out);
  ops[1] = (Op){OP_MOVE, "place", .move = {out, stream, NULL, f->device_places, width}};
  return 2;
}

// Returns its output. A norm reads fp32, so the input of the projection's is that.
static Rows compile(Front *f, Arena *arena, int index, Rows in, Rows stream) {
  const CtcSpec *ctc = f->ctc;
  Convolution *c = &f->convolutions[index];
  int rows = rows_for(f, index, f->block), capacity = arena->backend->calls->round_count(rows);
  bool projects = index == ctc->convolutions;
  bool normed = index + 1 == ctc->convolutions && f->engine->network.ctc->norms[index + 1].kind;
  Rows out = {NULL, projects ? stream.stride : ctc->channels[index],
              projects || normed ? DTYPE_F32 : arena->backend->type};
  out.data = arena_device(arena, (size_t)capacity, (size_t)out.stride * dtype_size(out.type));
  Rows gathered = arena_rows(arena, capacity, ctc_inputs(ctc, index), in.type);
  const int32_t *starts = make_index(arena, c, rows, capacity);
  Op *ops = arena_host(arena, (size_t)c->taps + 2, sizeof *ops);
  if (!ops) return out;
  int count = gather(c, in, starts, gathered, ops);
  count += projects ? project(f, gathered, out, stream, ops + count)
                    : convolve(f, index, gathered, out, ops + count);
  c->plan = arena_plan(arena, ops, count, (Extent){capacity, 1, 1});
  return out;
}

Front *front_create(Engine *engine, Arena *arena, int longest, Rows stream) {
  Front *f = arena_host(arena, 1, sizeof *f);
  if (!f) return NULL;
  const CtcSpec *ctc = &engine->model->spec.ctc;
  *f = (Front){engine, ctc};
  for (int i = 0; i <= ctc->convolutions; i++) f->convolutions[i] = describe(ctc, i);
  int frame_rows = rows_for(f, 0, 2) - rows_for(f, 0, 1);
  f->block = min_int(longest, 1 + BLOCK_PASSES * arena->backend->limits.pass_rows / frame_rows);
  size_t places = (size_t)arena->backend->calls->round_count(f->block);
  f->places = arena_host(arena, places, sizeof *f->places);
  f->device_places = arena_device(arena, places, sizeof *f->places);
  f->norm = arena_host(arena, 2 * (size_t)ctc->channels[0], sizeof *f->norm);
  f->device_norm = arena_device(arena, 2 * (size_t)ctc->channels[0], sizeof *f->norm);
  f->moments = arena_host(arena, ((size_t)ctc->taps[0] + 1) * ctc->taps[0], sizeof *f->moments);
  f->steps =
      arena_device(arena, (size_t)ctc_steps(ctc, f->block) * ctc_step_width(ctc), sizeof(float));
  Rows rows = {f->steps, 1, DTYPE_F32};
  for (int i = 0; i <= ctc->convolutions; i++) rows = compile(f, arena, i, rows, stream);
  return f;
}

// The mean of the first convolution's windows, then their covariance.
static void measure_windows(const CtcSpec *ctc, Features input, double *means) {
  int taps = ctc->taps[0], count = (input.rows - taps) / ctc->strides[0] + 1;
  double *products = means + taps;
  memset(means, 0, ((size_t)taps + 1) * taps * sizeof *means);
  for (int w = 0; w < count; w++) {
    const float *x = input.values + (size_t)w * ctc->strides[0];
    for (int i = 0; i < taps; i++) {
      means[i] += x[i];
      for (int j = 0; j <= i; j++) products[i * taps + j] += (double)x[i] * x[j];
    }
  }
  for (int i = 0; i < taps; i++) {
    means[i] /= count;
    for (int j = 0; j <= i; j++)
      products[j * taps + i] = products[i * taps + j] =
          products[i * taps + j] / count - means[i] * means[j];
  }
}

// A channel is linear in the samples, so its mean and variance over time follow from theirs, and no
// block needs another's output.
static bool put_norm(Front *f, Features input, Error *error) {
  const CtcNetwork *own = f->engine->network.ctc;
  int taps = f->ctc->taps[0], channels = f->ctc->channels[0];
  measure_windows(f->ctc, input, f->moments);
  for (int c = 0; c < channels; c++) {
    const float *weights = own->first_weights + (size_t)c * taps;
    double mean = 0, variance = 0;
    for (int i = 0; i < taps; i++) {
      mean += weights[i] * f->moments[i];
      for (int j = 0; j < taps; j++)
        variance += weights[i] * f->moments[(i + 1) * taps + j] * weights[j];
    }
    f->norm[c] = (float)(own->first_scale[c] / sqrt(fmax(variance, 0) + FRONT_EPSILON));
    f->norm[channels + c] = (float)(own->first_shift[c] - mean * f->norm[c]);
  }
  Backend *backend = f->engine->backend;
  return backend->calls->put(backend, f->device_norm, f->norm, 2 * (size_t)channels * sizeof(float),
                             error);
}

static bool run_block(Front *f, const float *steps, int frames, int first_row, Error *error) {
  Backend *backend = f->engine->backend;
  const BackendCalls *calls = backend->calls;
  size_t floats = (size_t)ctc_steps(f->ctc, frames) * ctc_step_width(f->ctc);
  int rows = calls->round_count(frames);
  for (int i = 0; i < rows; i++) f->places[i] = i < frames ? first_row + i : -1;
  bool ok = calls->put(backend, f->steps, steps, floats * sizeof *steps, error) &&
            calls->put(backend, f->device_places, f->places, rows * sizeof *f->places, error);
  for (int i = 0; ok && i <= f->ctc->convolutions; i++)
    ok = engine_run(f->engine, f->convolutions[i].plan,
                    (Extent){calls->round_count(rows_for(f, i, frames)), 1, 1}, RUN_PASS, error);
  return ok;
}

bool front_run(Front *f, Features input, int first_row, Error *error) {
  int frames = ctc_frames(f->ctc, input.rows);
  size_t frame_floats = (size_t)ctc_frame_stride(f->ctc) * input.width;
  bool ok = !frames || f->ctc->norm != FRONT_NORM_TIME || put_norm(f, input, error);
  for (int first = 0; ok && first < frames; first += f->block)
    ok = run_block(f, input.values + first * frame_floats, min_int(frames - first, f->block),
                   first_row + first, error);
  return ok;
}
