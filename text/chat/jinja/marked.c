#include "text/chat/jinja/marked.h"

#include <utf8proc.h>

// `capacity` bytes, and then as many marks.
typedef struct StringRoom {
  size_t used, capacity;
  char bytes[];
} StringRoom;

static uint8_t *marks_at(StringRoom *room, size_t at) {
  return (uint8_t *)room->bytes + room->capacity + at;
}

static StringRoom *move_to_new_room(Render *render, String *string, size_t capacity) {
  render_spend_bytes(render, string->length);
  StringRoom *room = render_allocate(render, 1, sizeof *room + 2 * capacity);
  *room = (StringRoom){string->length, capacity};
  memcpy(room->bytes, string->bytes, string->length);
  if (string->marks) memcpy(marks_at(room, 0), string->marks, string->length);
  *string = (String){room->bytes, marks_at(room, 0), string->length, room};
  return room;
}

// Returns the marks of the new bytes, which are 0.
static uint8_t *extend(Render *render, String *string, Slice more) {
  size_t length = string->length + more.length;
  if (length > render->longest_string)
    render_fail(render, "the template makes a text of more than %zu bytes", render->longest_string);
  render_spend_bytes(render, more.length);
  StringRoom *room = string->room;
  if (!room || string->bytes + string->length != room->bytes + room->used ||
      more.length > room->capacity - room->used)
    room = move_to_new_room(render, string, length + length / 2 + 16);
  memcpy(room->bytes + room->used, more.bytes, more.length);
  string->length = length;
  room->used += more.length;
  return marks_at(room, room->used - more.length);
}

void string_add(Render *render, String *string, String more) {
  if (!more.length) return;
  uint8_t *marks = extend(render, string, string_slice(more));
  if (more.marks) memcpy(marks, more.marks, more.length);
}

void string_add_marked(Render *render, String *string, Slice more, uint8_t mark) {
  if (more.length) memset(extend(render, string, more), mark, more.length);
}

void string_add_text(Render *render, String *string, const char *text) {
  string_add(render, string, string_of(text));
}

void string_add_character(Render *render, String *string, int32_t character, uint8_t mark) {
  uint8_t bytes[4];
  Slice encoded = {(const char *)bytes, (size_t)utf8proc_encode_char(character, bytes)};
  string_add_marked(render, string, encoded, mark);
}

int string_compare(Render *render, String a, String b) {
  size_t shared = a.length < b.length ? a.length : b.length;
  render_spend_bytes(render, shared);
  int order = memcmp(a.bytes, b.bytes, shared);
  return order ? order : (a.length > b.length) - (a.length < b.length);
}

size_t string_find(Render *render, String string, String sought, size_t from) {
  const char *found =
      memmem(string.bytes + from, string.length - from, sought.bytes, sought.length);
  size_t end = found ? (size_t)(found - string.bytes) : string.length;
  render_spend_bytes(render, end - from + sought.length);
  return found ? end : SIZE_MAX;
}

size_t string_find_last(Render *render, String string, String sought) {
  for (size_t end = string.length + 1; end-- > sought.length;)
    if (!string_compare(render, string_part(string, end - sought.length, end), sought))
      return end - sought.length;
  return SIZE_MAX;
}

size_t string_count(Render *render, String string) {
  render_spend_bytes(render, string.length);
  return utf8_count(string_slice(string));
}

size_t string_offset(Render *render, String string, size_t index) {
  size_t at = 0;
  for (; index && at < string.length; index--) at += utf8_size(string.bytes[at]);
  render_spend_bytes(render, at);
  return at;
}

bool string_space_at(String string, size_t at) {
  int32_t character = utf8_character(string.bytes + at);
  return utf8_is_space(character) || (character >= 0x1C && character <= 0x1F);
}

static bool strips(Render *render, String string, size_t at, const String *characters) {
  render_spend(render, 1);
  if (!characters) return string_space_at(string, at);
  String character = string_part(string, at, at + utf8_size(string.bytes[at]));
  return string_find(render, *characters, character, 0) != SIZE_MAX;
}

String string_strip(Render *render, String string, const String *characters, int ends) {
  size_t from = 0, to = string.length;
  while (ends & STRIP_LEFT && from < to && strips(render, string, from, characters))
    from += utf8_size(string.bytes[from]);
  while (ends & STRIP_RIGHT && from < to &&
         strips(render, string, utf8_before(string.bytes, to), characters))
    to = utf8_before(string.bytes, to);
  return string_part(string, from, to);
}

String string_replace(Render *render, String string, String old, String with, int64_t most) {
  String result = EMPTY_STRING;
  size_t done = 0;
  for (size_t from = 0, count = 0; (most < 0 || count < (size_t)most) && from <= string.length;
       count++) {
    size_t at = string_find(render, string, old, from);
    if (at == SIZE_MAX) break;
    string_add(render, &result, string_part(string, done, at));
    string_add(render, &result, with);
    from = done = at + old.length;
    if (!old.length) from += at < string.length ? utf8_size(string.bytes[at]) : 1;
  }
  if (!done && !result.length) return string;
  string_add(render, &result, string_part(string, done, string.length));
  return result;
}

String string_escape_html(Render *render, String string) {
  static const char *const ENTITIES[128] = {
      ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['\''] = "&#39;", ['"'] = "&#34;"};
  String result = EMPTY_STRING;
  for (size_t at = 0; at < string.length; at++) {
    uint8_t byte = (uint8_t)string.bytes[at];
    Slice written =
        byte < 128 && ENTITIES[byte] ? slice_of(ENTITIES[byte]) : (Slice){string.bytes + at, 1};
    string_add_marked(render, &result, written, string_mark(string, at));
  }
  return result;
}

static bool has_case_at(String string, size_t at) {
  if (at == string.length) return false;
  utf8proc_category_t category = utf8proc_category(utf8_character(string.bytes + at));
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

static bool takes_capital(String string, size_t at, Casing casing) {
  if (casing == CASE_LOWER || casing == CASE_UPPER) return casing == CASE_UPPER;
  if (at == 0 || casing == CASE_CAPITAL) return at == 0;
  size_t before = utf8_before(string.bytes, at);
  if (casing == CASE_PYTHON_TITLE) return !has_case_at(string, before);
  return string_space_at(string, before) || byte_is_one_of(string.bytes[before], "-({[<");
}

String string_recase(Render *render, String string, Casing casing) {
  enum { SHARP_S = 0xDF, DOTTED_I = 0x130, SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2 };
  String result = EMPTY_STRING;
  for (size_t at = 0, end; at < string.length; at = end) {
    end = at + utf8_size(string.bytes[at]);
    int32_t character = utf8_character(string.bytes + at);
    uint8_t mark = string_mark(string, at);
    bool capital = takes_capital(string, at, casing);
    bool ends_word =
        at && has_case_at(string, utf8_before(string.bytes, at)) && !has_case_at(string, end);
    if (capital && character == SHARP_S)
      string_add_marked(render, &result, slice_of(casing == CASE_UPPER ? "SS" : "Ss"), mark);
    else if (capital)
      string_add_character(render, &result, utf8proc_toupper(character), mark);
    else if (character == DOTTED_I)
      string_add_marked(render, &result, slice_of("i\xCC\x87"), mark);
    else if (character == SIGMA && ends_word)
      string_add_character(render, &result, FINAL_SIGMA, mark);
    else
      string_add_character(render, &result, utf8proc_tolower(character), mark);
  }
  return result;
}
