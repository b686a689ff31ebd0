#include "media/log_mel.h"

#include "media/spectrum.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { POINTS = 400, HALF = POINTS / 2, HOP = LOG_MEL_HOP, FRAMES_A_SHARE = 50 };
static const float LEAST_LOG = -10, RANGE = 8;

typedef struct {
  FilterBank bank;
  float hann[POINTS];
  int threads;
} Analyser;

// Slaney's scale is linear up to 1 kHz, which is 15 on it.
static double hertz(double mel) {
  return mel < 15 ? mel * 200 / 3 : 1000 * exp((mel - 15) * log(6.4) / 27);
}

static void analyser_make(Analyser *analyser, int bands) {
  double edges[MOST_BANDS + 2], places[HALF + 1];
  double top = 15 + 27 * log(LOG_MEL_RATE / 2000.0) / log(6.4);
  for (int i = 0; i < bands + 2; i++) edges[i] = hertz(top * i / (bands + 1));
  for (int i = 0; i <= HALF; i++) places[i] = (double)i * LOG_MEL_RATE / POINTS;
  filter_bank_make(&analyser->bank, POINTS, bands, edges, places, true);
  for (int i = 0; i < POINTS; i++)
    analyser->hann[i] = (float)(0.5 - 0.5 * cos(2 * M_PI * i / POINTS));
}

// Returns the greatest value, or NaN without memory.
static float analyse_share(const Analyser *analyser, const float *samples, int frames, float *out) {
  Transform *transform = transform_create(&analyser->bank);
  if (!transform) return NAN;
  int bands = analyser->bank.bands;
  float frame[POINTS], loudest = LEAST_LOG;
  for (; frames > 0; frames--, samples += HOP, out += bands) {
#pragma omp simd
    for (int i = 0; i < POINTS; i++) frame[i] = samples[i] * analyser->hann[i];
    transform_frame(transform, &analyser->bank, frame, out);
    for (int band = 0; band < bands; band++) {
      // log2f is the one that C libraries have made fast.
      out[band] = out[band] <= 1e-10F ? LEAST_LOG : log2f(out[band]) * (float)(M_LN2 / M_LN10);
      loudest = out[band] <= loudest ? loudest : isnan(out[band]) ? INFINITY : out[band];
    }
  }
  free(transform);
  return loudest;
}

static bool analyse(const Analyser *analyser, const float *samples, int frames, float *out,
                    float *loudest, Error *error) {
  float best = *loudest;
  bool ok = true;
#pragma omp parallel for schedule(dynamic) num_threads(analyser->threads) reduction(max : best) \
    reduction(&& : ok)
  for (int first = 0; first < frames; first += FRAMES_A_SHARE) {
    float own = analyse_share(analyser, samples + first * HOP, MIN(FRAMES_A_SHARE, frames - first),
                              out + first * analyser->bank.bands);
    ok = ok && !isnan(own);
    best = fmaxf(best, own);
  }
  *loudest = best;
  if (!ok) return FAIL_MEMORY(error);
  return isfinite(best) || FAIL(error, "the audio's samples are far outside the range of -1 to 1");
}

// Continues the samples past `edge` with their mirror image.
static void reflect(float *edge, int direction) {
  for (int i = 1; i <= HALF; i++) edge[direction * i] = edge[-direction * i];
}

// The samples that the next frames read. The first of those is centred on samples[HALF].
typedef struct {
  float *samples;
  int count;
  bool ended;
} Stretch;

// Holds at least a window more than it analyses at once, so that the end of the recording is known
// before the frames that reach past it.
static int stretch_room(int window) { return (window + 4) * HOP + POINTS; }

// Reads on, and gives the number of frames that can be computed.
static bool refill(LogMel *mel, Audio *audio, Stretch *s, int window, int *frames, Error *error) {
  bool first = mel->samples == 0;
  int wanted = stretch_room(window) - s->count, count = 0;
  if (!s->ended && !audio_read(audio, s->samples + s->count, wanted, &count, error)) return false;
  mel->samples += count, s->count += count;
  if (count < wanted && !s->ended) {
    int padded = first ? MAX(s->count, HALF + window * HOP) : s->count;
    memset(s->samples + s->count, 0, (size_t)(padded - s->count) * sizeof(float));
    reflect(s->samples + padded - 1, 1);
    s->count = padded + HALF;
    s->ended = true;
  }
  if (first) reflect(s->samples + HALF, -1);
  int64_t total = MAX(mel->samples / HOP, window);
  *frames = (int)MIN(total - mel->frames, window);
  return true;
}

