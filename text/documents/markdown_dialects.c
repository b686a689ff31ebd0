#include "text/documents/markdown_dialects.h"

#include "text/documents/characters.h"
#include "text/documents/markdown_syntax.h"

#include <stdio.h>

static void overwrite(char *bytes, size_t length, const char *start, char filler) {
  memset(bytes, filler, length);
  for (size_t i = 0; start[i]; i++) bytes[i] = start[i];
}

// To md4c the "2" of "H~2~O" is struck out.
static void flatten_indices(Slice line, char *copy) {
  for (size_t at = 0, size; at < line.length; at += size ? size : 1) {
    bool starts_word = !at || !is_ascii_alnum(line.bytes[at - 1]);
    size = starts_word ? markdown_indexed_length(slice_from(line, at)) : 0;
    for (size_t i = at; i < at + size; i++)
      if (copy[i] == '~') copy[i] = '^';
  }
}

// `line` is without its indent and quotation marks, and `copy` is where it lies.
static void flatten_line(Slice line, char *copy) {
  flatten_indices(line, copy);
  size_t label = markdown_directive_length(line);
  bool opens_body = starts_with(line, "!!! ") || starts_with(line, "??? ") ||
                    starts_with(line, "???+ ") || starts_with(line, "=== \"");
  if (opens_body)
    overwrite(copy, line.length, "-   #", ' ');
  else if (label > DIALECT_MARKER && starts_with(line, "[^"))
    overwrite(copy, label, "-   ", 'x');
  else if (label && starts_with(line, "[!") && !starts_with(line, "[![") &&
           !byte_is_one_of(byte_at(line, label), "(["))
    overwrite(copy, label + byte_is_one_of(byte_at(line, label), "+-"), "#", ' ');
  else if (starts_with(line, ": "))
    *copy = '-';
  else if (starts_with(line, "*[") && find_string(line, "]: ") == strcspn(line.bytes, "]\r\n"))
    overwrite(copy, find_string(line, "]: ") + 2, "#", ' ');
  else if (starts_with(line, "--8<-- "))
    overwrite(copy, line.length, "", ' ');
}

// What Docusaurus and other readers of MDX run as JavaScript, up to the next empty line.
static bool starts_script(Slice line) {
  if (!starts_with(line, "import "))
    return starts_with(line, "export const ") || starts_with(line, "export default ") ||
           starts_with(line, "export function ");
  return byte_is_one_of(byte_at(line, 7), "{*'\"") || find_string(line, " from '") != SIZE_MAX ||
         find_string(line, " from \"") != SIZE_MAX;
}

enum { CLOSER_ROOM = 48 };

// How the line starts that closes the stretch which this one opens, or "".
static void find_closer(Slice line, char closer[CLOSER_ROOM]) {
  static const char *const PAIRS[][2] = {{"```", "```"},
                                         {"{% highlight ", "{% endhighlight"},
                                         {"{{< highlight ", "{{< /highlight"},
                                         {"{{<highlight ", "{{</highlight"},
                                         {"{{< mermaid", "{{< /mermaid"}};
  const char *found = "";
  for (size_t i = 0; i < sizeof PAIRS / sizeof *PAIRS; i++)
    if (starts_with(line, PAIRS[i][0]) && find_string(slice_from(line, 3), PAIRS[i][1]) == SIZE_MAX)
      found = PAIRS[i][1];
  if (starts_with(line, "~~~")) found = "~~~";
  if (is_named(line, "\\[")) found = "\\]";
  if (is_named(line, "--8<--")) found = "--8<--";
  snprintf(closer, CLOSER_ROOM, "%s", found);
  size_t brace = starts_with(line, "\\begin{") ? find_string(line, "}") : SIZE_MAX;
  if (brace >= CLOSER_ROOM) return;
  snprintf(closer, CLOSER_ROOM, "\\end%.*s", (int)brace - 5, line.bytes + 6);
  if (find_string(line, closer) != SIZE_MAX) *closer = '\0';
}

// Whether the line opens or closes a formula. An empty line inside one would end its paragraph.
static bool has_odd_dollars(Slice line) {
  bool odd = false;
  for (size_t at; (at = find_string(line, "$$")) != SIZE_MAX; line = slice_from(line, at + 2))
    odd = !odd;
  return odd;
}

static void blank_out(char *copy, Range range) {
  for (size_t i = range.start; i < range.end; i++)
    if (!is_line_end(copy[i])) copy[i] = ' ';
}

// A line without a letter or digit may be a rule or part of a table, so its dashes stay.
static void hide_dashes(char *at, const char *end) {
  for (bool in_text = true; at < end; at++) {
    in_text = is_ascii_alnum(*at) || (*at & 0x80) || (in_text && !is_line_end(*at));
    if (in_text && *at == '-') *at = '=';
  }
}

// Browsers and CommonMark since 0.31 end a comment at its first "-->". md4c takes one with other
// double dashes for text, and likewise the empty ones, which become processing instructions here.
static void flatten_comments(char *at) {
  for (char *open = NULL; *at; at++) {
    if (*at == '<' && !strncmp(at, "<!--", 4)) {
      size_t empty = !strncmp(at + 4, ">", 1) ? 5 : !strncmp(at + 4, "->", 2) ? 6 : 0;
      if (empty) overwrite(at, empty, empty == 5 ? "<?x?>" : "<?xx?>", ' ');
      open = empty ? NULL : at + 4;
      at += 3;
    } else if (open && !strncmp(at, "-->", 3)) {
      hide_dashes(open, at);
      open = NULL;
    } else if (*at == '\n' && at[1 + strspn(at + 1, " \t\r")] == '\n') {
      open = NULL;
    }
  }
}

void markdown_flatten_dialects(const Document *document, size_t start, char *copy) {
  flatten_comments(copy + start);
  char closer[CLOSER_ROOM] = "";
  size_t opened = 0;
  bool starts_block = true, in_script = false, in_formula = false;
  while (start < document->skeleton.length) {
    Range whole = skeleton_line(document, start);
    size_t at = whole.start + strspn(copy + whole.start, " \t>");
    Slice line = utf8_trim_end(skeleton_slice(document, (Range){at, whole.end}));
    if (starts_block) in_script = !*closer && at == whole.start && starts_script(line);
    starts_block = !line.length;
    if (in_script) {
      blank_out(copy, whole);
    } else if (*closer && starts_with(line, closer)) {
      if (!byte_is_one_of(*closer, "`~")) blank_out(copy, (Range){opened, whole.end});
      *closer = '\0';
    } else if (!*closer) {
      opened = at;
      find_closer(line, closer);
      if (in_formula && starts_with(line, "\\begin")) *closer = '\0';
      in_formula = line.length && in_formula != (!*closer && has_odd_dollars(line));
      if (!*closer) flatten_line(line, copy + at);
    }
    start = skeleton_next_line(document, whole);
  }
}
