// The checks and the sizes of requests to a model of CTC.
#include "engine/ctc.h"

static bool check_candidates(const Model *model, const Request *request, Error *error) {
  const ModelSpec *spec = &model->spec;
  IdList all = request->target;
  int most = ctc_most_frames(&spec->ctc);
  if (!stack_exists(&spec->decoder) || (request->frames.reverses && !spec->ctc.reverse_layers))
    return FAIL_USAGE(error, "this model lacks the decoder to rescore with");
  if (request->features.width != spec->encoder.width || request->features.rows < 1 ||
      request->features.rows > most || !all.count || all.ids[all.count - 1] != -1)
    return FAIL_USAGE(error, "rescoring needs the encoder's output, and candidates");
  for (int i = 0, length = 0, count = 0; i < all.count; i++) {
    length = all.ids[i] == -1 ? 0 : length + 1;
    count += length == 0;
    if (all.ids[i] < -1 || all.ids[i] >= spec->ctc.units || length > most || count > MAX_BEAMS)
      return FAIL(error, "the candidates are too many, too long, or outside the vocabulary");
  }
  return true;
}

bool ctc_request_check(const Model *model, const Request *request, Error *error) {
  if (request->kind == REQUEST_RESCORE) return check_candidates(model, request, error);
  const CtcSpec *ctc = &model->spec.ctc;
  const Frames *asked = &request->frames;
  bool goes_on = request->kind == REQUEST_HEAR_ON;
  if (request->features.rows && request->features.width != ctc_step_width(ctc))
    return FAIL_USAGE(error, "this model's input is audio");
  if (asked->count < 1 || asked->count > min_int(ctc->units, MAX_BEAMS) || asked->chunk < 0 ||
      (asked->chunk && !ctc->filter_taps) || goes_on != (asked->past != NULL) ||
      (goes_on && !(ctc->causal && asked->chunk && asked->past->position % asked->chunk == 0)))
    return FAIL_USAGE(error, "this model cannot be heard in that way");
  int frames = ctc_frames(ctc, request->features.rows) + (goes_on ? asked->past->position : 0);
  return frames <= ctc_most_frames(ctc) ||
         FAIL(error, "the input is longer than %d seconds", CTC_LONGEST_SECONDS);
}

Need ctc_request_need(const Model *model, const Request *request) {
  if (request->kind == REQUEST_RESCORE)
    return (Need){.source = request->features.rows, .prompt = request->target.count};
  const Heard *past = request->frames.past;
  int frames = ctc_frames(&model->spec.ctc, request->features.rows) + (past ? past->count : 0);
  return (Need){.source = max_int(frames, 1), .tops = request->frames.count};
}
