#include "cli/escape.h"

// The control character that starts here, or -1. Those from U+0080 take two bytes.
static int control_at(Slice text, size_t at) {
  const unsigned char *bytes = (const unsigned char *)text.bytes + at;
  if (bytes[0] < 0x20 || bytes[0] == 0x7F) return bytes[0];
  return bytes[0] == 0xC2 && at + 1 < text.length && bytes[1] < 0xA0 ? bytes[1] : -1;
}

void escape_print(FILE *out, Slice text, unsigned escapes) {
  for (size_t at = 0; at < text.length; at++) {
    char byte = text.bytes[at];
    int control = control_at(text, at);
    unsigned kind = byte == '\n' || byte == '\\' ? ESCAPE_LINE
                    : byte == '\r'               ? ESCAPE_LINE | ESCAPE_CONTROLS
                    : byte == '\t'               ? ESCAPE_TABS
                    : control >= 0               ? ESCAPE_CONTROLS
                                                 : 0;
    if (!(kind & escapes)) {
      fputc_unlocked(byte, out);
    } else if (kind != ESCAPE_CONTROLS) {
      fprintf(out, "\\%c", byte == '\n' ? 'n' : byte == '\r' ? 'r' : byte == '\t' ? 't' : byte);
    } else {
      fprintf(out, "\\u%04x", (unsigned)control);
      at += control >= 0x80;
    }
  }
}
