// translate and generate. A translation goes sentence by sentence, unless it is `raw`. All else is
// one search, unless the text is to be split.
#include "base/list.h"
#include "tasks/continuation.h"
#include "tasks/translation.h"
#include "text/language.h"

typedef struct {
  Translation translation;
  Continuation continuation;
} Generation;

static bool in_sentences(const Generation *generation) {
  return generation->translation.source.task;
}

static bool compile_rules(Job *job, Error *error) {
  if (job->parent && job->parent->keeps_layout && !job->given.wishes.protect.size) {
    job->protector = job->parent->protector;
    return true;
  }
  FOR_STRINGS(regex, job->wishes.protect) {
    ProtectRule *rule = protect_rule_create(regex, error);
    if (rule && LIST_APPEND(job->own_rules, job->own_rule_count, &rule, error)) continue;
    protect_rule_free(rule);
    return FAIL_IN(error, "`protect` '%.80s'", regex);
  }
  job->protector.rules = job->own_rules;
  job->protector.rule_count = job->own_rule_count;
  return model_protector(job->held, &job->protector, error);
}

static bool check_splitting(const Job *job, bool translates, Error *error) {
  const Wishes *wishes = &job->wishes;
  if (wishes->ids && (wishes->split_sentences || wishes->long_lines == LONG_SPLIT))
    return FAIL_USAGE(error, "`ids` are taken exactly: they cannot be split");
  if (wishes->protect.size && wishes->raw)
    return FAIL_USAGE(error, "`protect` does not go with `raw` or `ids`, which protect nothing");
  if (wishes->protect.size && !translates && !job->model->preset_count)
    return FAIL_USAGE(error, "`protect` is for translations, and this model names no languages");
  return true;
}

static bool check_generate(Job *job, Error *error) {
  if (!job->model->spec.decoder.vocabulary)
    return FAIL_USAGE(error, "this model is an encoder alone: use embed or classify");
  bool translates = job->wishes.to || job->direction.preset || language_translates(job->tokenizer);
  bool splits = !job->wishes.ids && (translates || job->wishes.split_sentences);
  job->keeps_layout = translates && job->writes_text && !job->wishes.raw;
  if (!check_splitting(job, translates, error) || !job_choose_search(job, error) ||
      !job_choose_limit(job, splits ? LONG_SPLIT : LONG_FAIL, error))
    return false;
  job->settings_without_unknown = job->settings;
  job->settings_without_unknown.avoided_ids = (IdList){&job->unknown_id, job->unknown_id >= 0};
  return !job->keeps_layout || compile_rules(job, error);
}

static bool check_translate(Job *job, Error *error) {
  if (!job->has_encoder) return FAIL_USAGE(error, "this model is a decoder alone: use generate");
  return check_generate(job, error);
}

static bool begin_sentences(Task *task, const Input *input, Error *error) {
  Generation *generation = task->state;
  return xfrun_job_check_text(task->job, error) &&
         translation_begin(&generation->translation, task, input->text, !task->job->keeps_layout,
                           &(ProtectedList){0}, error);
}

static bool begin(Task *task, Input *input, Error *error) {
  const Job *job = task->job;
  // An empty prompt is a real request to a language model.
  bool is_prompt = !job->has_encoder && input->has_text && !input->is_line;
  bool is_layout = job->keeps_layout && input->has_text && input->text.length && !job->no_direction;
  if (input_is_blank(input) && !is_prompt && !is_layout) return true;
  bool may_split = input->has_text && job->long_lines == LONG_SPLIT;
  if (input->has_text && (job->keeps_layout || job->wishes.split_sentences ||
                          (may_split && job_is_surely_too_long(job, input->text.length))))
    return begin_sentences(task, input, error);
  Generation *generation = task->state;
  Tokens tokens = {0};
  bool ok = task_encode(task, input, false, &tokens, error);
  if (ok && may_split && tokens.count > job->input_limit)
    ok = begin_sentences(task, input, error);
  else if (ok && tokens.count)
    ok = continuation_begin(&generation->continuation, task, &tokens, input->streams, error);
  tokens_free(&tokens);
  return ok;
}

static bool resume(Task *task, Call *call, Error *error) {
  Generation *generation = task->state;
  return !in_sentences(generation) || translation_resume(&generation->translation, call, error);
}

static bool read_result(Task *task, Values *values, Error *error) {
  Generation *generation = task->state;
  return in_sentences(generation)
             ? translation_read(&generation->translation, values, error)
             : continuation_read(&generation->continuation, task, values, error);
}

static bool read_so_far(Task *task, Text *text, Error *error) {
  return continuation_read_so_far(&((Generation *)task->state)->continuation, text, error);
}

static void end(Task *task) {
  Generation *generation = task->state;
  translation_end(&generation->translation);
  continuation_end(&generation->continuation);
}

const TaskKind TASK_GENERATE = {"generate", NULL,   true,        sizeof(Generation), check_generate,
                                begin,      resume, read_result, read_so_far,        end};
const TaskKind TASK_TRANSLATE = {"translate",     NULL,  true,   sizeof(Generation),
                                 check_translate, begin, resume, read_result,
                                 read_so_far,     end};
