// SubRip and WebVTT. What one speaker says in one cue is a turn, and turns that make one sentence
// become one segment.
#include "text/documents/characters.h"
#include "text/documents/cue_writer.h"
#include "text/documents/formats.h"
#include "text/documents/html.h"

#include <sys/param.h>

enum { USUAL_WIDTH = 42, MAX_JOINED_CUES = 8, LONGEST_PAUSE_MS = 2000, LONGEST_TAG = 256 };

typedef struct {
  int64_t start, end;  // milliseconds
} Times;

typedef struct {
  Document *document;
  bool is_vtt;
  Inlines inlines;
  Times times;  // of the present cue
  // The sentence so far, whose items wait in `inlines`.
  int cue_count, width;
  size_t end;
  Times last_times;
  Slice speaker;
  bool rolls;  // each line stands alone, as it comes again in the next cue
} Subtitles;

static bool read_time(Slice text, size_t *at, int64_t *milliseconds) {
  int64_t seconds = 0, number = 0;
  int fields = 0;
  do {
    size_t start = *at += fields++ > 0;
    for (number = 0; is_digit(byte_at(text, *at)) && *at - start < 6; ++*at)
      number = number * 10 + text.bytes[*at] - '0';
    if (*at == start) return false;
    seconds = seconds * 60 + number;
  } while (byte_at(text, *at) == ':' && fields < 3);
  *milliseconds = seconds * 1000;
  if (byte_is_one_of(byte_at(text, *at), ".,:"))
    for (int unit = 100; is_digit(byte_at(text, ++*at)); unit /= 10)
      *milliseconds += (text.bytes[*at] - '0') * unit;
  return fields > 1;
}

static bool read_times(Slice line, Times *times) {
  size_t at = 0;
  line = trim_blanks(line);
  if (!read_time(line, &at, &times->start)) return false;
  line = trim_blanks(slice_from(line, at));
  at = 0;
  return starts_with(line, "-->") && read_time(trim_blanks(slice_from(line, 3)), &at, &times->end);
}

// The length of the <i>, <00:01.000> or {\an8} that the text starts with, or 0.
static size_t tag_length(Slice text) {
  char first = byte_at(text, 0), second = byte_at(text, 1);
  if (first != '{' && !(first == '<' && (is_ascii_alnum(second) || second == '/'))) return 0;
  for (size_t at = 1; at < MIN(text.length, LONGEST_TAG) && !is_line_end(text.bytes[at]); at++)
    if (text.bytes[at] == (first == '<' ? '>' : '}')) return at + 1;
  return 0;
}

// The length of "</i>", a line's end and "<i>", which say nothing, or 0.
static size_t restyling_length(Slice text) {
  if (!starts_with(text, "</") || byte_at(text, 3) != '>') return 0;
  size_t at = 4;
  while (is_blank(byte_at(text, at))) at++;
  char again[] = {'<', text.bytes[2], '>', 0};
  return at > 4 && starts_with(slice_from(text, at), again) ? at + 3 : 0;
}

static size_t dash_length(Slice text) {
  if (starts_with(text, "-")) return 1;
  if (starts_with(text, ">>")) return 2;
  if (starts_with(text, "&gt;&gt;")) return 8;
  return starts_with(text, "–") || starts_with(text, "—") || starts_with(text, "♪") ? 3 : 0;
}

typedef struct {
  Range whole, words;  // with and without the tags at its edges; neither has its dash
  Slice speaker;       // WebVTT's tag
  bool has_dash, has_inner_tags;
} Turn;

static Turn read_turn(const Document *document, Range range) {
  Turn turn = {.whole = range, .speaker = slice_of("")};
  bool tag_waits = false;
  for (size_t at = range.start, size; at < range.end; at += size ? size : 1) {
    Slice rest = skeleton_slice(document, (Range){at, range.end});
    if ((size = restyling_length(rest)) || is_blank(rest.bytes[0])) continue;
    if ((size = tag_length(rest))) {
      tag_waits = turn.words.end > 0;
      if (starts_with(rest, "<v")) turn.speaker = (Slice){rest.bytes, size};
    } else if (!turn.words.end && (size = dash_length(rest))) {
      turn.has_dash = true;
      turn.whole.start = at + size;
    } else {
      turn.words = (Range){turn.words.end ? turn.words.start : at, at + 1};
      turn.has_inner_tags |= tag_waits;
    }
  }
  return turn;
}

static void add_tag(Subtitles *subtitles, Range bytes) {
  Slice tag = skeleton_slice(subtitles->document, bytes);
  bool ends = tag.bytes[1] == '/';
  Slice name = {tag.bytes + 1 + ends, strcspn(tag.bytes + 1 + ends, " .>}")};
  ItemKind kind = ends ? ITEM_CLOSE : ITEM_OPEN;
  if (tag.bytes[0] == '{' || is_digit(tag.bytes[1])) kind = ITEM_POINT;
  inlines_add_markup(&subtitles->inlines, kind, bytes, role_of_name(name));
}

