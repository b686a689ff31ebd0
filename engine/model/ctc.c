#include "engine/model/model.h"

#include <sys/param.h>

enum { MOST_UNITS = 1 << 20, MOST_TAPS = 256 };
enum { LEAST_FRAME_SAMPLES = 80, MOST_FRAME_SAMPLES = CTC_RATE / 4, MOST_FRAME_ROWS = 1024 };

int ctc_step_width(const CtcSpec *ctc) { return MAX(ctc->bands, 1); }

int ctc_frame_stride(const CtcSpec *ctc) {
  int stride = 1;
  for (int i = 0; i < ctc->convolutions; i++) stride *= ctc->strides[i];
  return stride;
}

int64_t ctc_steps(const CtcSpec *ctc, int frames) {
  int64_t steps = frames;
  for (int i = ctc->convolutions; i-- > 0;) steps = (steps - 1) * ctc->strides[i] + ctc->taps[i];
  return steps;
}

static int64_t after(const CtcSpec *ctc, int convolutions, int64_t count) {
  for (int i = 0; i < convolutions; i++)
    count = count < ctc->taps[i] ? 0 : (count - ctc->taps[i]) / ctc->strides[i] + 1;
  return count;
}

int ctc_frames(const CtcSpec *ctc, int64_t steps) {
  return (int)after(ctc, ctc->convolutions, steps);
}

int ctc_bands_before(const CtcSpec *ctc, int index) {
  return ctc->bands ? (int)after(ctc, index, ctc->bands) : 1;
}

int ctc_inputs(const CtcSpec *ctc, int index) {
  int channels = index ? ctc->channels[index - 1] : 1;
  if (index == ctc->convolutions) return ctc_bands_before(ctc, index) * channels;
  return ctc->taps[index] * (ctc->bands ? ctc->taps[index] : 1) * channels;
}

static int frame_samples(const CtcSpec *ctc) {
  return ctc_frame_stride(ctc) * (ctc->bands ? CTC_BAND_HOP : 1);
}

double ctc_frame_seconds(const CtcSpec *ctc) { return (double)frame_samples(ctc) / CTC_RATE; }

int ctc_most_frames(const CtcSpec *ctc) {
  return CTC_LONGEST_SECONDS * CTC_RATE / frame_samples(ctc);
}

static bool within(int64_t value, int least, int most) { return value >= least && value <= most; }

static bool convolutions_fit(const CtcSpec *ctc) {
  if (!within(ctc->convolutions, 1, MOST_CONVOLUTIONS) || !within(ctc->bands, 0, MAX_SPEECH_BANDS))
    return false;
  int64_t samples = ctc->bands ? CTC_BAND_HOP : 1;
  for (int i = 0; i < ctc->convolutions; i++)
    if (!within(ctc->taps[i], 1, MOST_TAPS) || !within(ctc->strides[i], 1, ctc->taps[i]) ||
        !within(ctc->channels[i], 1, WIDEST_FILTER) ||
        (samples *= ctc->strides[i]) > MOST_FRAME_SAMPLES)
      return false;
  return samples >= LEAST_FRAME_SAMPLES && ctc_bands_before(ctc, ctc->convolutions) > 0 &&
         ctc_steps(ctc, 1) * (ctc->bands ? CTC_BAND_HOP : 1) <= CTC_RATE &&
         ctc_frame_stride(ctc) / ctc->strides[0] * ctc_bands_before(ctc, 1) <= MOST_FRAME_ROWS &&
         !(ctc->bands && ctc->norm != FRONT_NORM_NONE);
}

static bool is_plain(const StackSpec *stack) {
  static const LayerSpec PLAIN;
  for (int i = 0; i < MAX_LAYERS; i++)
    if (memcmp(&stack->layer[i], &PLAIN, sizeof PLAIN) != 0) return false;
  return stack->heads == stack->kv_heads && !stack->max_positions && !stack->position_offset;
}

static bool encoder_fits(const ModelSpec *spec) {
  const CtcSpec *ctc = &spec->ctc;
  int width = spec->encoder.width;
  if (spec->encoder.layers < 1 || !is_plain(&spec->encoder)) return false;
  if (ctc->filter_taps)
    return within(ctc->filter_taps, 1, MOST_TAPS) && (ctc->causal || ctc->filter_taps % 2) &&
           width <= WIDEST_FILTER && width % 2 == 0 && !ctc->position_groups && !spec->post_norm &&
           within(ctc->chunk, 0, ctc_most_frames(ctc));
  return within(ctc->position_groups, 1, MOST_POSITION_GROUPS) &&
         width % ctc->position_groups == 0 && within(ctc->position_taps, 1, MOST_TAPS) &&
         !ctc->chunk && !ctc->streams;
}

static bool decoders_fit(const Model *model) {
  const ModelSpec *spec = &model->spec;
  const CtcSpec *ctc = &spec->ctc;
  IdList ends = model->search.end_ids;
  if (!stack_exists(&spec->decoder)) return !ctc->reverse_layers;
  return ctc->filter_taps && spec->decoder.vocabulary == ctc->units && is_plain(&spec->decoder) &&
         spec->decoder.width == spec->encoder.width && within(ctc->reverse_layers, 0, MAX_LAYERS) &&
         ctc->reverse_weight >= 0 && ctc->reverse_weight <= 1 && ends.count == 1 &&
         within(ends.ids[0], 0, ctc->units - 1) &&
         within(model->search.start_id, 0, ctc->units - 1);
}

bool ctc_check(const Model *model, Error *error) {
  const ModelSpec *spec = &model->spec;
  const CtcSpec *ctc = &spec->ctc;
  if (!model_is_ctc(spec)) return true;
  if (!within(ctc->units, 2, MOST_UNITS) || !within(ctc->blank_id, 0, ctc->units - 1))
    return FAIL(error, "the model's units must be from 2 to %d, and one the blank", MOST_UNITS);
  if (model->label_count != ctc->units)
    return FAIL(error, "the model has %d units, but names for %d", ctc->units, model->label_count);
  if (!convolutions_fit(ctc))
    return FAIL(error,
                "the model's convolutions are out of range, or do not give a frame for every 5 to "
                "250 ms");
  if (!encoder_fits(spec) || spec->head || spec->languages || spec->image.patch ||
      spec->position_pad_id >= 0 || spec->causal_encoder)
    return FAIL(error, "the model's encoder is out of range, or not of a kind for CTC");
  return decoders_fit(model) || FAIL(error, "the model's decoder does not fit its encoder");
}
