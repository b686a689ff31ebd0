// Ids to text. The tokens' texts form a list, each step of the recipe turns the list into another,
// and the last list is joined.
#include "text/tokenizer/encoder.h"

#include <ctype.h>
#include <stdlib.h>

// Real recipes hardly lengthen a text. A made-up one could double it at every step.
enum { MAX_GROWTH = 16, CONTEXT_TOKENS = 4 };

typedef struct {
  size_t end;
  bool special;
} Item;

// The items' texts, back to back, and an Item for each.
typedef struct {
  Text text, items;
} List;

typedef struct {
  const Tokenizer *tokenizer;
  DecodeOptions options;
  List list, next;
  Text scratch;
  size_t limit;  // on the bytes of a list
  Matcher matcher;
  Error *error;
} Decoder;

static size_t list_count(const List *list) { return list->items.length / sizeof(Item); }

static Item list_item(const List *list, size_t index) {
  return ((const Item *)list->items.bytes)[index];
}

static Slice list_text(const List *list, size_t index) {
  size_t start = index ? list_item(list, index - 1).end : 0;
  return (Slice){text_slice(&list->text).bytes + start, list_item(list, index).end - start};
}

static bool put(Decoder *decoder, Slice text) {
  if (decoder->next.text.length > decoder->limit)
    return FAIL(decoder->error, "the tokenizer makes the text grow without bound");
  return text_add(&decoder->next.text, text.bytes, text.length, decoder->error);
}

static bool end_item(Decoder *decoder, bool special) {
  Item item = {decoder->next.text.length, special};
  return text_add(&decoder->next.items, &item, sizeof item, decoder->error);
}

static void advance(Decoder *decoder) {
  List old = decoder->list;
  decoder->list = decoder->next;
  decoder->next = old;
  decoder->next.text.length = decoder->next.items.length = 0;
}

static void decoder_free(Decoder *decoder) {
  free(decoder->list.text.bytes);
  free(decoder->list.items.bytes);
  free(decoder->next.text.bytes);
  free(decoder->next.items.bytes);
  free(decoder->scratch.bytes);
  matcher_free(&decoder->matcher);
}

// NULL bytes for an id that gives no text.
static Slice token_text(const Decoder *decoder, int32_t id) {
  const Tokenizer *tokenizer = decoder->tokenizer;
  if (token_flags(tokenizer, id) & TOKEN_SPECIAL && !decoder->options.keep_special)
    return (Slice){0};
  Slice text = vocabulary_token(&tokenizer->added_normalized.vocabulary, id);
  if (!text.bytes) text = vocabulary_token(&tokenizer->added.vocabulary, id);
  return text.bytes ? text : vocabulary_token(tokenizer->target.vocabulary, id);
}

// The byte that a token such as "<0x41>" stands for, or -1.
static int fallback_byte(Slice token) {
  if (token.length != 6 || !slice_starts_with(token, slice_of("<0x")) || token.bytes[5] != '>' ||
      !isxdigit((uint8_t)token.bytes[3]) || !isxdigit((uint8_t)token.bytes[4]))
    return -1;
  return (int)strtol(token.bytes + 3, NULL, 16);
}

static bool put_replaced(Decoder *decoder, const Pattern *pattern, Slice with, Slice text) {
  size_t done = 0;
  for (Match match = {0};; done = match.end) {
    if (!pattern_next(pattern, &decoder->matcher, text, &match, decoder->error)) return false;
    if (!match.found) return put(decoder, (Slice){text.bytes + done, text.length - done});
    if (!put(decoder, (Slice){text.bytes + done, match.start - done}) || !put(decoder, with))
      return false;
  }
}

static bool applies(const Decoder *decoder, Scope scope, bool first) {
  if (scope == ON_PARTIAL) return decoder->options.partial;
  return scope == ON_ALL || first == (scope == ON_FIRST);
}

static bool replace(Decoder *decoder, const Step *step) {
  for (size_t i = 0; i < list_count(&decoder->list); i++) {
    Slice text = list_text(&decoder->list, i);
    bool ok = applies(decoder, step->scope, i == 0)
                  ? put_replaced(decoder, &step->pattern, step->with, text)
                  : put(decoder, text);
    if (!ok || !end_item(decoder, list_item(&decoder->list, i).special)) return false;
  }
  return true;
}

// A token with any character that stands for no byte is taken as it is.
static bool add_bytes(Text *bytes, Slice token, Error *error) {
  size_t start = bytes->length;
  for (size_t at = 0; at < token.length; at += utf8_size(token.bytes[at])) {
    int byte = byte_from_character(utf8_character(token.bytes + at));
    if (byte < 0) {
      bytes->length = start;
      return text_add(bytes, token.bytes, token.length, error);
    }
    if (!text_add(bytes, &(uint8_t){(uint8_t)byte}, 1, error)) return false;
  }
  return true;
}

