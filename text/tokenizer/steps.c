// The steps that rewrite or cut text on its way to the word model.
#include "text/tokenizer/encoder.h"

#include <utf8proc.h>

static Rewrite *rewrite_of(Encoder *encoder, const Step *step) {
  return &encoder->rewrites[step - encoder->tokenizer->encoding.steps];
}

static bool copy_up_to(Encoder *encoder, Rewrite *rewrite, Piece piece, size_t end) {
  size_t start = rewrite->done, count = end - start;
  return count == 0 || (text_add(&rewrite->text, piece.text.bytes + start, count, encoder->error) &&
                        (!piece.origins || text_add(&rewrite->origins, piece.origins + start,
                                                    count * sizeof(Span), encoder->error)));
}

bool step_replace(Encoder *encoder, const Step *step, Piece piece, size_t from, size_t to,
                  Slice with) {
  Rewrite *rewrite = rewrite_of(encoder, step);
  if (rewrite->text.length > encoder->budget) return true;  // encoder_pass will refuse the result
  if (!copy_up_to(encoder, rewrite, piece, from) ||
      !text_add(&rewrite->text, with.bytes, with.length, encoder->error))
    return false;
  Span origin = piece_span(piece, from, to);
  for (size_t i = 0; piece.origins && i < with.length; i++)
    if (!text_add(&rewrite->origins, &origin, sizeof origin, encoder->error)) return false;
  rewrite->done = to;
  rewrite->changed = true;
  return true;
}

static bool replace_with_character(Encoder *encoder, const Step *step, Piece piece, size_t from,
                                   size_t to, int32_t character) {
  uint8_t bytes[4];
  Slice with = {(const char *)bytes, (size_t)utf8proc_encode_char(character, bytes)};
  return step_replace(encoder, step, piece, from, to, with);
}

static bool replace_matches(Encoder *encoder, const Step *step, Piece piece) {
  for (Match match = {0};;) {
    if (!pattern_next(&step->pattern, &encoder->matcher, piece.text, &match, encoder->error))
      return false;
    if (!match.found) return true;
    size_t end = step->around ? match.start : match.end;
    if (!step_replace(encoder, step, piece, match.start, end, step->with) ||
        (step->around && !step_replace(encoder, step, piece, match.end, match.end, step->with)))
      return false;
  }
}

static bool prepend(Encoder *encoder, const Step *step, Piece piece) {
  if (step->scope == ON_FIRST && !piece.first) return true;
  if (step->unless_present && slice_starts_with(piece.text, step->with)) return true;
  return step_replace(encoder, step, piece, 0, 0, step->with);
}

// Printable Latin-1 stands for itself. The other 68 bytes take the characters from U+0100 on.
int32_t byte_to_character(uint8_t byte) {
  if (byte <= ' ') return 0x100 + byte;
  if (byte >= 0x7F && byte <= 0xA0) return 0x121 + byte - 0x7F;
  return byte == 0xAD ? 0x143 : byte;
}

int byte_from_character(int32_t character) {
  if (character < 0x100) return byte_to_character((uint8_t)character) == character ? character : -1;
  if (character < 0x121) return character - 0x100;
  if (character < 0x143) return character - 0x121 + 0x7F;
  return character == 0x143 ? 0xAD : -1;
}

static bool map_bytes(Encoder *encoder, const Step *step, Piece piece) {
  for (size_t at = 0; at < piece.text.length; at++) {
    int32_t character = byte_to_character((uint8_t)piece.text.bytes[at]);
    if (character >= 0x80 && !replace_with_character(encoder, step, piece, at, at + 1, character))
      return false;
  }
  return true;
}

static bool lowercase(Encoder *encoder, const Step *step, Piece piece) {
  enum { DOTTED_I = 0x130 };  // the one character whose lower case is two
  for (size_t at = 0, end; at < piece.text.length; at = end) {
    end = at + utf8_size(piece.text.bytes[at]);
    int32_t character = utf8_character(piece.text.bytes + at), lower = utf8proc_tolower(character);
    if (lower == character) continue;
    bool ok = character == DOTTED_I
                  ? step_replace(encoder, step, piece, at, end, slice_of("i\xCC\x87"))
                  : replace_with_character(encoder, step, piece, at, end, lower);
    if (!ok) return false;
  }
  return true;
}

