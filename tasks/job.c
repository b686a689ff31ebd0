#include "tasks/job.h"

#include "base/plain_locale.h"
#include "tasks/chat.h"
#include "tasks/constrain.h"
#include "tasks/ids.h"
#include "tasks/task.h"
#include "text/language.h"
#include "text/language_codes.h"
#include "text/spoken_languages.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { DEFAULT_INPUT_LIMIT = 512 };

static const TaskKind *const KINDS[] = {&TASK_TRANSLATE, &TASK_GENERATE,   &TASK_CHAT,
                                        &TASK_SCORE,     &TASK_EMBED,      &TASK_CLASSIFY,
                                        &TASK_TOKENIZE,  &TASK_DETOKENIZE, &TASK_TRANSCRIBE};

static bool open_tokenizer(Job *job, Error *error) {
  const Wishes *wishes = &job->wishes;
  if (wishes->ids && wishes->prefix)
    return FAIL_USAGE(error, "`ids` are taken exactly: they take no `prefix`");
  bool useful = !wishes->ids || wishes->from || wishes->to;
  if (!useful || !tokenizer_present(job->model)) return true;
  job->tokenizer = model_tokenizer(job->held, error);
  job->writes_text = !wishes->ids;
  return job->tokenizer != NULL;
}

static bool choose_direction(Job *job, Error *error) {
  const char *from = job->wishes.from, *to = job->wishes.to;
  job->direction = language_none();
  if (model_hears(job->model)) return true;
  job->asks =
      !job->has_encoder && job->tokenizer &&
      (job->kind == &TASK_TRANSLATE || (job->kind == &TASK_GENERATE && to)) &&
      (job->wishes.template || (job->parent && job->parent->asks) || chat_has_template(job->model));
  if (job->asks && !to)
    return (job->no_direction =
                strdup("a chat model needs `to`: the language to translate into")) ||
           FAIL_MEMORY(error);
  if (job->asks) return true;
  if ((job->wishes.ids || job->kind == &TASK_DETOKENIZE) && !from && !to) return true;
  if ((job->kind == &TASK_TOKENIZE ? language_input_direction : language_direction)(
          job->model, job->tokenizer, from, to, &job->direction, error)) {
    if (job->wishes.raw) language_omit_own_tag(job->tokenizer, &job->direction);
    return true;
  }
  if (job->parent || (from && to)) return false;
  job->direction = language_none();
  job->no_direction = strdup(error->message);
  return job->no_direction ? language_check(job->model, job->tokenizer, from, to, error)
                           : FAIL_MEMORY(error);
}

bool job_choose_limit(Job *job, LongLines usual, Error *error) {
  const ModelSpec *spec = &job->model->spec;
  job->long_lines = job->wishes.long_lines ? job->wishes.long_lines : usual;
  bool splits = job->kind->searches || job->kind == &TASK_EMBED || job->tags_tokens;
  if (job->long_lines == LONG_SPLIT && !splits)
    return FAIL_USAGE(error, "`long_lines=split` is for translate, generate, embed and tagging");
  int positions = job->has_encoder ? spec->encoder.max_positions : spec->decoder.max_positions;
  int asked = job->wishes.max_input_tokens;
  if (positions && asked > positions)
    return FAIL_USAGE(error, "`max_input_tokens=%d` is above the model's %d positions", asked,
                      positions);
  int own = spec->max_input_tokens, limit = positions ? positions : own ? own : DEFAULT_INPUT_LIMIT;
  // A checkpoint's own limit says where to cut a text. It is no reason to refuse a longer prompt.
  bool decodes = job->kind->searches || job->kind == &TASK_SCORE;
  if (own && (!decodes || job->long_lines != LONG_FAIL)) limit = MIN(limit, own);
  if (asked) limit = asked;
  // A prompt must leave a position for the first new token.
  if (limit == positions && !job->has_encoder && job->kind->searches) limit--;
  job->input_limit = MIN(limit, MAX_SEQUENCE);
  return true;
}

static bool add_ban(Job *job, const char *space, const char *text, Error *error) {
  char *spaced;
  if (asprintf(&spaced, "%s%s", space, text) < 0) return FAIL_MEMORY(error);
  Tokens tokens = {0};
  bool ok = job_encode_output(job, slice_of(spaced), TEXT_BARE, &tokens, error) &&
            (tokens.count || FAIL(error, "it has no tokens")) &&
            tokens_append_all(&job->bans, tokens_ids(&tokens), error) &&
            tokens_append(&job->bans, -1, error);
  tokens_free(&tokens);
  free(spaced);
  if (ok) return true;
  if (error->fault != FAULT_MEMORY) error->fault = FAULT_USAGE;
  return FAIL_IN(error, "`ban` '%.80s'", text);
}