static void add_items(Subtitles *subtitles, Range range) {
  Inlines *inlines = &subtitles->inlines;
  size_t plain = range.start;
  for (size_t at = range.start, size; at < range.end; at += size ? size : 1) {
    Slice rest = skeleton_slice(subtitles->document, (Range){at, range.end});
    char decoded[ENTITY_ROOM] = " ";
    bool is_entity = subtitles->is_vtt && rest.bytes[0] == '&';
    size = is_entity ? html_read_entity(rest, decoded) : restyling_length(rest);
    if (!*decoded) size = 0;
    bool is_tag = !size && (size = tag_length(rest));
    if (!size) continue;
    inlines_add_verbatim(inlines, (Range){plain, at});
    plain = at + size;
    if (is_tag)
      add_tag(subtitles, (Range){at, plain});
    else
      inlines_add_decoded(inlines, (Range){at, plain}, slice_of(decoded));
  }
  inlines_add_verbatim(inlines, (Range){plain, range.end});
}

static void end_sentence(Subtitles *subtitles) {
  Layout layout = {subtitles->is_vtt ? escape_xml : escape_srt, cues_write,
                   .width = MAX(subtitles->width, USUAL_WIDTH)};
  inlines_flush(&subtitles->inlines, 0, layout);
  subtitles->cue_count = subtitles->width = 0;
}

static bool is_unfinished(Slice words) {
  int32_t last = utf8_character(words.bytes + utf8_before(words.bytes, words.length));
  return is_word_character(last) || last == ',' || last == ';' || last == '%' || last == 0x3001 ||
         last == 0xFF0C || last == 0x060C;
}

// "MARY:", "MAN 2:" or "Dr. Mary van Dyke:": a few words, the outer ones with a capital.
static bool names_speaker(Slice words) {
  enum { MOST_WORDS = 4, LONGEST_NAME = 64 };
  size_t at = 0, last = 0;
  for (int count = 1; at < LONGEST_NAME && byte_at(words, at) != ':';
       at += utf8_size(words.bytes[at])) {
    if (at == words.length) return false;
    int32_t character = character_at(words, at);
    if (character == ' ') last = at + 1, count++;
    bool is_sign = character == U'’' || byte_is_one_of(words.bytes[at], " .-'()");
    if (count > MOST_WORDS || !(is_sign || is_word_character(character))) return false;
  }
  return at > 1 && byte_at(words, at) == ':' && !is_digit(byte_at(words, at + 1)) &&
         character_is_capital(character_at(words, 0)) &&
         !character_is_small(character_at(words, last));
}

// A line such as "[door closes]".
static bool is_sound(Slice words) {
  return starts_with(words, "[") && find_string(words, "]") == words.length - 1;
}

static bool goes_on(const Subtitles *subtitles, const Turn *turn) {
  Slice words = skeleton_slice(subtitles->document, turn->words);
  if (subtitles->rolls || names_speaker(words)) return false;
  return subtitles->cue_count && subtitles->cue_count < MAX_JOINED_CUES && !turn->has_dash &&
         !turn->has_inner_tags && !byte_is_one_of(words.bytes[0], "[(") && has_letter(words) &&
         subtitles->times.start > subtitles->last_times.start &&
         subtitles->times.start - subtitles->last_times.end <= LONGEST_PAUSE_MS &&
         slice_equals(turn->speaker, subtitles->speaker);
}

static void note_width(Subtitles *subtitles, Range range) {
  int width = 0;
  for (size_t at = range.start, size; at < range.end; at += size) {
    Slice rest = skeleton_slice(subtitles->document, (Range){at, range.end});
    if ((size = tag_length(rest))) continue;
    size = utf8_size(rest.bytes[0]);
    width = is_line_end(rest.bytes[0]) ? 0 : width + display_width((Slice){rest.bytes, size});
    subtitles->width = MAX(subtitles->width, width);
  }
}

static void add_turn(Subtitles *subtitles, Range range) {
  Turn turn = read_turn(subtitles->document, range);
  if (!turn.words.end) return;
  if (goes_on(subtitles, &turn)) {
    Range gap = {subtitles->end, turn.words.start};
    inlines_add_markup(&subtitles->inlines, ITEM_POINT, gap, ROLE_NEXT_CUE);
    inlines_add_decoded(&subtitles->inlines, (Range){gap.end, gap.end}, slice_of(" "));
  } else {
    end_sentence(subtitles);
  }
  add_items(subtitles, turn.has_inner_tags ? turn.whole : turn.words);
  note_width(subtitles, turn.words);
  subtitles->cue_count++;
  subtitles->end = turn.words.end;
  subtitles->last_times = subtitles->times;
  subtitles->speaker = turn.speaker;
  Slice words = skeleton_slice(subtitles->document, turn.words);
  if (turn.has_inner_tags || !is_unfinished(words) || !has_letter(words)) end_sentence(subtitles);
}

