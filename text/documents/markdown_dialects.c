#include "text/documents/markdown_dialects.h"

#include "text/documents/characters.h"
#include "text/documents/markdown_syntax.h"

static void overwrite(char *bytes, size_t length, const char *start, char filler) {
  memset(bytes, filler, length);
  for (size_t i = 0; start[i]; i++) bytes[i] = start[i];
}

// `line` is without its indent and quotation marks, and `copy` is where it lies.
static void flatten_line(Slice line, char *copy) {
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
}

// The line that closes the stretch which this one opens, or NULL.
static const char *closer_of(Slice line) {
  if (starts_with(line, "```") && find_string(slice_from(line, 3), "```") == SIZE_MAX) return "```";
  if (starts_with(line, "~~~")) return "~~~";
  if (is_named(line, "\\[")) return "\\]";
  return starts_with(line, "{% highlight ") ? "{% endhighlight" : NULL;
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
  const char *closer = NULL;
  size_t opened = 0;
  while (start < document->skeleton.length) {
    Range whole = skeleton_line(document, start);
    size_t at = whole.start + strspn(copy + whole.start, " \t>");
    Slice line = utf8_trim_end(skeleton_slice(document, (Range){at, whole.end}));
    if (closer && starts_with(line, closer)) {
      for (size_t i = opened; !byte_is_one_of(*closer, "`~") && i < whole.end; i++)
        if (!is_line_end(copy[i])) copy[i] = ' ';
      closer = NULL;
    } else if (!closer) {
      opened = at;
      if (!(closer = closer_of(line))) flatten_line(line, copy + at);
    }
    start = skeleton_next_line(document, whole);
  }
}
