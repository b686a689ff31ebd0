#include "cli/lines/prepare.h"

#include "cli/lines/clean.h"
#include "cli/lines/ids.h"
#include "cli/lines/record.h"
#include "text/language.h"
#include "text/sentences.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

// Each sentence of a line draws from its own stream, numbered above any line.
enum { PIECE_STREAM_SHIFT = 40 };

typedef struct {
  const Work *work;
  Line *line;
  Record record;
  Direction direction;
  size_t tag_length;  // of a leading ">>xxx<< ", which every sentence of a split line needs
  Tokens trial;
} Draft;

static bool is_blank(const Work *work, const Record *record) {
  if (record->has_ids) return !record->ids.count;
  if (record->has_pair && clean_trimmed_length(&record->pair)) return false;
  if (!record->exact) return !record->text.length;
  // An empty prompt is a real request to a language model, and tokenize shows whatever it is given.
  CommandId command = work->options->command;
  if (command == COMMAND_TOKENIZE || (command == COMMAND_GENERATE && !work->has_encoder))
    return false;
  return !clean_trimmed_length(&record->text);
}

static bool choose_direction(Draft *draft, Error *error) {
  const Work *work = draft->work;
  const Record *record = &draft->record;
  draft->direction = work->direction;
  if (record->own_languages) {
    if (!work_direction(work, record->from, record->to, &draft->direction, error)) return false;
  } else if (work->no_direction.fault && (!record->has_ids || record->from || record->to)) {
    *error = work->no_direction;
    return false;
  }
  draft->line->variant = work_variant(work, &draft->direction);
  if (draft->line->variant->refusal.fault) *error = draft->line->variant->refusal;
  return !draft->line->variant->refusal.fault;
}

// Encodes --prefix, the language tag and this part of the line as one input.
static bool encode(const Draft *draft, const char *text, size_t length, Tokens *tokens,
                   Error *error) {
  const Work *work = draft->work;
  if (!work->tokenizer)
    return FAIL(error, "this model has no tokenizer: give \"ids\", or --tokenizer PATH");
  EncodeOptions how = {TEXT_INPUT, &draft->direction, work->tags_tokens};
  const char *prefix = work->options->prefix ? work->options->prefix : "";
  size_t prefix_length = strlen(prefix), total = prefix_length + draft->tag_length + length;
  if (total == length) return tokenizer_encode(work->tokenizer, text, length, how, tokens, error);
  char *whole = malloc(total);
  if (!whole) return FAIL_MEMORY(error);
  char *end = mempcpy(whole, prefix, prefix_length);
  memcpy(mempcpy(end, draft->record.text.bytes, draft->tag_length), text, length);
  bool ok = tokenizer_encode(work->tokenizer, whole, total, how, tokens, error);
  free(whole);
  return ok;
}

static bool place_spans(const Draft *draft, Tokens *tokens, Error *error) {
  const char *prefix = draft->work->options->prefix;
  int32_t shift = prefix ? (int32_t)utf8_count(slice_of(prefix)) : 0;
  for (Span *span = tokens->spans; span < tokens->spans + tokens->count; span++)
    *span = (Span){MAX(span->start - shift, 0), MAX(span->end - shift, 0)};
  return !draft->record.cleaned ||
         clean_restore_spans(&draft->line->text, tokens->spans, tokens->count, error);
}

static bool make_pieces(Line *line, int count, Error *error) {
  line_drop_pieces(line);
  if (!count) return true;
  line->pieces = calloc((size_t)count, sizeof *line->pieces);
  if (!line->pieces) return FAIL_MEMORY(error);
  line->piece_count = count;
  return true;
}

static bool refuse_length(int count, int limit, LongLines rule, Error *error) {
  return FAIL(error, "%d tokens are more than the limit of %d%s", count, limit,
              rule == LONG_FAIL ? "; see --long-lines and --max-input-tokens" : "");
}

static bool encode_pair(Draft *draft, Tokens *tokens, LongLines rule, Error *error) {
  const Work *work = draft->work;
  const Record *record = &draft->record;
  int limit = work->options->command == COMMAND_TOKENIZE ? INT32_MAX : work->input_limit;
  int dropped = 0;
  Text first = {0};
  bool ok = work_check_pairs(work, error) &&
            text_add_string(&first, work->options->prefix ? work->options->prefix : "", error) &&
            text_add(&first, record->text.bytes, record->text.length, error) &&
            tokenizer_encode_pair(work->tokenizer, text_slice(&first), text_slice(&record->pair),
                                  limit, tokens, &dropped, error);
  free(first.bytes);
  if (ok && dropped && rule != LONG_TRUNCATE)
    return refuse_length(tokens->count + dropped, limit, rule, error);
  draft->line->truncated = dropped > 0;
  return ok;
}

static bool apply_limit(Draft *draft, Tokens *tokens, LongLines rule, Error *error) {
  int limit = draft->work->input_limit;
  if (tokens->count <= limit) return true;
  // In ids, nothing says where the two texts of a pair end.
  if (rule != LONG_TRUNCATE || tokens->opening + tokens->closing >= limit || tokens->second_segment)
    return refuse_length(tokens->count, limit, rule, error);
  draft->line->truncated = true;
  tokens_truncate(tokens, limit);
  return true;
}

static bool sentence_fits(void *context, const char *text, size_t length) {
  Draft *draft = context;
  Error ignored;  // it comes again when the sentence is encoded for good
  return !encode(draft, text, length, &draft->trial, &ignored) ||
         draft->trial.count <= draft->work->input_limit;
}