static Slice line_at(const Document *document, size_t at) {
  return trim_blanks(skeleton_slice(document, skeleton_line(document, at)));
}

static size_t after_line(const Document *document, size_t at) {
  return skeleton_next_line(document, skeleton_line(document, at));
}

static bool is_number(Slice line) {
  size_t digits = 0;
  while (is_digit(byte_at(line, digits))) digits++;
  return digits && digits == line.length;
}

// Some files have no empty line between cues.
static bool starts_cue(const Document *document, size_t at) {
  Times times;
  if (is_number(line_at(document, at))) at = after_line(document, at);
  return read_times(line_at(document, at), &times);
}

// Returns where the text ends.
static size_t add_text(Subtitles *subtitles, size_t at) {
  const Document *document = subtitles->document;
  Range turn = {at, at};
  bool follows_sound = false;
  for (; line_at(document, at).length && !starts_cue(document, at); at = after_line(document, at)) {
    Range line = skeleton_line(document, at);
    Turn alone = read_turn(document, line);
    Slice words = skeleton_slice(document, alone.words);
    if (subtitles->rolls || alone.has_dash || alone.speaker.length || names_speaker(words) ||
        is_sound(words) || follows_sound) {
      add_turn(subtitles, turn);
      turn.start = at;
    }
    follows_sound = is_sound(words);
    turn.end = line.end;
  }
  add_turn(subtitles, turn);
  return at;
}

static size_t skip_block(const Document *document, size_t at) {
  while (line_at(document, at).length && !starts_cue(document, at)) at = after_line(document, at);
  return at;
}

// Returns where the next block may start.
static size_t read_block(Subtitles *subtitles, size_t at, bool *has_cues) {
  Document *document = subtitles->document;
  Slice line = line_at(document, at);
  size_t next = after_line(document, at);
  if (!line.length) return next;
  if (read_times(line, &subtitles->times)) {
    *has_cues = true;
    return add_text(subtitles, next);
  }
  Times times;
  if ((subtitles->is_vtt || is_number(line)) && read_times(line_at(document, next), &times))
    return next;
  if (subtitles->is_vtt && (starts_with(line, "NOTE") || is_listed(line, "REGION STYLE ")))
    return skip_block(document, next);
  // Players take what follows an empty line for more of the last cue.
  if (*has_cues && !is_number(line) && find_string(line, "->") == SIZE_MAX &&
      find_string(line_at(document, next), "->") == SIZE_MAX)
    return add_text(subtitles, at);
  bool is_name = next < document->skeleton.length && find_string(line, "->") == SIZE_MAX &&
                 (subtitles->is_vtt || is_number(line));
  skeleton_refuse(document, is_name ? next : at, "expected a cue's times, such as %s",
                  subtitles->is_vtt ? "00:01.000 --> 00:02.500" : "00:00:01,000 --> 00:00:02,500");
  return next;
}

// YouTube's automatic captions roll up, and time each word: "one<00:00:01.500><c> two</c>".
static bool rolls_up(const Document *document) {
  Slice file = text_slice(&document->skeleton);
  return find_string(file, "><c> ") != SIZE_MAX &&
         find_string(skeleton_slice(document, (Range){0, skip_block(document, 0)}),
                     "Kind: captions") != SIZE_MAX;
}

static bool parse(Document *document, size_t at, bool is_vtt) {
  Subtitles subtitles = {document, is_vtt, .inlines = {.document = document},
                         .rolls = is_vtt && rolls_up(document)};
  bool has_cues = false;
  while (at < document->skeleton.length && !document->failed)
    at = read_block(&subtitles, at, &has_cues);
  end_sentence(&subtitles);
  inlines_free(&subtitles.inlines);
  return !document->failed;
}

bool srt_parse(Document *document) { return parse(document, skeleton_start(document), false); }

bool vtt_parse(Document *document) {
  size_t at = skeleton_start(document);
  if (!starts_with(line_at(document, at), "WEBVTT"))
    return skeleton_refuse(document, at, "expected WEBVTT");
  size_t body = skip_block(document, at);
  for (; at < body && document->options.to; at = after_line(document, at))
    if (starts_with(line_at(document, at), "Language: "))
      skeleton_add_edit(document, skeleton_line(document, at), "Language: %s",
                        document->options.to);
  return parse(document, body, true);
}