static bool compute_all(LogMel *mel, Audio *audio, const Analyser *analyser, Stretch *s, int window,
                        float **spare, Error *error) {
  int frames;
  if (!refill(mel, audio, s, window, &frames, error)) return false;
  if (!mel->samples) return FAIL(error, "the file holds no samples");
  mel->held_frames = (int)MIN(frames, (mel->samples + HALF) / HOP + 1);
  if (!analyse(analyser, s->samples, mel->held_frames, mel->held, &mel->loudest, error))
    return false;
  for (;;) {
    mel->frames += frames;
    s->count -= frames * HOP;
    memmove(s->samples, s->samples + frames * HOP, (size_t)s->count * sizeof(float));
    if (!refill(mel, audio, s, window, &frames, error)) return false;
    if (!frames) return true;
    size_t row = (size_t)mel->bands * sizeof(float);
    if (!*spare && !(*spare = malloc(window * row))) return FAIL_MEMORY(error);
    if ((mel->rest.descriptor < 0 && !media_create(&mel->rest, error)) ||
        !analyse(analyser, s->samples, frames, *spare, &mel->loudest, error) ||
        !media_append(&mel->rest, *spare, frames * row, error))
      return false;
  }
}

bool log_mel_compute(LogMel *mel, Audio *audio, int bands, int window, int threads, Error *error) {
  size_t bytes = (size_t)window * (size_t)bands * sizeof(float);
  *mel = (LogMel){bands, .loudest = LEAST_LOG, .held = malloc(bytes), .rest.descriptor = -1};
  Analyser analyser = {.threads = threads};
  analyser_make(&analyser, bands);
  Stretch stretch = {malloc((size_t)(stretch_room(window) + HALF) * sizeof(float)), HALF};
  // Only a long recording needs this. Without it, glibc keeps a short one's pages for the next.
  float *spare = NULL;
  bool ok = mel->held && stretch.samples
                ? compute_all(mel, audio, &analyser, &stretch, window, &spare, error)
                : FAIL_MEMORY(error);
  free(stretch.samples);
  free(spare);
  return ok;
}

void log_mel_free(LogMel *mel) {
  if (mel->bands) media_close(&mel->rest);
  free(mel->held);
  mel->held = NULL;
}

float log_mel_silence(const LogMel *mel) {
  return (fmaxf(LEAST_LOG, mel->loudest - RANGE) + 4) / 4;
}

float log_mel_top(const LogMel *mel) { return (mel->loudest + 4) / 4; }

static void fill(float *values, int64_t first, int64_t end, float value) {
#pragma omp simd
  for (int64_t i = first; i < end; i++) values[i] = value;
}

bool log_mel_read(const LogMel *mel, int64_t first, int count, float padding, const float *lifts,
                  float *out, Error *error) {
  int64_t bands = mel->bands, row = bands * (int64_t)sizeof *out;
  int64_t held = MAX(MIN(mel->held_frames - first, count), 0);
  if (held) memcpy(out, mel->held + first * bands, (size_t)(held * row));
  int64_t stored = media_read(&mel->rest, (first + held - mel->held_frames) * row,
                              out + held * bands, mel->rest.size ? (count - held) * row : 0, error);
  if (stored < 0) return FAIL_IN(error, "a temporary file");
  int64_t known = held + stored / row, own = MAX(MIN(mel->frames - first, count), 0);
  for (int64_t i = 0; lifts && i < known * bands; i++) out[i] += lifts[i / bands];
  float floor = mel->loudest - RANGE;
#pragma omp simd
  for (int64_t i = 0; i < known * bands; i++) out[i] = (MAX(out[i], floor) + 4) / 4;
  fill(out, known * bands, own * bands, log_mel_silence(mel));
  fill(out, own * bands, count * bands, padding);
  return true;
}
