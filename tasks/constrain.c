#include "tasks/constrain.h"

typedef struct {
  const char *name;
  size_t offset;
} Source;

static const Source SOURCES[] = {
    [CONSTRAINT_SCHEMA] = {"json_schema", offsetof(Settings, json_schema)},
    [CONSTRAINT_REGEX] = {"regex", offsetof(Settings, regex)},
    [CONSTRAINT_CHOICE] = {"choice", offsetof(Settings, choices)},
};

// Leaves `*kind` at -1 if the layer has none.
static bool find_kind(const Job *layer, int *kind, Error *error) {
  for (int i = 0; i < (int)(sizeof SOURCES / sizeof *SOURCES); i++) {
    if (!choices_have_member(&layer->given.search, SOURCES[i].offset)) continue;
    if (*kind >= 0)
      return FAIL_USAGE(error, "give `%s` or `%s`, not both", SOURCES[*kind].name, SOURCES[i].name);
    *kind = i;
  }
  return true;
}

static bool check_job(const Job *job, const char *name, Error *error) {
  const Wishes *wishes = &job->wishes;
  if (job->kind != &TASK_GENERATE && job->kind != &TASK_CHAT)
    return FAIL_USAGE(error, "`%s` is for generate and chat", name);
  if (job->keeps_layout || wishes->split_sentences || wishes->long_lines == LONG_SPLIT ||
      wishes->align || wishes->mbr)
    return FAIL_USAGE(error,
                      "`%s` is for one whole output: a translation needs `raw`, and there is no "
                      "splitting, `align` or `mbr`",
                      name);
  return true;
}

// A checkpoint's own rules were chosen for free text. They would ban the end of a short answer, or
// the second pair of quotes.
static void drop_checkpoint_bans(Job *job) {
  Settings *settings = &job->settings;
  if (!job_was_given(job, offsetof(Settings, min_tokens)))
    settings->min_tokens = settings->min_length = 0;
  if (!job_was_given(job, offsetof(Settings, no_repeat_ngram))) settings->no_repeat_ngram = 0;
  settings->first_suppressed_ids.count = 0;
}

static ConstraintKind refine_kind(const Job *job, int kind) {
  if (kind != CONSTRAINT_SCHEMA || !job->chat || !job->wishes.constrains_calls) return kind;
  return strcmp(chat_tool_style(job->chat), "llama3") ? CONSTRAINT_TAGGED_CALLS
                                                      : CONSTRAINT_BARE_CALLS;
}

bool job_choose_constraint(Job *job, Error *error) {
  Settings *settings = &job->settings;
  int kind = -1;
  const Job *layer = job;
  for (; layer && kind < 0; layer = kind < 0 ? layer->parent : layer)
    if (!find_kind(layer, &kind, error)) return false;
  if (kind < 0) return true;
  const char *name = SOURCES[kind].name;
  if (!check_job(job, name, error)) return false;
  Slice source = kind == CONSTRAINT_CHOICE
                     ? (Slice){settings->choices.bytes, (size_t)settings->choices.size}
                     : slice_of(kind == CONSTRAINT_REGEX ? settings->regex : settings->json_schema);
  job->constraint = layer == job ? NULL : layer->constraint;
  if (!job->constraint) {
    Constraints *all = model_constraints(job->held, error);
    job->constraint = job->own_constraint =
        all ? constraint_hold(all, refine_kind(job, kind), source, error) : NULL;
  }
  if (!job->constraint) return FAIL_IN(error, "`%s`", name);
  drop_checkpoint_bans(job);
  // Most vocabularies spell a word with the space before it, and a model does best with those.
  bool keeps_space = !job->has_encoder && !job->wishes.constrains_calls &&
                     constraint_may_start_with_space(job->constraint);
  settings->verbatim = keeps_space ? VERBATIM : VERBATIM_AFTER_SPACE;
  return (settings->token_texts = model_token_texts(job->held, error)) != NULL;
}

bool call_constrain(Call *call, Error *error) {
  const Job *job = call->task->job;
  GuideOptions options = {
      call->request.target.count ? call->request.target : tokens_ids(&call->target),
      job->settings.end_ids, job->settings.verbatim == VERBATIM_AFTER_SPACE};
  return !job->constraint || (call->request.guide = guide_create(job->constraint, options, error));
}
