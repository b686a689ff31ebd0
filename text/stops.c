#include "text/stops.h"

#include <stdlib.h>
#include <sys/param.h>

typedef struct {
  const Tokenizer *tokenizer;
  const Settings *settings;
  DecodeOptions how;
  IdList prefix, ids;
  Error *error;
} Output;

static bool is_end(const Settings *settings, int32_t id) {
  for (int i = 0; i < settings->end_ids.count; i++)
    if (settings->end_ids.ids[i] == id) return true;
  return false;
}

// Only a last character can be broken, where the output has been cut short.
static bool decode_verbatim(const Output *o, int count, Text *text) {
  const TokenTexts *texts = o->settings->token_texts;
  bool drops_space = o->settings->verbatim == VERBATIM_AFTER_SPACE;
  text->length = 0;
  for (int i = 0; i < o->prefix.count + count; i++) {
    int32_t id = i < o->prefix.count ? o->prefix.ids[i] : o->ids.ids[i - o->prefix.count];
    int32_t start = texts->starts[id], end = texts->starts[id + 1];
    if (texts->special[id] || start == end || (i >= o->prefix.count && is_end(o->settings, id)))
      continue;
    start += drops_space && texts->bytes[start] == ' ';
    drops_space = false;
    if (!text_add(text, texts->bytes + start, (size_t)(end - start), o->error)) return false;
  }
  text->length = utf8_valid_length(text_slice(text));
  return text_add(text, "", 0, o->error);
}

// The text of the prefix and the first `count` ids.
static bool decode(const Output *o, int count, Text *text) {
  if (o->settings && o->settings->verbatim) return decode_verbatim(o, count, text);
  if (!o->prefix.count)
    return tokenizer_decode(o->tokenizer, (IdList){o->ids.ids, count}, o->how, text, o->error);
  int32_t *all = malloc((size_t)(o->prefix.count + count) * sizeof *all);
  if (!all) return FAIL_MEMORY(o->error);
  memcpy(all, o->prefix.ids, (size_t)o->prefix.count * sizeof *all);
  if (count) memcpy(all + o->prefix.count, o->ids.ids, (size_t)count * sizeof *all);
  bool ok = tokenizer_decode(o->tokenizer, (IdList){all, o->prefix.count + count}, o->how, text,
                             o->error);
  free(all);
  return ok;
}

// Whether `stop` begins at byte `offset` of token `index`, holds a special token, and reaches the
// last token; or, in a partial output, may yet do so.
static bool hidden_stop_at(const Output *o, const char *stop, int index, int offset) {
  const TokenTexts *texts = o->settings->token_texts;
  size_t left = strlen(stop);
  bool hidden = false;
  for (; index < o->ids.count && left; index++, offset = 0) {
    int32_t id = o->ids.ids[index];
    if (id >= texts->count) return false;
    size_t size = (size_t)(texts->starts[id + 1] - texts->starts[id] - offset);
    if (texts->special[id] && (offset || size > left)) return false;
    size = MIN(size, left);
    if (memcmp(texts->bytes + texts->starts[id] + offset, stop, size) != 0) return false;
    hidden |= texts->special[id];
    stop += size;
    left -= size;
  }
  return hidden && index == o->ids.count && (!left || o->how.partial);
}

// Decoding skips special tokens, so a stop string that holds one has to be found among the ids.
// Gives the ids to decode, and how many bytes of the last are then too many.
static int find_hidden_stop(const Output *o, size_t *excess) {
  const TokenTexts *texts = o->settings->token_texts;
  const Strings lists[] = {o->settings->stop_strings, o->settings->stops};
  int count = o->ids.count, reach = MAX(lists[0].size, lists[1].size);
  for (int index = o->ids.count - 1; index >= 0 && reach > 0; index--) {
    int32_t id = o->ids.ids[index];
    int size = id < texts->count ? texts->starts[id + 1] - texts->starts[id] : 0;
    for (int offset = size - 1; offset >= 0; offset--)
      for (int i = 0; i < 2; i++) {
        FOR_STRINGS(stop, lists[i]) {
          if (!hidden_stop_at(o, stop, index, offset)) continue;
          count = index + (offset > 0);
          *excess = offset ? (size_t)(size - offset) : 0;
        }
      }
    if (index < o->ids.count - 1) reach -= size;
  }
  return count;
}

