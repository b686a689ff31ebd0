#include "text/prose/holes.h"

#include "text/prose/characters.h"
#include "text/tokenizer/recipe.h"

#include <stdlib.h>

void holes_blank_controls(Text *text, size_t start) {
  for (size_t at = start; at < text->length; at++)
    if ((uint8_t)text->bytes[at] < ' ' || text->bytes[at] == 0x7F) text->bytes[at] = ' ';
}

// Each stretch between unknown tokens is decoded as what follows a plain token, so that it keeps
// the space before it. Decoding drops a space at its end, which is put back by the same means.
static bool add_stretch(const Tokenizer *tokenizer, IdList anchor, IdList ids, bool first,
                        bool last, Text *text, Error *error) {
  Tokens all = {0};
  Text mark = {0}, decoded = {0};
  bool ok = true;
  for (int i = 0; ok && !first && i < anchor.count; i++)
    ok = tokens_append(&all, anchor.ids[i], error);
  for (int i = 0; ok && i < ids.count; i++) ok = tokens_append(&all, ids.ids[i], error);
  for (int i = 0; ok && !last && i < anchor.count; i++)
    ok = tokens_append(&all, anchor.ids[i], error);
  ok = ok && tokenizer_decode(tokenizer, anchor, (DecodeOptions){0}, &mark, error) &&
       tokenizer_decode(tokenizer, (IdList){all.ids, all.count}, (DecodeOptions){0}, &decoded,
                        error);
  size_t head = first ? 0 : mark.length, tail = last ? 0 : mark.length, start = text->length;
  if (ok && decoded.length > head + tail)
    ok = text_add(text, decoded.bytes + head, decoded.length - head - tail, error);
  holes_blank_controls(text, start);
  tokens_free(&all);
  free(mark.bytes);
  free(decoded.bytes);
  return ok;
}

bool holes_decode(const Tokenizer *tokenizer, IdList ids, Text *text, Error *error) {
  int32_t unknown = tokenizer_unknown_id(tokenizer);
  int32_t plain = vocabulary_find(tokenizer->target.vocabulary, slice_of("e"));
  IdList anchor = {&plain, plain >= 0};
  text->length = 0;
  if (!text_add(text, "", 0, error)) return false;
  for (int start = 0, end;; start = end) {
    for (end = start; end < ids.count && ids.ids[end] != unknown;) end++;
    if (!start && end == ids.count) {
      bool ok = tokenizer_decode(tokenizer, ids, (DecodeOptions){0}, text, error);
      holes_blank_controls(text, 0);
      return ok;
    }
    IdList stretch = {ids.ids + start, end - start};
    if (!add_stretch(tokenizer, anchor, stretch, !start, end == ids.count, text, error))
      return false;
    if (end == ids.count) return true;
    while (end < ids.count && ids.ids[end] == unknown) end++;
    if (!text_add_string(text, HOLE, error)) return false;
  }
}

static size_t letters_end(Slice text, size_t at) {
  while (character_is_letter(character_at(text, at))) at += utf8_size(text.bytes[at]);
  return at;
}

bool holes_next(const Alphabet *alphabet, Slice text, size_t start, Hole *hole) {
  const char *found = memchr(text.bytes + start, HOLE[0], text.length - start);
  if (!found) return false;
  *hole = (Hole){.at = (size_t)(found - text.bytes)};
  size_t at = hole->at + 1, end = letters_end(text, at), length = 0;
  // A capital neither follows a small letter nor comes before a word that has one of its own.
  int32_t before = character_before(text, hole->at), next = character_at(text, at);
  if (character_is_small(before) || character_is_digit(before) || character_is_digit(next) ||
      (character_is_capital(next) &&
       character_is_small(character_at(text, at + utf8_size(text.bytes[at])))))
    return true;
  uint8_t rest[16];
  for (; at < end && length + 4 <= sizeof rest; at += utf8_size(text.bytes[at]))
    length += (size_t)utf8proc_encode_char(utf8proc_tolower(character_at(text, at)), rest + length);
  hole->count = alphabet_guess_capitals(alphabet, (Slice){(char *)rest, length}, hole->letters);
  if (hole->count) hole->letters[hole->count++] = 0;
  return true;
}

bool holes_probe(Slice text, const Hole *hole, int32_t letter, Text *probe, Error *error) {
  size_t word_end = letters_end(text, hole->at + 1), end = word_end;
  while (end < text.length && !character_is_letter(character_at(text, end)))
    end += utf8_size(text.bytes[end]);
  end = letters_end(text, end);
  probe->length = 0;
  bool ok = text_add(probe, "", 0, error);
  for (size_t at = 0; ok && at < end; at += utf8_size(text.bytes[at])) {
    int32_t character = character_at(text, at);
    if (at == hole->at) character = letter;
    if (at > hole->at && at < word_end) character = utf8proc_tolower(character);
    if (character && character != HOLE[0]) ok = text_add_character(probe, character, error);
  }
  return ok;
}

bool holes_fill(Text *text, size_t at, int32_t letter, Error *error) {
  uint8_t bytes[4];
  size_t size = (size_t)utf8proc_encode_char(utf8proc_toupper(letter), bytes);
  if (!text_reserve(text, size, error)) return false;
  memmove(text->bytes + at + size, text->bytes + at + 1, text->length - at);
  memcpy(text->bytes + at, bytes, size);
  text->length += size - 1;
  return true;
}