static bool join_bytes(Decoder *decoder) {
  decoder->scratch.length = 0;
  for (size_t i = 0; i < list_count(&decoder->list); i++)
    if (!add_bytes(&decoder->scratch, list_text(&decoder->list, i), decoder->error)) return false;
  return text_add_repaired(&decoder->next.text, text_slice(&decoder->scratch), decoder->error) &&
         end_item(decoder, false);
}

// A run of byte tokens that is not UTF-8 as a whole becomes one U+FFFD for each.
static bool end_byte_run(Decoder *decoder) {
  Slice run = text_slice(&decoder->scratch);
  decoder->scratch.length = 0;
  if (utf8_is_valid(run)) return !run.length || (put(decoder, run) && end_item(decoder, false));
  for (size_t i = 0; i < run.length; i++)
    if (!put(decoder, slice_of("\xEF\xBF\xBD")) || !end_item(decoder, false)) return false;
  return true;
}

static bool join_byte_tokens(Decoder *decoder) {
  decoder->scratch.length = 0;
  for (size_t i = 0; i < list_count(&decoder->list); i++) {
    Slice text = list_text(&decoder->list, i);
    int byte = fallback_byte(text);
    bool ok = byte >= 0 ? text_add(&decoder->scratch, &(uint8_t){(uint8_t)byte}, 1, decoder->error)
                        : end_byte_run(decoder) && put(decoder, text) && end_item(decoder, false);
    if (!ok) return false;
  }
  return end_byte_run(decoder);
}

// The reference decodes with the source's model unless the target has a vocabulary of its own.
static bool end_piece_run(Decoder *decoder) {
  const Tokenizer *tokenizer = decoder->tokenizer;
  bool own = tokenizer->target.vocabulary != &tokenizer->vocabulary;
  size_t count = decoder->scratch.length / sizeof(Slice);
  decoder->scratch.length = 0;
  return sentencepiece_decode((own ? tokenizer->target : tokenizer->source).sentencepiece,
                              (const Slice *)decoder->scratch.bytes, count, &decoder->next.text,
                              decoder->error);
}

static bool join_pieces(Decoder *decoder, const Step *step) {
  decoder->scratch.length = 0;
  for (size_t i = 0; i < list_count(&decoder->list); i++) {
    Slice text = list_text(&decoder->list, i);
    bool ok = list_item(&decoder->list, i).special
                  ? end_piece_run(decoder) && put(decoder, text) && put(decoder, step->with)
                  : text_add(&decoder->scratch, &text, sizeof text, decoder->error);
    if (!ok) return false;
  }
  return end_piece_run(decoder) && end_item(decoder, false);
}

static bool run_step(Decoder *decoder, const Step *step) {
  switch (step->kind) {
  case STEP_REPLACE: return replace(decoder, step);
  case STEP_BYTES: return join_bytes(decoder);
  case STEP_BYTE_FALLBACK: return join_byte_tokens(decoder);
  case STEP_SENTENCEPIECE: return join_pieces(decoder, step);
  default: return put(decoder, text_slice(&decoder->list.text)) && end_item(decoder, false);
  }
}

static bool list_tokens(Decoder *decoder, IdList ids) {
  decoder->limit = SIZE_MAX;
  for (int i = 0; i < ids.count; i++) {
    Slice text = token_text(decoder, ids.ids[i]);
    bool special = token_flags(decoder->tokenizer, ids.ids[i]) & TOKEN_SPECIAL;
    if (text.bytes && !(put(decoder, text) && end_item(decoder, special))) return false;
  }
  decoder->limit = MAX_GROWTH * (decoder->next.text.length + decoder->next.items.length);
  return true;
}

// Leaves the text of both lists of ids in `decoder->list`.
static bool decode(Decoder *decoder, IdList context, IdList ids) {
  if (!list_tokens(decoder, context) || !list_tokens(decoder, ids)) return false;
  advance(decoder);
  const Steps *steps = &decoder->tokenizer->decoding;
  for (int i = 0; i < steps->count; i++) {
    if (!run_step(decoder, &steps->steps[i])) return false;
    advance(decoder);
  }
  return true;
}

// Whether no run of byte tokens can reach across this token.
static bool is_whole_token(const Decoder *decoder, int32_t id) {
  Slice text = token_text(decoder, id);
  return text.bytes && fallback_byte(text) < 0;
}