// Byte-level vocabularies spell a word differently after a space, so both spellings are banned.
static bool collect_bans(Job *job, Error *error) {
  FOR_STRINGS(text, job->settings.bans) {
    if (!add_ban(job, "", text, error)) return false;
    if (job->writes_text && *text != ' ' && !add_ban(job, " ", text, error)) return false;
  }
  job->settings.ban_ids = tokens_ids(&job->bans);
  return true;
}

static bool check_target_prefix(const Job *job, Error *error) {
  if (!job->settings.target_prefix || job->no_direction) return true;
  Tokens tokens = {0};
  bool ok = job_encode_prefix(job, slice_of(job->settings.target_prefix), &tokens, error);
  tokens_free(&tokens);
  if (!ok && error->fault != FAULT_MEMORY) error->fault = FAULT_USAGE;
  return ok;
}

static bool apply_layers(const Job *job, Settings *settings, Error *error) {
  return !job || (apply_layers(job->parent, settings, error) &&
                  choices_apply(&job->given.search, settings, error));
}

bool job_choose_search(Job *job, Error *error) {
  Settings *settings = &job->settings;
  if (!apply_layers(job, settings, error) || !job_choose_constraint(job, error)) return false;
  if (settings_have_stops(settings) &&
      !(settings->token_texts = model_token_texts(job->held, error)))
    return false;
  job->lists_hypotheses = job_was_given(job, offsetof(Settings, n_best));
  return collect_bans(job, error) && check_target_prefix(job, error) &&
         settings_check(settings, model_output_vocabulary(job->model), error);
}

bool job_was_given(const Job *job, size_t offset) {
  while (job && !choices_have_member(&job->given.search, offset)) job = job->parent;
  return job != NULL;
}

static bool check_hearing(const Job *job, Error *error) {
  if (job->kind == &TASK_TRANSCRIBE)
    return model_hears(job->model) || FAIL_USAGE(error, "this is not a speech model");
  return !model_hears(job->model) || job->kind == &TASK_TOKENIZE || job->kind == &TASK_DETOKENIZE ||
         FAIL_USAGE(error, "this is a speech model: use transcribe");
}

static bool settle(Job *job, const xfrun_settings *settings, Error *error) {
  if (!wishes_copy(&job->given, settings, error)) return false;
  wishes_apply(&job->given, &job->wishes);
  job->wishes.raw |= job->wishes.ids;
  job->has_encoder = stack_exists(&job->model->spec.encoder);
  if (!check_hearing(job, error) || !open_tokenizer(job, error) || !choose_direction(job, error))
    return false;
  const Direction *direction = &job->direction;
  job->settings =
      choices_base(direction->preset ? &direction->preset->search : &job->model->search);
  if (direction->start_id >= 0) job->settings.start_id = direction->start_id;
  if (direction->forced_first_id >= 0) job->settings.forced_first_id = direction->forced_first_id;
  job->unknown_id = job->writes_text ? tokenizer_unknown_id(job->tokenizer) : -1;
  return job->kind->check(job, error);
}

static Job *create(const Job *start, const xfrun_settings *settings, Error *error) {
  Job *job = malloc(sizeof *job);
  if (job) *job = *start;
  if (job ? settle(job, settings, error) : FAIL_MEMORY(error)) return job;
  xfrun_job_close(job);
  return NULL;
}

Job *job_derive(const Job *parent, const xfrun_settings *settings, Error *error) {
  Job start = {parent->held, parent->model, parent->kind, parent, .wishes = parent->wishes};
  return create(&start, settings, error);
}

static bool list_facts(Job *job, Error *error) {
  Values *facts = &job->facts;
  ValuesDraft draft;
  values_begin(facts, &draft);
  values_integer(facts, "input_limit", job->input_limit);
  values_integer(facts, "vector_width", job->vector_width);
  values_integer(facts, "rows", job->settings.sample ? job->settings.n_best : job->settings.beams);
  values_flag(facts, "searches", job->kind->searches);
  values_flag(facts, "has_encoder", job->has_encoder);
  values_flag(facts, "reads_files", job->reads_files);
  values_flag(facts, "writes_text", job->writes_text);
  values_flag(facts, "keeps_layout", job->keeps_layout);
  values_flag(facts, "has_chat_template", job->chat || chat_has_template(job->model));
  values_text(facts, "tool_style", slice_of(job->chat ? chat_tool_style(job->chat) : ""));
  const Tensor *head = model_tensor(job->model, "head.output.weight");
  values_integer(facts, "labels", head && job->model->spec.head == HEAD_SEQUENCE ? head->rows : 0);
  return values_end(facts, error);
}

