#include "cli/lines/work.h"

#include "base/names.h"
#include "cli/lines/ids.h"
#include "cli/search_options.h"
#include "text/language.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { DEFAULT_INPUT_LIMIT = 512 };

static bool generates(const Options *options) {
  return options->command == COMMAND_TRANSLATE || options->command == COMMAND_GENERATE;
}

static bool check_formats(const Work *work, Error *error) {
  const Options *options = work->options;
  if (options->input && options->argument_count)
    return FAIL_USAGE(error, "give --input or text as arguments ('%.40s'), not both",
                      options->arguments[0]);
  if (work->input_format == FORMAT_NPY)
    return FAIL_USAGE(error, "--input takes text or JSON Lines, not an .npy array");
  if (options->n_best > 1 && work->output_format != FORMAT_JSONL)
    return FAIL_USAGE(error, "--n-best needs --format jsonl");
  if (work->output_format != FORMAT_NPY) return true;
  if (options->command != COMMAND_EMBED || work->gzip_output)
    return FAIL_USAGE(error, "only embed writes an .npy array, and not gzipped");
  if (option_is(options->pooling, "none"))
    return FAIL_USAGE(error, "an .npy array has one vector a line; --pooling none needs jsonl");
  return true;
}

static bool check_splitting(const Options *options, Error *error) {
  bool splits = options->split_sentences || option_is(options->long_lines, "split");
  if (splits && !generates(options))
    return FAIL_USAGE(error, "--long-lines split is for translate and generate");
  if (options->ids && (splits || options->prefix))
    return FAIL_USAGE(error, "--ids lines are taken exactly: they %s",
                      splits ? "cannot be split" : "take no --prefix");
  return true;
}

bool work_begin(Work *work, const Options *options, Error *error) {
  *work = (Work){.options = options,
                 .input_format = format_choose(options->input_format, options->input),
                 .output_format = format_choose(options->format, options->output),
                 .gzip_output = options->output && path_ends_with(options->output, ".gz")};
  work->streams = options->command == COMMAND_GENERATE && options->argument_count == 1 &&
                  work->output_format == FORMAT_TEXT && !options->output && !options->ids;
  return check_formats(work, error) && check_splitting(options, error);
}

int work_input_vocabulary(const Work *work) {
  const ModelSpec *spec = &work->model->spec;
  return work->has_encoder ? spec->encoder.vocabulary : spec->decoder.vocabulary;
}

int work_output_vocabulary(const Work *work) {
  const ModelSpec *spec = &work->model->spec;
  return spec->decoder.vocabulary ? spec->decoder.vocabulary : spec->encoder.vocabulary;
}

static bool check_model_fits(const Work *work, Error *error) {
  const Options *options = work->options;
  bool has_decoder = work->model->spec.decoder.vocabulary > 0;
  if (!has_decoder && (generates(options) || options->command == COMMAND_SCORE))
    return FAIL_USAGE(error, "this model is an encoder alone: use embed or classify");
  if (!work->has_encoder && options->command == COMMAND_TRANSLATE)
    return FAIL_USAGE(error, "this model is a decoder alone: use generate");
  if (work->has_encoder && options->command == COMMAND_SCORE && !options->target)
    return FAIL_USAGE(error, "score needs --target FILE with an encoder-decoder");
  return true;
}

static bool open_tokenizer(Work *work, Error *error) {
  const Options *options = work->options;
  bool lines_are_text = !options->ids && work->input_format == FORMAT_TEXT;
  bool needed = lines_are_text || options->stops.count || options->command == COMMAND_TOKENIZE;
  bool useful = !options->ids || options->from || options->to || work->input_format == FORMAT_JSONL;
  if (!needed && !(useful && tokenizer_present(work->model))) return true;
  work->tokenizer = tokenizer_open(work->model, error);
  work->writes_text = !options->ids;
  return work->tokenizer != NULL;
}

bool work_direction(const Work *work, const char *from, const char *to, Direction *direction,
                    Error *error) {
  if (work->options->command == COMMAND_TOKENIZE)
    return language_input_direction(work->model, work->tokenizer, from, to, direction, error);
  return language_direction(work->model, work->tokenizer, from, to, direction, error);
}