static size_t language_tag_length(const char *text) {
  size_t name = strncmp(text, ">>", 2) ? 0 : strcspn(text + 2, "< ");
  if (!name || strncmp(text + 2 + name, "<<", 2) != 0) return 0;
  return name + 4 + (text[name + 4] == ' ');
}

static bool encode_sentences(Draft *draft, LongLines rule, Error *error) {
  Line *line = draft->line;
  const Text *whole = &draft->record.text;
  draft->tag_length = language_tag_length(whole->bytes);
  const char *text = whole->bytes + draft->tag_length;
  // If the prefix and template leave no room, cutting would only go on down to single characters.
  bool cuts = rule == LONG_SPLIT && sentence_fits(draft, "a", 1);
  Sentence *sentences = NULL;
  int count = 0;
  bool ok = sentences_split(text, whole->length - draft->tag_length, cuts ? sentence_fits : NULL,
                            draft, &sentences, &count, error) &&
            make_pieces(line, count, error);
  for (int i = 0; ok && i < count; i++) {
    Tokens *input = &line->pieces[i].input;
    ok = encode(draft, text + sentences[i].start, sentences[i].length, input, error) &&
         apply_limit(draft, input, rule, error);
  }
  free(sentences);
  line->split = count > 1;
  return ok;
}

static bool encode_input(Draft *draft, Error *error) {
  const Work *work = draft->work;
  Record *record = &draft->record;
  LongLines rule = work_long_lines(work, record->to != NULL);
  if (work->options->split_sentences && !record->has_ids)
    return encode_sentences(draft, rule, error);
  if (!make_pieces(draft->line, 1, error)) return false;
  Tokens *input = &draft->line->pieces[0].input;
  if (record->has_pair) return encode_pair(draft, input, rule, error);
  if (record->has_ids) {
    *input = record->ids;
    record->ids = (Tokens){0};
    if (rule == LONG_SPLIT) rule = LONG_FAIL;
  } else if (!encode(draft, record->text.bytes, record->text.length, input, error)) {
    return false;
  }
  if (work->options->command == COMMAND_TOKENIZE) return true;
  if (!input->count) return make_pieces(draft->line, 0, error);
  if (rule == LONG_SPLIT && input->count > work->input_limit)
    return encode_sentences(draft, rule, error);
  return apply_limit(draft, input, rule, error) &&
         (!input->spans || place_spans(draft, input, error));
}

static bool encode_output(const Work *work, const Direction *direction, const Text *text,
                          TextRole role, Tokens *tokens, Error *error) {
  if (!work->writes_text)
    return ids_parse(text->bytes, text->length, work_output_vocabulary(work), tokens, error);
  return tokenizer_encode(work->tokenizer, text->bytes, text->length,
                          (EncodeOptions){role, direction, false}, tokens, error);
}

bool prepare_target_prefix(const Work *work, const Direction *direction, const char *text,
                           Tokens *tokens, Error *error) {
  if (!text || !*text) return true;
  Text view = {.bytes = (char *)text, .length = strlen(text)};
  return encode_output(work, direction, &view, TEXT_TARGET_PREFIX, tokens, error) ||
         FAIL_IN(error, "the target prefix");
}

static bool encode_target(Draft *draft, Error *error) {
  const Work *work = draft->work;
  Line *line = draft->line;
  if (line->variant->job.kind == JOB_GENERATE)
    return prepare_target_prefix(work, &draft->direction, draft->record.target_prefix,
                                 &line->target, error);
  if (!work->options->target || work_takes_pairs(work)) return true;
  Text *text = &line->target_text;
  bool ok = clean_check(text, error) && (work->options->raw || clean_text(text, text, error)) &&
            encode_output(work, &draft->direction, text, TEXT_TARGET, &line->target, error);
  if (!ok) return FAIL_IN(error, "the target");
  // With no target tokens the engine would score the input instead.
  return line->target.count || make_pieces(line, 0, error);
}

static void fill_requests(const Draft *draft) {
  Line *line = draft->line;
  for (int i = 0; i < line->piece_count; i++) {
    Piece *piece = &line->pieces[i];
    Request *request = &piece->request;
    *request = request_empty();
    request->input = (IdList){piece->input.ids, piece->input.count};
    request->second_segment = piece->input.second_segment;
    if (i == 0) request->target = (IdList){line->target.ids, line->target.count};
    request->start_id = draft->direction.start_id;
    request->forced_first_id = draft->direction.forced_first_id;
    request->max_tokens = draft->record.max_tokens;
    request->seed = draft->record.seed;
    request->stream = draft->record.stream + ((uint64_t)i << PIECE_STREAM_SHIFT);
    request->user = piece;
    piece->line = line;
  }
}

Fault prepare_line(const Work *work, Line *line) {
  if (line->failed) return FAULT_FAILED;
  Draft draft = {.work = work, .line = line};
  Error error;
  bool ok = record_read(work, line, &draft.record, &error);
  if (ok && !is_blank(work, &draft.record))
    ok = choose_direction(&draft, &error) && encode_input(&draft, &error) &&
         encode_target(&draft, &error);
  if (ok) {
    fill_requests(&draft);
  } else {
    line_drop_pieces(line);
    line_fail(line, error.message);
  }
  // Only entities quote the line again, and a window is long in flight.
  if (!work->tags_tokens) {
    free(line->text.bytes);
    line->text = (Text){0};
  }
  record_free(&draft.record);
  tokens_free(&draft.trial);
  return ok ? FAULT_NONE : error.fault;
}