// Where the first stop string begins that starts from `start` on and ends after `early`. In a
// partial text, an end that may yet become one counts too.
static size_t find_stop(const Output *o, const Text *text, size_t start, size_t early) {
  const Strings lists[] = {o->settings->stop_strings, o->settings->stops};
  size_t first = text->length;
  for (int i = 0; i < 2; i++) {
    FOR_STRINGS(stop, lists[i]) {
      size_t size = strlen(stop);
      for (size_t at = MAX(start, early >= size ? early - size + 1 : 0); at < first; at++) {
        size_t left = text->length - at;
        if ((o->how.partial || size <= left) && !memcmp(text->bytes + at, stop, MIN(size, left)))
          first = at;
      }
    }
  }
  return first;
}

// No stop string counts that ends within the first `least` ids.
static bool cut(Output o, int least, Finish finish, Text *text) {
  if (!o.settings || !settings_have_stops(o.settings)) return decode(&o, o.ids.count, text);
  size_t excess = 0;
  int count =
      finish == FINISH_NONE || finish == FINISH_STOP ? find_hidden_stop(&o, &excess) : o.ids.count;
  if (!decode(&o, 0, text)) return false;
  size_t start = text->length;
  least = MIN(least, count);
  if (least > 0 && !decode(&o, least, text)) return false;
  size_t early = text->length;
  if (!decode(&o, count, text)) return false;
  text->length = MAX(text->length - MIN(excess, text->length), MIN(start, text->length));
  text->length = utf8_valid_length((Slice){text->bytes, find_stop(&o, text, start, early)});
  text->bytes[text->length] = 0;
  return true;
}

bool stops_cut(const Tokenizer *tokenizer, const Request *request, bool continues, IdList ids,
               Finish finish, Text *text, Error *error) {
  Output o = {
      tokenizer, request->settings, {.partial = finish == FINISH_NONE}, request->target, ids,
      error};
  if (continues) o.how.prompt = request->input;
  return cut(o, request_least_tokens(request), finish, text);
}

// A run of byte tokens that has lost its start is no UTF-8.
static size_t sound_length(Slice text) {
  size_t at = 0;
  while (slice_has_at(text, at, "\uFFFD")) at += strlen("\uFFFD");
  return text.length - at;
}

// The last ids are decoded alone, with and without the new ones. Whatever their start makes of the
// first bytes is the same in both, so the difference is the news, if all that was held back lay
// among them.
static bool add_news(Output tail, int known, Text *text, bool *added) {
  enum { SETTLED_BYTES = 16 };
  Output earlier = tail;
  earlier.ids.count = known;
  Text before = {0}, after = {0};
  int held = tail.settings ? MAX(tail.settings->stop_strings.size, tail.settings->stops.size) : 0;
  bool ok = cut(earlier, 0, FINISH_NONE, &before) && cut(tail, 0, FINISH_NONE, &after);
  *added = ok && sound_length(text_slice(&before)) > (size_t)held + SETTLED_BYTES &&
           slice_starts_with(text_slice(&after), text_slice(&before));
  ok = ok && (!*added || text_add(text, after.bytes + before.length, after.length - before.length,
                                  tail.error));
  free(before.bytes);
  free(after.bytes);
  return ok;
}

bool stops_extend(const Tokenizer *tokenizer, const Request *request, bool continues, IdList ids,
                  int known, Text *text, Error *error) {
  enum { FEWEST_IDS = 24 };
  bool added = false, has_stops = request->settings && settings_have_stops(request->settings);
  int first = has_stops ? MAX(request_least_tokens(request), 0) : 0;
  for (int count = FEWEST_IDS; !added && known - count > first; count *= 2) {
    IdList last = {ids.ids + known - count, ids.count - known + count};
    Output tail = {tokenizer, request->settings, {.partial = true}, .ids = last, .error = error};
    if (!add_news(tail, count, text, &added)) return false;
  }
  return added || stops_cut(tokenizer, request, continues, ids, FINISH_NONE, text, error);
}
