// gettext's catalogues. Each untranslated entry is marked fuzzy and gets a copy of its msgid, in
// which the segments then lie.
#include "text/documents/characters.h"
#include "text/documents/encoding.h"
#include "text/documents/formats.h"
#include "text/documents/message.h"
#include "text/documents/plurals.h"
#include "text/documents/po_entries.h"
#include "text/documents/rewrite.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_FORMS = 6 };

typedef struct {
  Document *document;
  Rewrite rewrite;
  Message message;
  Text joined;  // a keyword's strings as one, still escaped
  const char *newline;
  int form_count;  // 0 if the header does not say
  bool has_plurals;
} Catalogue;

static Slice join_strings(Catalogue *catalogue, Range rest) {
  Document *document = catalogue->document;
  catalogue->joined.length = 0;
  for (Range inside; po_next_string(document, &rest, &inside);)
    skeleton_append(document, &catalogue->joined, skeleton_slice(document, inside));
  return text_slice(&catalogue->joined);
}

// The length of the first line of an escaped string, with its \n.
static size_t line_length(Slice text) {
  for (size_t at = 0; at + 1 < text.length; at++)
    if (text.bytes[at] == '\\' && text.bytes[++at] == 'n') return at + 1;
  return text.length;
}

static void add_string(Catalogue *catalogue, const char *string) {
  rewrite_string(&catalogue->rewrite, string);
}

static void start_string(Catalogue *catalogue) {
  add_string(catalogue, catalogue->newline);
  add_string(catalogue, "\"");
}

static size_t escape_length(Slice text) {
  size_t end = 2;
  const char *digits = text.bytes[1] == 'x' ? "0123456789abcdefABCDEF" : "01234567";
  while (byte_is_one_of(text.bytes[1], "x01234567") && byte_is_one_of(byte_at(text, end), digits))
    end++;
  return end;
}

static void add_escaped(Catalogue *catalogue, Slice text) {
  for (size_t size; text.length; text = slice_from(text, size)) {
    const char *escape = memchr(text.bytes, '\\', text.length);
    size = escape ? (size_t)(escape - text.bytes) : text.length;
    Slice decoded = {text.bytes, size};
    if (!size) {
      size = escape_length(text);
      // What the other escapes stand for does not matter, as they stay where they are.
      decoded =
          byte_is_one_of(text.bytes[1], "\"\\'") ? (Slice){text.bytes + 1, 1} : slice_of("\n");
      while (size < text.length && utf8_continues(text.bytes[size])) size++;
    }
    message_add(&catalogue->message, rewrite_add(&catalogue->rewrite, (Slice){text.bytes, size}),
                decoded);
  }
}

static bool has_flag(const Catalogue *catalogue, const PoEntry *entry, const char *flag) {
  return find_string(skeleton_slice(catalogue->document, entry->flags), flag) != SIZE_MAX;
}

static void add_form(Catalogue *catalogue, const PoEntry *entry, const char *keyword,
                     Range source) {
  static const char *const PRINTF[] = {" c-format",    " python-format", " php-format",
                                       " perl-format", " objc-format",   " javascript-format"};
  Slice text = join_strings(catalogue, source);
  add_string(catalogue, keyword);
  add_string(catalogue, " \"");
  bool has_lines = line_length(text) < text.length;
  for (size_t size; text.length; text = slice_from(text, size)) {
    if (has_lines) add_string(catalogue, "\"");
    if (has_lines) start_string(catalogue);
    size = line_length(text);
    add_escaped(catalogue, (Slice){text.bytes, size});
  }
  add_string(catalogue, "\"");
  for (size_t i = 0; i < sizeof PRINTF / sizeof *PRINTF; i++)
    catalogue->message.is_format |= has_flag(catalogue, entry, PRINTF[i]);
  message_flush(&catalogue->message, escape_quoted);
}

static void fill_entry(Catalogue *catalogue, const PoEntry *entry) {
  Rewrite *rewrite = &catalogue->rewrite;
  rewrite_copy_until(rewrite, entry->flags.end ? entry->flags.start + 2 : entry->flags_place);
  if (!entry->flags.end) {
    add_string(catalogue, "#, fuzzy");
    add_string(catalogue, catalogue->newline);
  } else if (!has_flag(catalogue, entry, "fuzzy")) {
    add_string(catalogue, " fuzzy,");
  }
  rewrite_drop(rewrite, entry->strings);
  if (!entry->plural.end) {
    add_form(catalogue, entry, "msgstr", entry->id);
    return;
  }
  int count = catalogue->form_count ? catalogue->form_count : entry->form_count;
  // A language with one form has no singular, and Arabic's six start with the one for zero.
  int singular = count == 1 ? -1 : count == MAX_FORMS;
  for (int i = 0; i < count && i < MAX_FORMS; i++) {
    char keyword[24];
    snprintf(keyword, sizeof keyword, "%smsgstr[%d]", i ? catalogue->newline : "", i);
    add_form(catalogue, entry, keyword, i == singular ? entry->id : entry->plural);
  }
}

static int count_forms(Slice rule) {
  size_t at = find_string(rule, "nplurals=");
  char digit = at == SIZE_MAX ? '\0' : byte_at(rule, at + 9);
  return digit >= '1' && digit <= '0' + MAX_FORMS ? digit - '0' : 0;
}

