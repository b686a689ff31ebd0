// translate and generate. A translation goes sentence by sentence, unless it is `raw`. All else is
// one search, unless the text is to be split.
#include "base/list.h"
#include "tasks/chat.h"
#include "tasks/continuation.h"
#include "tasks/translation.h"
#include "text/chat/translator.h"
#include "text/language.h"

#include <sys/param.h>

// Of a sentence for a chat model, with its request, and of the answer.
enum { ASKED_TOKENS = 512, ANSWERED_TOKENS = 1024 };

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

static bool check_polish(const Job *job, Error *error) {
  const Wishes *wishes = &job->wishes;
  const char *used = wishes->glossary ? "glossary"
                     : wishes->mbr    ? "mbr"
                     : wishes->align  ? "align"
                                      : NULL;
  if (!used || job->no_direction) return true;
  if (wishes->align && !request_kind_check(job->model, REQUEST_ALIGN, error)) return false;
  if (wishes->ids || (wishes->glossary && !job->keeps_layout))
    return FAIL_USAGE(error, "`%s` is for translations of text, without `raw` or `ids`", used);
  return !(wishes->glossary || wishes->mbr) || job->settings.n_best == 1 ||
         FAIL_USAGE(error, "`%s` gives one translation, so it takes no `n_best`", used);
}

static bool prepare_polish(Job *job, Error *error) {
  if (!check_polish(job, error)) return false;
  Settings *settings = &job->settings;
  if (job->wishes.mbr) {
    settings->n_best = job->wishes.mbr;
    if (!settings->sample) settings->beams = MAX(settings->beams, settings->n_best);
  }
  if (job->parent && !job->given.wishes.glossary) job->glossary = job->parent->glossary;
  if (job->glossary || !job->wishes.glossary) return true;
  job->glossary = job->own_glossary =
      glossary_parse(slice_of(job->wishes.glossary), job->wishes.from, job->wishes.to, error);
  return job->glossary || FAIL_IN(error, "`glossary`");
}

static bool prepare_asking(Job *job, Error *error) {
  if (!job_choose_template(job, error) || !job_add_end_of_turn(job, error) ||
      (job->wishes.to && !translator_check(job->chat, job->wishes.from, job->wishes.to, error)))
    return false;
  if (!job->wishes.max_input_tokens) job->input_limit = MIN(job->input_limit, ASKED_TOKENS);
  if (!job_was_given(job, offsetof(Settings, max_tokens)))
    job->settings.max_tokens = ANSWERED_TOKENS;
  return job_skip_thinking(job, error);
}

static bool check_generate(Job *job, Error *error) {
  if (!job->model->spec.decoder.vocabulary)
    return FAIL_USAGE(error, "this model is an encoder alone: use embed or classify");
  bool translates =
      job->asks || job->wishes.to || job->direction.preset || language_translates(job->tokenizer);
  bool splits = !job->wishes.ids && (translates || job->wishes.split_sentences);
  job->keeps_layout = translates && job->writes_text && !job->wishes.raw;
  if (!check_splitting(job, translates, error) || !job_choose_search(job, error) ||
      !job_choose_limit(job, splits && !job->constraint ? LONG_SPLIT : LONG_FAIL, error) ||
      (job->asks && !prepare_asking(job, error)) || !prepare_polish(job, error))
    return false;
  job->settings_without_unknown = job->settings;
  job->settings_without_unknown.avoided_ids = (IdList){&job->unknown_id, job->unknown_id >= 0};
  return !job->keeps_layout || compile_rules(job, error);
}

static bool check_translate(Job *job, Error *error) {
  if (!job->has_encoder && !job->asks)
    return FAIL_USAGE(error,
                      "this model is a decoder alone, without a chat template: use generate");
  return check_generate(job, error);
}

static bool begin_sentences(Task *task, const Input *input, Error *error) {
  Generation *generation = task->state;
  generation->translation.aligns = task->job->wishes.align || input->wants_links;
  return xfrun_job_check_text(task->job, error) &&
         translation_begin(&generation->translation, task, input->text, !task->job->keeps_layout,
                           error);
}

static bool begin(Task *task, Input *input, Error *error) {
  const Job *job = task->job;
  // An empty prompt is a real request to a language model.
  bool is_prompt = !job->has_encoder && input->has_text && !input->is_line;
  bool is_layout = job->keeps_layout && input->has_text && input->text.length && !job->no_direction;
  if (input_is_blank(input) && !is_prompt && !is_layout) return true;
  bool may_split = input->has_text && job->long_lines == LONG_SPLIT;
  if (input->has_text &&
      (job->keeps_layout || job->wishes.split_sentences || job->wishes.align || job->wishes.mbr ||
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

WordLinks generation_take_links(Task *task, Slice source) {
  if (task->kind != &TASK_TRANSLATE && task->kind != &TASK_GENERATE) return (WordLinks){0};
  Translation *translation = &((Generation *)task->state)->translation;
  if (!slice_equals(text_slice(&translation->source.passage.text), source)) return (WordLinks){0};
  WordLinks links = translation->links;
  translation->links = (WordLinks){0};
  return links;
}

static void end(Task *task) {
  Generation *generation = task->state;
  translation_end(&generation->translation);
  continuation_end(&generation->continuation);
}

const TaskKind TASK_GENERATE = {
    "generate", NULL,   true,        sizeof(Generation),       check_generate,
    begin,      resume, read_result, continuation_read_so_far, end};
const TaskKind TASK_TRANSLATE = {
    "translate", NULL,   true,        sizeof(Generation),       check_translate,
    begin,       resume, read_result, continuation_read_so_far, end};
