#include "tasks/speech/ctc_pieces.h"

#include "media/pause.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

// These models were trained on utterances of up to about 20 seconds.
enum { EARLIEST_CUT = 10 * CTC_RATE, LATEST_CUT = 25 * CTC_RATE };

void ctc_pieces_begin(CtcPieces *p, const Model *model) {
  *p = (CtcPieces){model, .later.descriptor = -1};
  if (!model->spec.ctc.bands) return;
  fbank_make(&p->fbank, model->spec.ctc.bands);
  tensor_read_rows(model_tensor(model, "encoder.feature_mean"), 0, 1, p->means);
  tensor_read_rows(model_tensor(model, "encoder.feature_scale"), 0, 1, p->scales);
}

void ctc_pieces_free(CtcPieces *p) {
  if (p->model) media_close(&p->later);
  free(p->samples);
  free(p->features);
  p->samples = p->features = NULL;
}

static int steps_of(const CtcPieces *p, int samples) {
  return p->model->spec.ctc.bands ? fbank_frames(samples) : samples;
}

static size_t feature_bytes(const CtcPieces *p, int samples) {
  return (size_t)steps_of(p, samples) * ctc_step_width(&p->model->spec.ctc) * sizeof(float);
}

static void standardize(float *samples, int count) {
  double sum = 0, squares = 0;
  for (int i = 0; i < count; i++) sum += samples[i];
  double mean = sum / count;
  for (int i = 0; i < count; i++) squares += (samples[i] - mean) * (samples[i] - mean);
  double factor = 1 / sqrt(squares / count + 1e-7);
  for (int i = 0; i < count; i++) samples[i] = (float)((samples[i] - mean) * factor);
}

static bool make_room(CtcPieces *p, int samples, Error *error) {
  const CtcSpec *ctc = &p->model->spec.ctc;
  free(p->features);
  p->features = malloc(feature_bytes(p, samples) + 1);
  p->input = (Features){p->features, steps_of(p, samples), ctc_step_width(ctc)};
  return p->features || FAIL_MEMORY(error);
}

// Of the first so many samples. WeNet's features would hide an overflow behind its ReLU.
static bool compute(const CtcPieces *p, int samples, float *out, Error *error) {
  const CtcSpec *ctc = &p->model->spec.ctc;
  if (!ctc->bands) {
    memcpy(out, p->samples, feature_bytes(p, samples));
    if (ctc->normalizes) standardize(out, samples);
    return true;
  }
  size_t count = feature_bytes(p, samples) / sizeof *out;
  if (!fbank_compute(&p->fbank, p->samples, steps_of(p, samples), out, error)) return false;
  for (float *row = out; row < out + count; row += ctc->bands)
    for (int i = 0; i < ctc->bands; i++) row[i] = (row[i] - p->means[i]) * p->scales[i];
  return floats_are_finite(out, count) || FAIL(error,
                                               "the features are not finite: the audio is far too "
                                               "loud, or the model's statistics are damaged");
}

static bool fill(CtcPieces *p, Audio *audio, int room, Error *error) {
  int wanted = room - p->sample_count, count = 0;
  if (!p->samples && !(p->samples = malloc((size_t)room * sizeof *p->samples)))
    return FAIL_MEMORY(error);
  if (!p->ended && !audio_read(audio, p->samples + p->sample_count, wanted, &count, error))
    return false;
  p->ended = count < wanted;
  p->sample_count += count;
  p->samples_read += count;
  return p->samples_read || FAIL(error, "the file holds no samples");
}

static void drop(CtcPieces *p, int samples) {
  p->sample_count -= samples;
  memmove(p->samples, p->samples + samples, (size_t)p->sample_count * sizeof *p->samples);
}

static bool put_aside(CtcPieces *p, int samples, Error *error) {
  float *features = malloc(feature_bytes(p, samples) + 1);
  bool ok = (features || FAIL_MEMORY(error)) && compute(p, samples, features, error) &&
            (p->later.descriptor >= 0 || media_create(&p->later, error)) &&
            media_append(&p->later, &samples, sizeof samples, error) &&
            media_append(&p->later, features, feature_bytes(p, samples), error);
  free(features);
  return ok;
}

bool ctc_pieces_read(CtcPieces *p, Audio *audio, bool whole, Error *error) {
  int room = (whole ? CTC_LONGEST_SECONDS : LONGEST_PIECE_SECONDS) * CTC_RATE + 1;
  do {
    if (!fill(p, audio, room, error)) return false;
    if (whole && !p->ended)
      return FAIL(error, "with `raw` a recording is never cut, so it may last %d seconds at most",
                  CTC_LONGEST_SECONDS);
    int samples = p->ended ? p->sample_count : pause_find(p->samples, EARLIEST_CUT, LATEST_CUT);
    if (p->end ? !put_aside(p, samples, error)
               : !make_room(p, samples, error) || !compute(p, samples, p->features, error))
      return false;
    if (!p->end) p->end = samples;
    drop(p, samples);
  } while (p->sample_count);
  free(p->samples);
  p->samples = NULL;
  return true;
}

static bool read_back(CtcPieces *p, void *to, size_t bytes, Error *error) {
  int64_t count = media_read(&p->later, p->offset, to, (int64_t)bytes, error);
  p->offset += (int64_t)bytes;
  if (count >= 0 && count < (int64_t)bytes) return FAIL(error, "a temporary file was cut off");
  return count >= 0 || FAIL_IN(error, "a temporary file");
}

bool ctc_pieces_next(CtcPieces *p, Error *error) {
  int samples = 0;
  if (!read_back(p, &samples, sizeof samples, error)) return false;
  p->start = p->end;
  p->end += samples;
  return make_room(p, samples, error) &&
         read_back(p, p->features, feature_bytes(p, samples), error);
}

bool ctc_pieces_read_chunk(CtcPieces *p, Audio *audio, int frames, Error *error) {
  const CtcSpec *ctc = &p->model->spec.ctc;
  int room = ((int)ctc_steps(ctc, frames) - 1) * FBANK_HOP + FBANK_WINDOW;
  if (!fill(p, audio, room, error) || !make_room(p, p->sample_count, error) ||
      !compute(p, p->sample_count, p->features, error))
    return false;
  int passed = p->ended ? p->sample_count : frames * ctc_frame_stride(ctc) * FBANK_HOP;
  p->start = p->end;
  p->end += passed;
  drop(p, passed);
  return true;
}
