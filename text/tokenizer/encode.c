// Text to ids: the template around the text, added tokens, and the way through the steps.
#include "text/language.h"
#include "text/tokenizer/encoder.h"

#include <stdlib.h>
#include <utf8proc.h>

// Real recipes move each byte some 20 times. A made-up one could double the text at every step.
enum { BUDGET_PER_BYTE = 512, MAX_PIECE_BYTES = 1 << 30 };

Piece piece_part(Piece piece, size_t from, size_t to) {
  return (Piece){{piece.text.bytes + from, to - from},
                 piece.origins ? piece.origins + from : NULL,
                 piece.first && from == 0};
}

// Spaces and inserted text have empty origins, and so stay out of the span's ends.
Span piece_span(Piece piece, size_t from, size_t to) {
  if (!piece.origins) return (Span){0};
  int32_t place =
      from < piece.text.length ? piece.origins[from].start : piece.origins[from - 1].end;
  Span span = {place, place};
  for (size_t at = from; at < to; at++) {
    Span origin = piece.origins[at];
    if (origin.start == origin.end) continue;
    if (span.start == span.end) span = origin;
    if (origin.start < span.start) span.start = origin.start;
    if (origin.end > span.end) span.end = origin.end;
  }
  return span;
}

static bool grow(Tokens *tokens, bool spans, Error *error) {
  if (tokens->capacity > INT32_MAX / 4) return FAIL(error, "the text makes too many tokens");
  size_t capacity = 2 * (size_t)tokens->capacity + 64;
  int32_t *ids = realloc(tokens->ids, capacity * sizeof *ids);
  if (!ids) return FAIL_MEMORY(error);
  tokens->ids = ids;
  if (spans || tokens->spans) {
    Span *more = realloc(tokens->spans, capacity * sizeof *more);
    if (!more) return FAIL_MEMORY(error);
    tokens->spans = more;
  }
  tokens->capacity = (int)capacity;
  return true;
}

bool encoder_emit(Encoder *encoder, int32_t id, Piece piece, size_t from, size_t to) {
  Tokens *tokens = encoder->tokens;
  int32_t unknown_id = encoder->tokenizer->words.unknown_id;
  if (id < 0) id = unknown_id;
  if (id < 0) return FAIL(encoder->error, "the tokenizer has no token for part of the text");
  bool full = tokens->count == tokens->capacity || (encoder->spans && !tokens->spans);
  if (full && !grow(tokens, encoder->spans, encoder->error)) return false;
  if (encoder->spans) tokens->spans[tokens->count] = piece_span(piece, from, to);
  tokens->ids[tokens->count++] = id;
  tokens->unknown += id == unknown_id;
  return true;
}

static bool emit_alone(Encoder *encoder, int32_t id) {
  return encoder_emit(encoder, id, (Piece){0}, 0, 0);
}

static bool is_word_character(const char *bytes) {
  utf8proc_category_t category = utf8proc_category(utf8_character(bytes));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC;
}

static bool stands_alone(Slice text, size_t start, size_t end) {
  return (start == 0 || !is_word_character(text.bytes + utf8_before(text.bytes, start))) &&
         (end == text.length || !is_word_character(text.bytes + end));
}

static size_t skip_spaces(Slice text, size_t at) {
  while (at < text.length && utf8_is_space(utf8_character(text.bytes + at)))
    at += utf8_size(text.bytes[at]);
  return at;
}

// The leftmost added token wins, and of those the longest. The text between goes to `next`.
static bool cut_added(Encoder *encoder, const Vocabulary *added, const Step *next, Piece piece) {
  Slice text = piece.text;
  size_t done = 0;
  for (size_t at = 0; at < text.length;) {
    Prefix token = {0};
    if (added->first_bytes[(uint8_t)text.bytes[at]])
      token = vocabulary_longest_prefix(added, (Slice){text.bytes + at, text.length - at});
    if (token.length && guard_bars(encoder, token.id, piece, at, at + token.length))
      token.length = 0;
    size_t start = at;
    at += token.length ? token.length : 1;
    if (!token.length) continue;
    int flags = token_flags(encoder->tokenizer, token.id);
    if (flags & TOKEN_SINGLE_WORD && !stands_alone(text, start, at)) continue;
    if (flags & TOKEN_LSTRIP)
      start = done + utf8_trim_end((Slice){text.bytes + done, start - done}).length;
    if (flags & TOKEN_RSTRIP) at = skip_spaces(text, at);
    if (!encoder_pass(encoder, next, piece_part(piece, done, start)) ||
        !encoder_emit(encoder, token.id, piece, start, at))
      return false;
    done = at;
  }
  return encoder_pass(encoder, next, piece_part(piece, done, text.length));
}

