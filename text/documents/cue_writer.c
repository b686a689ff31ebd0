#include "text/documents/cue_writer.h"

#include "text/documents/characters.h"
#include "text/sentences.h"

#include <stdlib.h>
#include <sys/param.h>

// SubRip has no escapes, so a sign that would be markup gives way to one like it.
void escape_srt(Writer *writer, Slice text) {
  for (size_t at = 0; at < text.length; at++) {
    char next = byte_at(text, at + 1);
    const char *other = NULL;
    switch (text.bytes[at]) {
    case '<': other = next == ' ' ? NULL : "‹"; break;
    case '>': other = at && text.bytes[at - 1] == ' ' && next == ' ' ? NULL : "›"; break;
    case '{': other = "("; break;
    case '}': other = ")"; break;
    case '\\': other = byte_is_one_of(next, "Nnh") ? "＼" : NULL; break;
    }
    write_slice(writer, other ? slice_of(other) : (Slice){text.bytes + at, 1});
  }
}

// Between words, but not before a sign that French sets off with a space.
static bool may_cut(Slice text, size_t at) {
  if (!at || at >= text.length || utf8_continues(text.bytes[at])) return false;
  if (text.bytes[at] == ' ')
    return at + 1 < text.length && !byte_is_one_of(text.bytes[at + 1], "?!:;");
  int32_t character = utf8_character(text.bytes + at);
  return character_is_unspaced(character) && character_is_letter(character) &&
         text.bytes[at - 1] != ' ';
}

// The place to cut nearest to `wanted` that leaves `spare` more after it. One after a sign counts
// as `favour` bytes nearer. It is the text's length if there is none.
static size_t find_cut(Slice text, size_t wanted, int spare, size_t favour) {
  size_t end = text.length, best = text.length, best_distance = SIZE_MAX;
  while (spare && end) spare -= may_cut(text, --end);
  for (size_t at = 1; at < text.length; at++) {
    if (!may_cut(text, at)) continue;
    if (at >= end) return best < text.length ? best : at;
    bool follows_sign =
        !is_word_character(utf8_character(text.bytes + utf8_before(text.bytes, at)));
    size_t distance = MAX(at, wanted) - MIN(at, wanted) + (follows_sign ? 0 : favour);
    if (distance < best_distance) {
      best = at;
      best_distance = distance;
    }
    if (at > wanted + best_distance) break;
  }
  return best;
}

// Lines of about equal length, as few as the width allows.
typedef struct {
  Slice text;
  int left;    // lines
  size_t cut;  // where the present one ends
} Lines;

static void next_line(Lines *lines, int width) {
  Slice rest = slice_from(lines->text, lines->cut);
  size_t even = rest.length / (size_t)MAX(lines->left, 1);
  if (lines->left-- <= 1) {
    lines->cut = lines->text.length;
    return;
  }
  // Only as far as a line can reach, so that a huge cue costs no more than its length.
  Slice near = {rest.bytes, MIN(rest.length, 16 * (size_t)width)};
  near.length = utf8_valid_length(near);
  size_t cut = find_cut(near, even, 0, 6);
  bool too_long = display_width((Slice){rest.bytes, cut}) > width ||
                  (lines->left == 1 && display_width(slice_from(rest, cut)) > width + 1);
  if (too_long) cut = find_cut(near, even, 0, 0);
  lines->cut = cut == near.length ? lines->text.length : lines->cut + cut;
}

// `text` is that of all the chunks.
static void write_cue(Writer *writer, const Layout *layout, Slice text, const Chunk *chunks,
                      int count) {
  Lines lines = {text, (display_width(text) + layout->width - 1) / layout->width, 0};
  next_line(&lines, layout->width);
  size_t at = 0;
  for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
    if (chunk->mark) write_range(writer, chunk->mark->bytes);
    for (size_t end = at + chunk->text.length; at < end;) {
      if (at == lines.cut) {
        write_string(writer, writer->newline);
        lines.cut = at += text.bytes[at] == ' ';
        next_line(&lines, layout->width);
      }
      size_t stop = MIN(end, lines.cut);
      layout->escape(writer, (Slice){text.bytes + at, stop - at});
      at = stop;
    }
  }
}

// Each cue gets the share that it had of the source. If the words run out, the last ones stay up.
// The sentence of the source that holds byte `at`, and that of the translation. Both are whole
// texts unless they have equally many.
static void pair_sentences(Writer *writer, Slice source, Slice text, size_t at, Sentence pair[2]) {
  Sentence *from = NULL, *to = NULL;
  int count = 0, written = 0, index = 0;
  if (!sentences_split(source.bytes, source.length, NULL, NULL, &from, &count, writer->error) ||
      !sentences_split(text.bytes, text.length, NULL, NULL, &to, &written, writer->error))
    writer->failed = true;
  while (index + 1 < count && from[index + 1].start < at) index++;
  bool paired = count && count == written;
  pair[0] = paired ? from[index] : (Sentence){0, source.length};
  pair[1] = paired ? to[index] : (Sentence){0, text.length};
  free(from);
  free(to);
}

// How much of the text from `start` on goes before a gap. A sentence stays in its own cues.
static size_t share_length(Writer *writer, const Segment *segment, Slice text, size_t start,
                           int gap) {
  const Mark *gaps = writer->document->marks + segment->first_mark;
  Sentence pair[2];
  pair_sentences(writer, document_text(writer->document, segment->text), text, gaps[gap].at, pair);
  size_t through = gaps[gap].at - MIN(gaps[gap].at, pair[0].start),
         end = pair[1].start + pair[1].length;
  size_t wanted =
      MAX(start, pair[1].start + pair[1].length * MIN(through, pair[0].length) / pair[0].length) -
      start;
  int later = 0;
  while (gap + later + 1 < segment->mark_count &&
         gaps[gap + later + 1].at < pair[0].start + pair[0].length)
    later++;
  if (through >= pair[0].length || end <= start)
    end = text.length, later = segment->mark_count - 1 - gap;
  return find_cut((Slice){text.bytes + start, end - start}, wanted, later, 14);
}

static void deal(Writer *writer, const Segment *segment, Slice text) {
  const Mark *gaps = writer->document->marks + segment->first_mark;
  size_t start = 0;
  Slice share = text;
  for (int i = 0; i <= segment->mark_count; i++) {
    Slice rest = slice_from(text, start);
    if (i < segment->mark_count) rest.length = share_length(writer, segment, text, start, i);
    start += rest.length;
    if (rest.length) share = trim_blanks(rest);
    write_cue(writer, &segment->layout, share, &(Chunk){.text = share}, 1);
    if (i < segment->mark_count) write_range(writer, gaps[i].bytes);
  }
}

void cues_write(Writer *writer, const Segment *segment, const Chunk *chunks, int count) {
  Text text = {0};
  for (int i = 0; i < count && !writer->failed; i++)
    writer->failed = !text_add(&text, chunks[i].text.bytes, chunks[i].text.length, writer->error);
  if (!writer->failed) {
    if (segment->mark_count && writer->document->marks[segment->first_mark].role == ROLE_NEXT_CUE)
      deal(writer, segment, trim_blanks(text_slice(&text)));
    else
      write_cue(writer, &segment->layout, text_slice(&text), chunks, count);
  }
  free(text.bytes);
}
