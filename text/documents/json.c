// A JSON catalogue: every string that is a value. Jansson checks the file and undoes the escapes,
// but does not say where a string lies.
#include "text/documents/characters.h"
#include "text/documents/formats.h"
#include "text/documents/message.h"

#include <jansson.h>

static bool check_syntax(Document *document, size_t start) {
  json_error_t fault;
  json_t *root = json_loadb(document->skeleton.bytes + start, document->skeleton.length - start,
                            JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &fault);
  json_decref(root);
  return root || FAIL(document->error, "line %d: %s", fault.line, fault.text);
}

static void add_escape(Message *message, Range escape) {
  Document *document = message->inlines->document;
  char quoted[16] = "\"";
  size_t length = escape.end - escape.start;
  memcpy(quoted + 1, document->skeleton.bytes + escape.start, length);
  quoted[length + 1] = '"';
  json_t *string = json_loads(quoted, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
  if (string)
    message_add(message, escape, (Slice){json_string_value(string), json_string_length(string)});
  else
    document->failed = !FAIL_MEMORY(document->error);
  json_decref(string);
}

static size_t escape_length(const char *escape) {
  if (escape[1] != 'u') return 2;
  return byte_is_one_of(escape[2], "dD") && byte_is_one_of(escape[3], "89abAB") ? 12 : 6;
}

static void add_string(Message *message, Range inside) {
  const char *bytes = message->inlines->document->skeleton.bytes;
  for (size_t at = inside.start, end; at < inside.end; at = end) {
    end = at + (bytes[at] == '\\' ? escape_length(bytes + at) : strcspn(bytes + at, "\\\""));
    if (bytes[at] == '\\')
      add_escape(message, (Range){at, end});
    else
      message_add(message, (Range){at, end}, (Slice){bytes + at, end - at});
  }
  message_flush(message, escape_quoted);
}

bool json_parse(Document *document) {
  if (!check_syntax(document, skeleton_start(document))) return false;
  Inlines inlines = {.document = document};
  Message message = {.inlines = &inlines};
  const char *bytes = document->skeleton.bytes;
  // Names that start with @ or $ describe the catalogue, in Flutter's files and for JSON Schema.
  int depth = 0, described_depth = 0;
  Slice name = slice_of("");
  for (size_t at = 0; bytes[at] && !document->failed; at++) {
    depth += byte_is_one_of(bytes[at], "{[") - byte_is_one_of(bytes[at], "}]");
    if (depth < described_depth || (depth == described_depth && bytes[at] == ','))
      described_depth = 0;
    if (bytes[at] != '"') continue;
    Range inside = {at + 1, 0};
    for (at++; bytes[at] != '"'; at++) at += bytes[at] == '\\';
    inside.end = at;
    if (bytes[at + 1 + strspn(bytes + at + 1, " \t\r\n")] == ':') {
      name = skeleton_slice(document, inside);
      if (!described_depth && byte_is_one_of(byte_at(name, 0), "@$")) described_depth = depth;
    } else if (!described_depth) {
      add_string(&message, inside);
    } else if (document->options.to && is_named(name, "@@locale") && inside.start < inside.end) {
      skeleton_add_edit(document, inside, "%s", document->options.to);
    }
  }
  message_free(&message);
  inlines_free(&inlines);
  return true;
}