bool encoder_pass(Encoder *encoder, const Step *step, Piece piece) {
  const Tokenizer *tokenizer = encoder->tokenizer;
  Slice text = piece.text;
  if (!text.length) return true;
  if (text.length > encoder->budget || text.length > MAX_PIECE_BYTES)
    return FAIL(encoder->error, "the tokenizer makes the text grow without bound");
  encoder->budget -= text.length;
  if (step == tokenizer->encoding.steps + tokenizer->encoding.count)
    return encoder->guard ? guard_encode_word(encoder, piece) : word_encode(encoder, piece);
  if (step->kind == STEP_ADDED_RAW)
    return cut_added(encoder, &tokenizer->added_raw.vocabulary, step + 1, piece);
  if (step->kind != STEP_ADDED_NORMALIZED) return step_run(encoder, step, piece);
  if (encoder->normalized)
    return text_add(encoder->normalized, text.bytes, text.length, encoder->error);
  return cut_added(encoder, &tokenizer->added_normalized.vocabulary, step + 1, piece);
}

bool encoder_run(Encoder *encoder, const Step *first, Slice text, const Span *origins) {
  encoder->budget = BUDGET_PER_BYTE * (text.length + 64);
  bool ok = encoder_pass(encoder, first, (Piece){text, origins, true});
  for (int i = 0; i < encoder->tokenizer->encoding.count; i++) {
    free(encoder->rewrites[i].text.bytes);
    free(encoder->rewrites[i].origins.bytes);
  }
  free(encoder->scratch.bytes);
  free(encoder->more_scratch.bytes);
  matcher_free(&encoder->matcher);
  return ok;
}

bool encoder_normalize(const Tokenizer *tokenizer, Slice text, Text *normalized, Error *error) {
  Encoder encoder = {.tokenizer = tokenizer, .normalized = normalized, .error = error};
  return encoder_run(&encoder, tokenizer->encoding.steps + 1, text, NULL);
}

// The first `skipped` bytes are a prefix, which is not part of the text as given.
static Span *trace_origins(Slice text, size_t skipped) {
  Span *origins = calloc(text.length + 1, sizeof *origins);
  int32_t count = 0;
  for (size_t at = skipped; origins && at < text.length; count++) {
    Span origin = {count, count + !utf8_is_space(utf8_character(text.bytes + at))};
    for (size_t end = at + utf8_size(text.bytes[at]); at < end; at++) origins[at] = origin;
  }
  return origins;
}

static bool encode_text(Encoder *encoder, const char *prefix, Slice text) {
  Error *error = encoder->error;
  Text joined = {0};
  bool ok = !*prefix || (text_add_repaired(&joined, slice_of(prefix), error) &&
                         text_add(&joined, text.bytes, text.length, error));
  Slice whole = ok && *prefix ? text_slice(&joined) : text;
  Span *origins = encoder->spans ? trace_origins(whole, whole.length - text.length) : NULL;
  ok = ok && (origins || !encoder->spans || FAIL_MEMORY(error)) &&
       encoder_run(encoder, encoder->tokenizer->encoding.steps, whole, origins);
  free(origins);
  free(joined.bytes);
  return ok;
}