static bool choose_direction(Work *work, Error *error) {
  const Options *options = work->options;
  work->direction = language_none();
  if ((options->ids || options->decode) && !options->from && !options->to) return true;
  if (work_direction(work, options->from, options->to, &work->direction, error)) return true;
  if (work->input_format != FORMAT_JSONL || (options->from && options->to)) return false;
  work->direction = language_none();
  work->no_direction = *error;
  return true;
}

static bool choose_input_limit(Work *work, Error *error) {
  const ModelSpec *spec = &work->model->spec;
  int positions = work->has_encoder ? spec->encoder.max_positions : spec->decoder.max_positions;
  int asked = work->options->max_input_tokens;
  if (positions && asked > positions)
    return FAIL_USAGE(error, "--max-input-tokens %d is above the model's %d positions", asked,
                      positions);
  int own = spec->max_input_tokens, limit = positions ? positions : own ? own : DEFAULT_INPUT_LIMIT;
  // A checkpoint's own limit says where to cut a text. It is no reason to refuse a longer prompt.
  bool decodes = generates(work->options) || work->options->command == COMMAND_SCORE;
  bool cuts = !decodes || work_long_lines(work, work->options->to != NULL) != LONG_FAIL;
  if (own && cuts) limit = MIN(limit, own);
  if (asked) limit = asked;
  // A prompt must leave a position for the first new token.
  if (limit == positions && !work->has_encoder && generates(work->options)) limit--;
  work->input_limit = MIN(limit, MAX_SEQUENCE);
  return true;
}

bool work_takes_pairs(const Work *work) {
  return !generates(work->options) && work->options->command != COMMAND_SCORE;
}

bool work_check_pairs(const Work *work, Error *error) {
  if (work->options->ids || work->options->decode)
    return FAIL_USAGE(error, "a pair is two texts, and does not go with ids");
  if (work->tags_tokens) return FAIL_USAGE(error, "a model that tags tokens takes no pairs");
  if (!work->tokenizer) return FAIL(error, "this model has no tokenizer: give --tokenizer PATH");
  return tokenizer_check_pairs(work->tokenizer, error);
}

static bool check_pair_file(const Work *work, Error *error) {
  return !work->options->target || !work_takes_pairs(work) || work_check_pairs(work, error);
}

static bool add_ban(Work *work, const char *space, const char *text, Error *error) {
  char *spaced;
  if (asprintf(&spaced, "%s%s", space, text) < 0) return FAIL_MEMORY(error);
  Tokens tokens = {0};
  bool ok =
      work->writes_text
          ? tokenizer_encode(work->tokenizer, spaced, strlen(spaced),
                             (EncodeOptions){TEXT_BARE, &work->direction, false}, &tokens, error)
          : ids_parse(text, strlen(text), work_output_vocabulary(work), &tokens, error);
  if (ok && !tokens.count) ok = FAIL(error, "it has no tokens");
  for (int i = 0; ok && i <= tokens.count; i++)
    ok = tokens_append(&work->bans, i < tokens.count ? tokens.ids[i] : -1, error);
  tokens_free(&tokens);
  free(spaced);
  if (ok) return true;
  if (error->fault != FAULT_MEMORY) error->fault = FAULT_USAGE;
  return FAIL_IN(error, "--ban '%.80s'", text);
}

// Byte-level vocabularies spell a word differently after a space, so both spellings are banned.
static bool collect_bans(Work *work, Error *error) {
  const TextList *bans = &work->options->bans;
  for (int i = 0; i < bans->count; i++) {
    const char *text = bans->values[i];
    if (!add_ban(work, "", text, error)) return false;
    if (work->writes_text && *text != ' ' && !add_ban(work, " ", text, error)) return false;
  }
  return true;
}

static bool append_bans(const Work *work, Variant *variant, Error *error) {
  IdList *banned = &variant->job.search.banned;
  if (!work->bans.count) return true;
  int count = banned->count + work->bans.count;
  variant->banned = calloc((size_t)count, sizeof *variant->banned);
  if (!variant->banned) return FAIL_MEMORY(error);
  for (int i = 0; i < count; i++)
    variant->banned[i] = i < banned->count ? banned->ids[i] : work->bans.ids[i - banned->count];
  *banned = (IdList){variant->banned, count};
  return true;
}

