#include "media/activity.h"

#include "media/log_mel.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { GROUPS = 5, SMOOTHING = 4, SPAN = FRAMES_A_SECOND };  // the last two in frames
// Ratios of power. Steady noise of any colour stays under the first, 5 dB.
static const float RISE = 3.16F, FAINT = 1e-3F;

// 10 ^ (4 x), the power of a feature but for a factor, within 3%: a float's bits are nearly its
// logarithm.
static inline float power_of(float feature) {
  int32_t bits = (int32_t)((feature * 13.287712F + 126.957F) * (1 << 23));
  float power;
  memcpy(&power, &bits, sizeof power);
  return power;
}

static void measure(const float *features, int frames, int bands, int first, int end, float *out,
                    float *scratch) {
  for (int frame = 0; frame < frames; frame++, features += bands) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int band = first; band < end; band++) sum += power_of(MIN(features[band], 8));
    scratch[frame] = sum;
  }
  for (int frame = 0; frame < frames; frame++) {
    int from = MAX(frame - SMOOTHING, 0), to = MIN(frame + SMOOTHING + 1, frames);
    float sum = 0;
    for (int i = from; i < to; i++) sum += scratch[i];
    out[frame] = sum / (float)(to - from);
  }
}

// The highest level that is kept up for a whole span around each frame. Both passes double their
// reach, so that a span takes seven steps.
static void find_background(const float *level, int frames, float *out) {
  int span = MIN(SPAN, frames), starts = frames - span + 1;
  memcpy(out, level, (size_t)frames * sizeof *out);
  for (int reach = 1, step; reach < span; reach += step) {
    step = MIN(reach, span - reach);
    for (int i = 0; i + step < frames; i++) out[i] = MIN(out[i], out[i + step]);
  }
  memset(out + starts, 0, (size_t)(frames - starts) * sizeof *out);
  for (int reach = 1, step; reach < span; reach += step) {
    step = MIN(reach, span - reach);
    for (int i = frames - 1; i >= step; i--) out[i] = MAX(out[i], out[i - step]);
  }
}

// Frames that lie VOICE_LAG apart share few samples.
enum { VOICE_LAG = 2, VOICE_FRAMES = 12 };
// Of the likeness of frames. Noise reaches 0.28, whispered words and breaths 0.5 to 0.7, and spoken
// words 0.8.
static const float VOICE = 0.3F, SPOKEN = 0.7F;

static float peak_at(const float *feature, int reach) {
  return *feature - (feature[-reach] + feature[reach]) / 2;
}

// Correlates how far each band stands above those at `reach` on either side, in two frames. The
// result is positive if they are more alike than `likeness`.
static float excess(const float *frame, const float *other, int bands, int reach, float likeness) {
  int end = MIN(bands * 9 / 10, bands - reach);  // encoders cut off what is higher
  float product = 0, square = 0;
  for (int band = reach; band < end; band++) {
    float a = peak_at(frame + band, reach), b = peak_at(other + band, reach);
    product += a * b, square += (a * a + b * b) / 2;
  }
  return product - likeness * square;
}

// Returns the end of the first VOICE_FRAMES from `frame` on that are so alike, or 0.
static int find_kept_peaks(const float *features, int frame, int frames, int bands, int reach,
                           float likeness) {
  float recent[VOICE_FRAMES] = {0};
  for (int earliest = frame + VOICE_FRAMES; frame + VOICE_LAG < frames; frame++) {
    const float *row = features + frame * bands;
    recent[frame % VOICE_FRAMES] = excess(row, row + VOICE_LAG * bands, bands, reach, likeness);
    float sum = 0;
    for (int i = 0; i < VOICE_FRAMES; i++) sum += recent[i];
    if (frame + 1 >= earliest && sum > 1e-3F) return frame + 1;
  }
  return 0;
}

static int harmonic_reach(int bands) { return bands * 3 / 80; }
static int formant_reach(int bands) { return bands * 5 / 80; }

bool activity_has_voice(const float *features, int frames, int bands) {
  return find_kept_peaks(features, 0, frames, bands, harmonic_reach(bands), VOICE) ||
         find_kept_peaks(features, 0, frames, bands, formant_reach(bands), VOICE);
}

