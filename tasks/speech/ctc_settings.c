#include "tasks/speech/ctc_settings.h"

#include <sys/param.h>

enum { USUAL_WIDTH = 10 };
static const double USUAL_CTC_WEIGHT = 0.5;

static bool was_wished(const Job *job, const char *name) {
  long index = wishes_find(name) - WISHES;
  while (job && !(job->given.wished >> index & 1)) job = job->parent;
  return job != NULL;
}

static bool has_beam(const Job *job) { return job_was_given(job, offsetof(Settings, beams)); }

static CtcMode choose_mode(const Job *job) {
  if (job->wishes.ctc) return job->wishes.ctc;
  if (stack_exists(&job->model->spec.decoder)) return CTC_RESCORE;
  return has_beam(job) ? CTC_BEAM : CTC_GREEDY;
}

CtcWishes ctc_read_wishes(const Job *job) {
  const CtcSpec *ctc = &job->model->spec.ctc;
  const Wishes *w = &job->wishes;
  CtcMode mode = choose_mode(job);
  int width = mode == CTC_GREEDY ? 1 : has_beam(job) ? job->settings.beams : USUAL_WIDTH;
  return (CtcWishes){MIN(width, ctc->units),
                     mode == CTC_RESCORE,
                     was_wished(job, "ctc_weight") ? w->ctc_weight : USUAL_CTC_WEIGHT,
                     was_wished(job, "reverse_weight") ? w->reverse_weight : ctc->reverse_weight,
                     w->chunk > 0 ? w->chunk : ctc->chunk,
                     was_wished(job, "left_chunks") ? w->left_chunks : -1};
}

static bool refuse_other_settings(const Job *job, Error *error) {
  for (const Setting *row = SETTINGS; row < SETTINGS + SETTING_COUNT && row->name; row++)
    if (row->offset != offsetof(Settings, beams) && row->offset != offsetof(Settings, seed) &&
        job_was_given(job, row->offset))
      return FAIL_USAGE(error, "`%s` is not for a model of CTC", row->name);
  if (job->wishes.to)
    return FAIL_USAGE(error, "a model of CTC cannot translate, so it takes no `to`");
  return !job->wishes.prefix || FAIL_USAGE(error, "a model of CTC takes no hint in `prefix`");
}

bool ctc_check_job(Job *job, Error *error) {
  const ModelSpec *spec = &job->model->spec;
  if (!refuse_other_settings(job, error) || !job_choose_search(job, error)) return false;
  job->writes_text = !job->wishes.ids;
  CtcWishes w = ctc_read_wishes(job);
  if (w.rescores && !stack_exists(&spec->decoder))
    return FAIL_USAGE(error, "`ctc=rescore` needs a decoder, which this model lacks");
  if (job->wishes.reverse_weight > 0 && !spec->ctc.reverse_layers)
    return FAIL_USAGE(error,
                      "`reverse_weight` needs a right-to-left decoder, which this model lacks");
  if (w.left_chunks >= 0 && !w.chunk) return FAIL_USAGE(error, "`left_chunks` needs `chunk`");
  return !w.chunk || spec->ctc.streams ||
         FAIL_USAGE(error, "`chunk` needs a model that was trained on chunks, such as WeNet's U2");
}

bool ctc_refuse_wishes(const Job *job, Error *error) {
  static const char *const NAMES[] = {"ctc", "chunk", "left_chunks", "ctc_weight",
                                      "reverse_weight"};
  for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++)
    if (was_wished(job, NAMES[i]))
      return FAIL_USAGE(error, "`%s` is for a model of CTC, such as WeNet or wav2vec2", NAMES[i]);
  return true;
}
