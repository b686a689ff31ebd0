#include "engine/model/model.h"

enum { MOST_POSITIONS = 1 << 14, MOST_ALIGNMENT_HEADS = 256 };

static bool within(int value, int least, int end) { return value >= least && value < end; }

static bool ids_fit(const Model *model) {
  const SpeechSpec *s = &model->spec.speech;
  IdList ends = model->search.end_ids;
  int special = s->untimed_id;
  return within(special, 1, model->spec.decoder.vocabulary - 1) && ends.count == 1 &&
         within(ends.ids[0], 0, special) && within(model->search.start_id, 0, special) &&
         within(s->silence_id, 1, special) && within(s->hint_id, 0, special) &&
         within(s->transcribe_id, 0, special) && within(s->translate_id, 0, special) &&
         within(s->first_language_id, 0, special) && within(s->language_id, 0, special) &&
         within(s->language_count, 0, special - s->first_language_id) && s->latest_start >= 0;
}

static bool heads_fit(const ModelSpec *spec) {
  IdList heads = spec->speech.alignment_heads;
  for (int i = 0; i < heads.count; i++)
    if (!within(heads.ids[i], 0, i % 2 ? spec->decoder.heads : spec->decoder.layers)) return false;
  return heads.count % 2 == 0 && heads.count <= 2 * MOST_ALIGNMENT_HEADS;
}

bool speech_check(const Model *model, Error *error) {
  const ModelSpec *spec = &model->spec;
  if (spec->encoder.input != INPUT_AUDIO)
    return !spec->speech.alignment_heads.count ||
           FAIL(error, "only a speech model has alignment heads");
  if (!within(spec->speech.bands, 8, MAX_SPEECH_BANDS + 1))
    return FAIL(error, "the model's mel bands must be from 8 to %d", MAX_SPEECH_BANDS);
  if (!within(spec->encoder.max_positions, 2, MOST_POSITIONS) || spec->encoder.position_offset ||
      !model_tensor(model, "encoder.positions") ||
      !within(spec->decoder.max_positions, 16, MOST_POSITIONS))
    return FAIL(error, "the model's positions do not suit speech");
  if (!ids_fit(model))
    return FAIL(error, "the model's special tokens are not laid out as Whisper's are");
  return heads_fit(spec) || FAIL(error, "the model's alignment heads are not among its heads");
}