static Pooling choose_pooling(const Work *work) {
  const char *choice = work->options->pooling;
  if (option_is(choice, "none")) return POOL_NONE;
  if (option_is(choice, "cls")) return POOL_FIRST;
  Pooling own = work->model->spec.pooling;
  return option_is(choice, "mean") || own == POOL_NONE ? POOL_MEAN : own;
}

static JobSettings common_job(const Work *work) {
  static const JobKind kinds[COMMAND_COUNT] = {[COMMAND_TRANSLATE] = JOB_GENERATE,
                                               [COMMAND_GENERATE] = JOB_GENERATE,
                                               [COMMAND_SCORE] = JOB_SCORE,
                                               [COMMAND_EMBED] = JOB_EMBED,
                                               [COMMAND_CLASSIFY] = JOB_CLASSIFY};
  const Options *options = work->options;
  bool follows_model = !options->pooling || option_is(options->pooling, "auto");
  return (JobSettings){
      .kind = kinds[options->command],
      .batch = options->batch,
      .fixed_batches = options->fixed_batches,
      .stops = options->stops.values,
      .stop_count = options->stops.count,
      .token_texts = work->token_texts,
      .pooling = choose_pooling(work),
      .normalize = options->normalize || (follows_model && work->model->spec.normalize)};
}

static bool make_variants(Work *work, Error *error) {
  const Model *model = work->model;
  const Options *options = work->options;
  int vocabulary = work_output_vocabulary(work);
  if (options->stops.count &&
      !tokenizer_token_texts(work->tokenizer, vocabulary, &work->token_texts, error))
    return false;
  work->variants = calloc((size_t)model->task_count + 1, sizeof *work->variants);
  if (!work->variants) return FAIL_MEMORY(error);
  for (int i = 0; i <= model->task_count; i++) {
    Variant *variant = &work->variants[i];
    variant->job = common_job(work);
    variant->job.search = i ? model->tasks[i - 1].search : model->search;
    if (!append_bans(work, variant, error)) return false;
    if (generates(options))
      (void)search_options_apply(options, vocabulary, &variant->job.search, &variant->refusal);
  }
  const Variant *usual = work_variant(work, &work->direction);
  *error = usual->refusal;
  return !usual->refusal.fault;
}

bool work_set_model(Work *work, const Model *model, Error *error) {
  const ModelSpec *spec = &model->spec;
  work->model = model;
  work->has_encoder = spec->encoder.vocabulary > 0;
  work->tags_tokens = work->options->command == COMMAND_CLASSIFY &&
                      (spec->head == HEAD_TOKEN || spec->head == HEAD_CRF);
  const Tensor *dense = spec->head == HEAD_VECTOR ? model_tensor(model, "head.dense.weight") : NULL;
  work->vector_width = dense ? (int)dense->rows : spec->encoder.width;
  return check_model_fits(work, error) && open_tokenizer(work, error) &&
         check_pair_file(work, error) && choose_direction(work, error) &&
         choose_input_limit(work, error) && collect_bans(work, error) && make_variants(work, error);
}

void work_end(Work *work) {
  for (int i = 0; work->variants && i <= work->model->task_count; i++)
    free(work->variants[i].banned);
  free(work->variants);
  tokens_free(&work->bans);
  token_texts_free(&work->token_texts);
  if (work->tokenizer) tokenizer_close(work->tokenizer);
}

const Variant *work_variant(const Work *work, const Direction *direction) {
  return &work->variants[direction->task ? 1 + (direction->task - work->model->tasks) : 0];
}

LongLines work_long_lines(const Work *work, bool names_target) {
  const Options *options = work->options;
  if (option_is(options->long_lines, "split")) return LONG_SPLIT;
  if (options->long_lines)
    return option_is(options->long_lines, "fail") ? LONG_FAIL : LONG_TRUNCATE;
  if (generates(options)) {
    bool translates = names_target || (work->tokenizer && language_translates(work->tokenizer));
    return translates || options->split_sentences ? LONG_SPLIT : LONG_FAIL;
  }
  return options->command == COMMAND_SCORE || work->tags_tokens ? LONG_FAIL : LONG_TRUNCATE;
}