// The value of a field of the header, without its \n.
static Slice field_of(Slice header, const char *name) {
  for (size_t size; header.length; header = slice_from(header, size)) {
    Slice line = {header.bytes, size = line_length(header)};
    if (!starts_with(line, name)) continue;
    line = slice_from(line, strlen(name));
    if (line.length >= 2 && starts_with(slice_from(line, line.length - 2), "\\n")) line.length -= 2;
    return trim_blanks(line);
  }
  return slice_of("");
}

static void add_field(Catalogue *catalogue, Slice start, const char *value) {
  start_string(catalogue);
  rewrite_add(&catalogue->rewrite, start);
  add_string(catalogue, value);
  add_string(catalogue, "\"");
}

enum { FIELD_TYPE, FIELD_LANGUAGE, FIELD_PLURALS, FIELD_COUNT };

// `fields` are whole lines, or empty where the header's own will do.
static void rewrite_header(Catalogue *catalogue, Slice header, char fields[FIELD_COUNT][256]) {
  static const char *const NAMES[] = {"Content-Type:", "Language:", "Plural-Forms:"};
  bool written[FIELD_COUNT] = {0};
  add_string(catalogue, "msgstr \"\"");
  for (size_t size; header.length; header = slice_from(header, size)) {
    Slice line = {header.bytes, size = line_length(header)};
    for (int i = 0; i < FIELD_COUNT; i++) {
      if (!*fields[i] || !starts_with(line, NAMES[i])) continue;
      line = slice_of(fields[i]);
      written[i] = true;
    }
    add_field(catalogue, line, find_string(line, "\\n") == SIZE_MAX ? "\\n" : "");
  }
  for (int i = 0; i < FIELD_COUNT; i++)
    if (*fields[i] && !written[i]) add_field(catalogue, slice_of(fields[i]), "\\n");
}

// A template leaves the encoding, the language and the plural forms to its translator.
static void fill_header(Catalogue *catalogue, const PoEntry *entry) {
  Document *document = catalogue->document;
  Slice header = join_strings(catalogue, entry ? entry->strings : (Range){0});
  Slice language = field_of(header, "Language:");
  const char *to = document->options.to, *rule = to ? plural_forms(to) : NULL;
  char fields[FIELD_COUNT][256] = {""};
  if (!is_named(field_of(header, "Content-Type:"), "text/plain; charset=UTF-8"))
    strcpy(fields[FIELD_TYPE], "Content-Type: text/plain; charset=UTF-8");
  if (entry && !skeleton_check_target(document, entry->id.start, language)) return;
  if (to && !(language.length && is_same_language(language, slice_of(to)))) {
    snprintf(fields[FIELD_LANGUAGE], sizeof *fields, "Language: %s", to);
    for (char *dash; (dash = strchr(fields[FIELD_LANGUAGE], '-'));) *dash = '_';
  }
  catalogue->form_count = count_forms(field_of(header, "Plural-Forms:"));
  bool was_of_source = language.length && *fields[FIELD_LANGUAGE];
  if (rule && (was_of_source || (!catalogue->form_count && catalogue->has_plurals))) {
    snprintf(fields[FIELD_PLURALS], sizeof *fields, "Plural-Forms: %s", rule);
    catalogue->form_count = count_forms(slice_of(rule));
  }
  if (!*fields[FIELD_TYPE] && !*fields[FIELD_LANGUAGE] && !*fields[FIELD_PLURALS]) return;
  size_t start = skeleton_start(document);
  rewrite_drop(&catalogue->rewrite, entry ? entry->strings : (Range){start, start});
  if (!entry) add_string(catalogue, "msgid \"\"");
  if (!entry) add_string(catalogue, catalogue->newline);
  rewrite_header(catalogue, header, fields);
  for (int i = 0; !entry && i < 2; i++) add_string(catalogue, catalogue->newline);
}

static bool is_wanting(Catalogue *catalogue, const PoEntry *entry) {
  return !entry->is_translated && join_strings(catalogue, entry->id).length;
}

// A template has "CHARSET" in place of a name.
static Range find_legacy_name(const Document *document) {
  static const char FIELD[] = "\"Content-Type: text/plain; charset=";
  Slice file = text_slice(&document->skeleton);
  size_t at = find_string(file, FIELD);
  if (at == SIZE_MAX) return (Range){0};
  Range name = {at + strlen(FIELD), skip_name(file, at + strlen(FIELD), "-_")};
  return is_listed(skeleton_slice(document, name), "charset utf-8 utf8") ? (Range){0} : name;
}

bool po_decode(Document *document) { return decode_as_declared(document, find_legacy_name); }

bool po_parse(Document *document) {
  PoEntry *entries;
  int count;
  Inlines inlines = {.document = document};
  Catalogue catalogue = {document,
                         {.document = document},
                         {.inlines = &inlines},
                         .newline = skeleton_newline(document)};
  bool wants = false, ok = po_read_entries(document, &entries, &count);
  for (int i = 0; ok && i < count; i++) {
    wants |= is_wanting(&catalogue, &entries[i]);
    catalogue.has_plurals |= entries[i].plural.end > 0;
  }
  if (wants) {
    bool has_header = !entries[0].context.end && !join_strings(&catalogue, entries[0].id).length;
    fill_header(&catalogue, has_header ? entries : NULL);
    for (int i = 0; i < count; i++)
      if (is_wanting(&catalogue, &entries[i])) fill_entry(&catalogue, &entries[i]);
    rewrite_finish(&catalogue.rewrite);
  }
  free(entries);
  free(catalogue.joined.bytes);
  message_free(&catalogue.message);
  inlines_free(&inlines);
  return ok;
}