// The reference looks up a short grapheme as a whole and anything else a character at a time. That
// is not SentencePiece's own rule, and differs from it on some combining marks.
static bool map_characters(Encoder *encoder, const Step *step, Piece piece) {
  enum { SHORT_GRAPHEME = 5 };
  const Charsmap *map = &encoder->tokenizer->charsmap;
  const char *bytes = piece.text.bytes;
  for (size_t at = 0, end = 0; at < piece.text.length;) {
    const char *with = NULL;
    size_t size = utf8_size(bytes[at]);
    if (at == end) {
      end = utf8_grapheme_end(piece.text, at);
      if (end - at > size && end - at <= SHORT_GRAPHEME)
        with = charsmap_find(map, (Slice){bytes + at, end - at});
    }
    if (with)
      size = end - at;
    else
      with = charsmap_find(map, (Slice){bytes + at, size});
    if (with && !step_replace(encoder, step, piece, at, at + size, slice_of(with))) return false;
    at += size;
  }
  return true;
}

// A split sees the piece as stretches that are, or are not, delimiters. This is the run of them
// that has not yet been passed on.
typedef struct {
  size_t start, end;
  bool delimiter;  // whether the last stretch was one
} Run;

static bool joins(Keep keep, bool after_delimiter, bool delimiter) {
  if (keep == KEEP_WITH_PREVIOUS) return !after_delimiter && delimiter;
  if (keep == KEEP_WITH_NEXT) return after_delimiter && !delimiter;
  return keep == KEEP_RUNS && after_delimiter == delimiter;
}

static bool pass_run(Encoder *encoder, const Step *step, Piece piece, Run run) {
  return (step->keep == KEEP_NONE && run.delimiter) ||
         encoder_pass(encoder, step + 1, piece_part(piece, run.start, run.end));
}

static bool add_stretch(Encoder *encoder, const Step *step, Piece piece, Run *run, size_t end,
                        bool matched) {
  bool delimiter = matched != step->invert;
  if (!joins(step->keep, run->delimiter, delimiter)) {
    if (!pass_run(encoder, step, piece, *run)) return false;
    run->start = run->end;
  }
  run->end = end;
  run->delimiter = delimiter;
  return true;
}

static bool split(Encoder *encoder, const Step *step, Piece piece) {
  Run run = {0};
  for (Match match = {0};;) {
    if (!pattern_next(&step->pattern, &encoder->matcher, piece.text, &match, encoder->error))
      return false;
    size_t gap_end = match.found ? match.start : piece.text.length;
    if (gap_end > run.end && !add_stretch(encoder, step, piece, &run, gap_end, false)) return false;
    if (!match.found) return pass_run(encoder, step, piece, run);
    if (!add_stretch(encoder, step, piece, &run, match.end, true)) return false;
  }
}

static bool make_replacements(Encoder *encoder, const Step *step, Piece piece) {
  switch (step->kind) {
  case STEP_REPLACE: return replace_matches(encoder, step, piece);
  case STEP_PREPEND: return prepend(encoder, step, piece);
  case STEP_BYTES: return map_bytes(encoder, step, piece);
  case STEP_LOWERCASE: return lowercase(encoder, step, piece);
  case STEP_CHARSMAP: return map_characters(encoder, step, piece);
  default: return unicode_form_apply(encoder, step, piece);
  }
}

bool step_run(Encoder *encoder, const Step *step, Piece piece) {
  if (step->kind == STEP_SPLIT) return split(encoder, step, piece);
  Rewrite *rewrite = rewrite_of(encoder, step);
  rewrite->text.length = rewrite->origins.length = rewrite->done = 0;
  rewrite->changed = false;
  if (!make_replacements(encoder, step, piece)) return false;
  if (rewrite->changed) {
    if (!copy_up_to(encoder, rewrite, piece, piece.text.length)) return false;
    piece.text = text_slice(&rewrite->text);
    piece.origins = (const Span *)rewrite->origins.bytes;
  }
  return encoder_pass(encoder, step + 1, piece);
}