// The end of the prompt: enough of it to decide how the continuation starts.
static IdList context_of(const Decoder *decoder, IdList prompt) {
  int start = prompt.count;
  for (int whole = 0; start > 0 && whole < CONTEXT_TOKENS;)
    whole += is_whole_token(decoder, prompt.ids[--start]);
  return start ? (IdList){prompt.ids + start, prompt.count - start} : prompt;
}

static Slice after_common_start(Slice text, Slice other) {
  size_t at = 0;
  while (at < text.length && at < other.length && text.bytes[at] == other.bytes[at]) at++;
  while (at > 0 && at < text.length && utf8_continues(text.bytes[at])) at--;
  return (Slice){text.bytes + at, text.length - at};
}

static bool decode_continuation(Decoder *decoder, IdList ids, Text *text) {
  bool partial = decoder->options.partial;
  while (partial && ids.count && !is_whole_token(decoder, ids.ids[ids.count - 1])) ids.count--;
  IdList context = context_of(decoder, decoder->options.prompt);
  if (context.count) {
    decoder->options.partial = false;
    if (!decode(decoder, context, (IdList){0}) ||
        !text_add(text, decoder->list.text.bytes, decoder->list.text.length, decoder->error))
      return false;
    decoder->options.partial = partial;
  }
  if (!decode(decoder, context, ids)) return false;
  Slice result = after_common_start(text_slice(&decoder->list.text), text_slice(text));
  while (partial && result.length &&
         utf8_character(result.bytes + utf8_before(result.bytes, result.length)) == 0xFFFD)
    result.length = utf8_before(result.bytes, result.length);
  text->length = 0;
  return text_add(text, result.bytes, result.length, decoder->error);
}

bool tokenizer_decode(const Tokenizer *tokenizer, IdList ids, DecodeOptions options, Text *text,
                      Error *error) {
  Decoder decoder = {.tokenizer = tokenizer, .options = options, .error = error};
  text->length = 0;
  bool ok = decode_continuation(&decoder, ids, text);
  decoder_free(&decoder);
  return ok;
}

// Takes one token from the middle of a text through the steps that come before tokens are joined.
// Its bytes need not be whole characters.
static bool add_token_text(Decoder *decoder, int32_t id, Text *bytes) {
  if (!list_tokens(decoder, (IdList){&id, 1})) return false;
  advance(decoder);
  const Steps *steps = &decoder->tokenizer->decoding;
  for (const Step *step = steps->steps; step < steps->steps + steps->count; step++) {
    Slice text = text_slice(&decoder->list.text);
    bool library = step->kind == STEP_SENTENCEPIECE;
    if (!text.length || step->kind == STEP_FUSE) break;
    if (step->kind == STEP_BYTES) return add_bytes(bytes, text, decoder->error);
    if ((library || step->kind == STEP_BYTE_FALLBACK) && fallback_byte(text) >= 0)
      return text_add(bytes, &(uint8_t){(uint8_t)fallback_byte(text)}, 1, decoder->error);
    if (!library && (step->kind != STEP_REPLACE || !applies(decoder, step->scope, false))) continue;
    Pattern pattern = library ? (Pattern){.literal = slice_of(SPACE_MARK)} : step->pattern;
    if (!put_replaced(decoder, &pattern, library ? slice_of(" ") : step->with, text)) return false;
    advance(decoder);
    if (library) break;
  }
  return text_add(bytes, decoder->list.text.bytes, decoder->list.text.length, decoder->error);
}

bool tokenizer_token_texts(const Tokenizer *tokenizer, int count, TokenTexts *texts, Error *error) {
  Decoder decoder = {.tokenizer = tokenizer, .options.keep_special = true, .error = error};
  Text bytes = {0};
  int32_t *starts = calloc((size_t)count + 1, sizeof *starts);
  uint8_t *special = calloc((size_t)count + 1, 1);
  bool ok = ((starts && special) || FAIL_MEMORY(error)) && text_add(&bytes, "", 0, error);
  for (int32_t id = 0; ok && id < count; id++) {
    ok = add_token_text(&decoder, id, &bytes) &&
         (bytes.length <= INT32_MAX || FAIL(error, "the tokens' texts are larger than 2 GiB"));
    starts[id + 1] = (int32_t)bytes.length;
    special[id] = (token_flags(tokenizer, id) & TOKEN_SPECIAL) != 0;
  }
  decoder_free(&decoder);
  *texts = (TokenTexts){bytes.bytes, starts, special, count};
  if (!ok) token_texts_free(texts);
  return ok;
}

void token_texts_free(TokenTexts *texts) {
  free((void *)texts->bytes);
  free((void *)texts->starts);
  free((void *)texts->special);
  *texts = (TokenTexts){0};
}
