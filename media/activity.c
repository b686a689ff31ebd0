#include "media/activity.h"

#include "media/log_mel.h"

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

bool activity_find(const float *features, int frames, int bands, uint8_t *activity, Error *error) {
  float *level = calloc(3 * (size_t)frames + 1, sizeof *level);
  if (!level) return FAIL_MEMORY(error);
  float *background = level + frames, *risen = background + frames, loudest = 0;
  int rumble = bands / 25;  // under 150 Hz, a few bins hold all the power and it swings widely
  for (int group = 0; group < GROUPS; group++) {
    measure(features, frames, bands, MAX(group * bands / GROUPS, rumble),
            (group + 1) * bands / GROUPS, level, background);
    find_background(level, frames, background);
    for (int i = 0; i < frames; i++) {
      risen[i] += level[i] > RISE * background[i] ? level[i] : 0;
      loudest = MAX(loudest, risen[i]);
    }
  }
  for (int i = 0; i < frames; i++) activity[i] = (risen[i] > 0) + (risen[i] > FAINT * loudest);
  free(level);
  return true;
}

int activity_count(const uint8_t *activity, int frames, int first, int end, Activity least) {
  int count = 0;
  for (int i = MAX(first, 0); i < MIN(end, frames); i++) count += activity[i] >= least;
  return count;
}

// Frames that lie VOICE_LAG apart share few samples.
enum { VOICE_LAG = 2, VOICE_FRAMES = 12 };
// Of the likeness of frames. Noise reaches 0.28, whispered words 0.5 and spoken ones 0.8.
static const float VOICE = 0.3F;

static float peak_at(const float *feature, int reach) {
  return *feature - (feature[-reach] + feature[reach]) / 2;
}

// Correlates how far each band stands above those at `reach` on either side, from frame to frame.
static bool keeps_peaks(const float *features, int frames, int bands, int reach) {
  float products[VOICE_FRAMES] = {0}, squares[VOICE_FRAMES] = {0};
  int end = MIN(bands * 9 / 10, bands - reach);  // encoders cut off what is higher
  for (int frame = 0; frame + VOICE_LAG < frames; frame++, features += bands) {
    float product = 0, square = 0;
    for (int band = reach; band < end; band++) {
      float now = peak_at(features + band, reach);
      float later = peak_at(features + VOICE_LAG * bands + band, reach);
      product += now * later, square += (now * now + later * later) / 2;
    }
    products[frame % VOICE_FRAMES] = product, squares[frame % VOICE_FRAMES] = square;
    float excess = 0;
    for (int i = 0; i < VOICE_FRAMES; i++) excess += products[i] - VOICE * squares[i];
    if (frame + 1 >= VOICE_FRAMES && excess > 1e-3F) return true;
  }
  return false;
}

// The shorter reach finds harmonics, and the longer one formants.
bool activity_has_voice(const float *features, int frames, int bands) {
  return keeps_peaks(features, frames, bands, bands * 3 / 80) ||
         keeps_peaks(features, frames, bands, bands * 5 / 80);
}