static Job *with_facts(Job *job, Error *error) {
  if (!job || list_facts(job, error)) return job;
  xfrun_job_close(job);
  return NULL;
}

Job *xfrun_job_derive(const Job *parent, const xfrun_settings *settings, Error *error) {
  IN_PLAIN_LOCALE;
  return with_facts(job_derive(parent, wishes_or_none(settings), error), error);
}

Job *xfrun_job_open(xfrun_model *held, const char *kind, const xfrun_settings *settings,
                    Error *error) {
  IN_PLAIN_LOCALE;
  for (size_t i = 0; i < sizeof KINDS / sizeof(TaskKind *); i++) {
    if (strcmp(KINDS[i]->name, kind) != 0) continue;
    Job start = {held, held->model, KINDS[i]};
    return with_facts(create(&start, wishes_or_none(settings), error), error);
  }
  (void)FAIL_USAGE(error, "there is no kind of task '%.80s'", kind);
  return NULL;
}

void xfrun_job_close(Job *job) {
  if (!job) return;
  for (int i = 0; i < job->own_rule_count; i++) protect_rule_free(job->own_rules[i]);
  free(job->own_rules);
  chat_close(job->own_chat);
  constraint_release(job->own_constraint);
  glossary_free(job->own_glossary);
  json_decref(job->template_arguments);
  tokens_free(&job->bans);
  tokens_free(&job->end_ids);
  values_free(&job->facts);
  wishes_release(&job->given);
  free(job->no_direction);
  free(job);
}

const xfrun_value *xfrun_job_facts(const Job *job) { return &job->facts.root; }

bool xfrun_job_check_text(const Job *job, Error *error) {
  if (!job->tokenizer && !job->wishes.ids && !model_tokenizer(job->held, error)) return false;
  return !job->no_direction || FAIL_USAGE(error, "%s", job->no_direction);
}

bool xfrun_job_is_language(const Job *job, const char *code) {
  if (model_hears(job->model)) return spoken_language_code(code);
  Error ignored;
  const Tokenizer *tokenizer =
      tokenizer_present(job->model) ? model_tokenizer(job->held, &ignored) : NULL;
  if (!job->asks && !language_translates(tokenizer) && !job->model->preset_count) return false;
  return language_code_is_known(code) || language_code_named(slice_of(code)) ||
         language_is_listed(tokenizer, code);
}

bool job_encode(const Job *job, Slice text, bool spans, Tokens *tokens, Error *error) {
  if (job->asks) return job_encode_request(job, text, tokens, error);
  EncodeOptions how = {TEXT_INPUT, &job->direction, spans};
  if (!job->wishes.prefix)
    return tokenizer_encode(job->tokenizer, text.bytes, text.length, how, tokens, error);
  Text whole = {0};
  bool ok = text_add_string(&whole, job->wishes.prefix, error) &&
            text_add(&whole, text.bytes, text.length, error) &&
            tokenizer_encode(job->tokenizer, whole.bytes, whole.length, how, tokens, error);
  free(whole.bytes);
  return ok;
}

bool job_encode_output(const Job *job, Slice text, TextRole role, Tokens *tokens, Error *error) {
  if (!job->writes_text) return ids_parse(text, model_output_vocabulary(job->model), tokens, error);
  return tokenizer_encode(job->tokenizer, text.bytes, text.length,
                          (EncodeOptions){role, &job->direction, false}, tokens, error);
}

bool job_encode_prefix(const Job *job, Slice prefix, Tokens *tokens, Error *error) {
  return !prefix.length || job_encode_output(job, prefix, TEXT_TARGET_PREFIX, tokens, error) ||
         FAIL_IN(error, "the target prefix");
}

bool job_token_text(const Job *job, int32_t id, Text *text, Error *error) {
  const TokenTexts *texts = model_token_texts(job->held, error);
  text->length = 0;
  return texts && text_add(text, texts->bytes + texts->starts[id],
                           (size_t)(texts->starts[id + 1] - texts->starts[id]), error);
}

int job_count_unknown(const Job *job, const Hypothesis *hypothesis) {
  int count = 0;
  // Some vocabularies give the end token the unknown token's id.
  for (int i = 0; i < hypothesis->count - (hypothesis->finish == FINISH_EOS); i++)
    count += hypothesis->ids[i] == job->unknown_id;
  return count;
}