static Template choose_template(const Tokenizer *tokenizer, TextRole role, Direction direction) {
  if (role == TEXT_INPUT) return tokenizer->input;
  if (role == TEXT_TARGET && tokenizer->model->spec.encoder.vocabulary) return tokenizer->output;
  bool forced = tokenizer->languages.use == TARGET_FIRST_TOKEN && direction.target_id >= 0;
  if (role == TEXT_TARGET_PREFIX && forced) return (Template){{SLOT_LANGUAGE, SLOT_TEXT}, 2};
  return (Template){{SLOT_TEXT}, 1};
}

static bool fill_template(Encoder *encoder, TextRole role, Direction direction, Slice text) {
  Tokens *tokens = encoder->tokens;
  Template template = choose_template(encoder->tokenizer, role, direction);
  bool input = role == TEXT_INPUT;
  int32_t language = input ? direction.source_id : direction.target_id;
  const char *prefix = "";
  if (input && !language_prefix(encoder->tokenizer, &direction, text, &prefix, encoder->error))
    return false;
  for (int i = 0; i < template.count; i++) {
    int32_t slot = template.slots[i];
    if (slot == SLOT_TEXT) {
      tokens->opening = i;
      tokens->closing = template.count - 1 - i;
      if (!encode_text(encoder, prefix, text)) return false;
    } else if (slot == SLOT_LANGUAGE && language < 0) {
      return FAIL_USAGE(encoder->error, "this model needs %s", input ? "`from`" : "`to`");
    } else if (!emit_alone(encoder, slot == SLOT_LANGUAGE ? language : slot)) {
      return false;
    }
  }
  return true;
}

bool encoder_begin(Slice text, Tokens *tokens, Error *error) {
  tokens->count = tokens->opening = tokens->closing = tokens->unknown = tokens->second_segment = 0;
  if (text.length > MAX_TEXT_BYTES)
    return FAIL(error, "the text is longer than %d bytes", MAX_TEXT_BYTES);
  return utf8_is_valid(text) || FAIL(error, "the text is not UTF-8");
}

bool tokenizer_encode(const Tokenizer *tokenizer, const char *bytes, size_t length,
                      EncodeOptions options, Tokens *tokens, Error *error) {
  Slice text = {length ? bytes : "", length};
  tokens->cuts_left = tokenizer->model->spec.truncates_left;
  if (!encoder_begin(text, tokens, error)) return false;
  bool input = options.role == TEXT_INPUT;
  Encoder encoder = {.tokenizer = tokenizer,
                     .side = input ? &tokenizer->source : &tokenizer->target,
                     .tokens = tokens,
                     .spans = options.spans,
                     .error = error};
  Direction direction = options.direction ? *options.direction : language_none();
  if (!fill_template(&encoder, options.role, direction, text)) return false;
  bool empty_prompt = input && !tokens->count && !tokenizer->model->spec.encoder.vocabulary;
  if (!empty_prompt || tokenizer->empty_prompt_id < 0) return true;
  tokens->opening = 1;
  return emit_alone(&encoder, tokenizer->empty_prompt_id);
}

bool tokens_truncate(Tokens *tokens, int limit) {
  int kept = limit - tokens->closing;
  if (kept < tokens->opening) kept = tokens->opening;
  int dropped = tokens->count - tokens->closing - kept;
  if (dropped <= 0) return false;
  int gap = tokens->cuts_left ? tokens->opening : kept;
  size_t after = (size_t)(tokens->count - gap - dropped);
  memmove(tokens->ids + gap, tokens->ids + gap + dropped, after * sizeof *tokens->ids);
  if (tokens->spans)
    memmove(tokens->spans + gap, tokens->spans + gap + dropped, after * sizeof *tokens->spans);
  tokens->count -= dropped;
  return true;
}

bool tokens_append(Tokens *tokens, int32_t id, Error *error) {
  if (tokens->count == tokens->capacity && !grow(tokens, false, error)) return false;
  tokens->ids[tokens->count++] = id;
  return true;
}

bool tokens_append_all(Tokens *tokens, IdList ids, Error *error) {
  for (int i = 0; i < ids.count; i++)
    if (!tokens_append(tokens, ids.ids[i], error)) return false;
  return true;
}

void tokens_free(Tokens *tokens) {
  free(tokens->ids);
  free(tokens->spans);
  *tokens = (Tokens){0};
}