// Where all is 18 dB under the loudest and the vowels' mean 30 dB, that is lifted to 10 dB under
// it, and nothing past 4 dB. A speaker's own soft words are not so far down.
static const float QUIET = 0.016F, LIFTED = 0.1F, MOST_LIFTED = 0.4F, LEAST_GAIN = 100;
// In frames: what a loud sound keeps after and before it, and the consonants around a vowel.
enum { ECHO = 30, ONSET = 10, CONSONANTS = 30 };
enum { LEAST_VOWELS = 2 };  // of VOICE_FRAMES each

typedef struct {
  const float *features;
  int frames, bands;
  float *risen;  // in each frame, the power that stands out from the background
  float *lifts;
  float loudest;
} Levels;

// Goes by the vowels in [first, end), as a loud speaker's breath is as loud as a quiet one's word.
static void lift_voice(const Levels *l, int first, int end) {
  int vowels = 0, held = 0, from = end, to = first, reach = harmonic_reach(l->bands);
  float logarithms = 0;
  for (int at = first; (at = find_kept_peaks(l->features, at, end, l->bands, reach, SPOKEN));) {
    float power = l->risen[at - VOICE_FRAMES / 2];
    if (!power) continue;  // a hum
    vowels++, logarithms += logf(power);
    const float *row = l->features + at * l->bands;
    held += excess(row - VOICE_FRAMES * l->bands, row, l->bands, reach, SPOKEN) > 0;
    from = MIN(from, at - VOICE_FRAMES), to = at;
  }
  // Music keeps its pitch, and speech glides.
  if (vowels < LEAST_VOWELS || 2 * held > vowels) return;
  float gain = LIFTED * l->loudest / expf(logarithms / (float)vowels);
  if (gain < LEAST_GAIN) return;
  for (int i = MAX(from - CONSONANTS, first); i < MIN(to + CONSONANTS, end); i++) {
    float own = fminf(gain, MOST_LIFTED * l->loudest / fmaxf(l->risen[i], FLT_MIN));
    l->risen[i] *= own, l->lifts[i] = log10f(own);
  }
}

static void lift_voices(const Levels *l) {
  memset(l->lifts, 0, (size_t)l->frames * sizeof *l->lifts);
  for (int at = 0, end; at < l->frames; at = end + 1) {
    for (end = at; end < l->frames && l->risen[end] < QUIET * l->loudest;) end++;
    lift_voice(l, at ? at + ECHO : 0, end < l->frames ? end - ONSET : end);
  }
}

static float greatest(const float *values, int count) {
  float best = 0;
  for (int i = 0; i < count; i++) best = MAX(best, values[i]);
  return best;
}

bool activity_find(const float *features, int frames, int bands, float top, uint8_t *activity,
                   float *lifts, Error *error) {
  float *level = calloc(3 * (size_t)frames + 1, sizeof *level);
  if (!level) return FAIL_MEMORY(error);
  float *background = level + frames, *risen = background + frames;
  int rumble = bands / 25;  // under 150 Hz, a few bins hold all the power and it swings widely
  for (int group = 0; group < GROUPS; group++) {
    measure(features, frames, bands, MAX(group * bands / GROUPS, rumble),
            (group + 1) * bands / GROUPS, level, background);
    find_background(level, frames, background);
    for (int i = 0; i < frames; i++) risen[i] += level[i] > RISE * background[i] ? level[i] : 0;
  }
  // A window that is quiet throughout is lifted only when it comes close to the floor.
  float of_recording = MAX(greatest(risen, frames), power_of(MIN(top, 8)) / 10);
  lift_voices(&(Levels){features, frames, bands, risen, lifts, of_recording});
  float loudest = greatest(risen, frames);
  for (int i = 0; i < frames; i++) activity[i] = (risen[i] > 0) + (risen[i] > FAINT * loudest);
  free(level);
  return true;
}

int activity_count(const uint8_t *activity, int frames, int first, int end, Activity least) {
  int count = 0;
  for (int i = MAX(first, 0); i < MIN(end, frames); i++) count += activity[i] >= least;
  return count;
}
