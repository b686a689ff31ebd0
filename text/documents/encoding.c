#include "text/documents/encoding.h"

#include "text/documents/characters.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>

// Browsers read these names as a larger encoding, and pages rely on it.
static const char *const SUPERSETS[][2] = {{"ascii iso-8859-1 iso8859-1 latin1 us-ascii", "CP1252"},
                                           {"iso-8859-9 latin5", "CP1254"},
                                           {"iso-8859-11 tis-620 windows-874", "CP874"},
                                           {"iso-8859-8-i", "ISO-8859-8"},
                                           {"gb2312 gbk x-gbk", "GB18030"},
                                           {"shift_jis shift-jis sjis x-sjis", "CP932"},
                                           {"euc-kr ks_c_5601-1987", "CP949"}};

static bool convert(Document *document, iconv_t converter, const char *name, Text *text) {
  char *in = document->skeleton.bytes, piece[1 << 12];
  size_t left = document->skeleton.length;
  // The last call, without input, gives a letter that was held back for a possible accent.
  for (bool ended = false; !ended && !document->failed;) {
    char *out = piece;
    ended = !left;
    size_t status = iconv(converter, ended ? NULL : &in, &left, &out, &(size_t){sizeof piece});
    if (status == (size_t)-1 && errno != E2BIG)
      return skeleton_refuse(document, document->skeleton.length - left,
                             "it is not %s, as it says; convert it, or name its `encoding`", name);
    skeleton_append(document, text, (Slice){piece, (size_t)(out - piece)});
  }
  return !document->failed;
}

// What is valid UTF-8 is taken for that, as a converted file keeps its old declaration. Only the
// encodings that shift by escape sequences look like it without being so.
bool decode_as_declared(Document *document, Range find_name(const Document *)) {
  Slice bytes = text_slice(&document->skeleton);
  if (skeleton_start(document) || (utf8_is_valid(bytes) && find_string(bytes, "\x1B$") == SIZE_MAX))
    return true;
  Range place = find_name(document);
  if (place.start == place.end) return true;
  Slice declared = skeleton_slice(document, place);
  char name[48];
  snprintf(name, sizeof name, "%.*s", (int)declared.length, declared.bytes);
  const char *meant = name;
  for (size_t i = 0; i < sizeof SUPERSETS / sizeof *SUPERSETS; i++)
    if (is_listed(declared, SUPERSETS[i][0])) meant = SUPERSETS[i][1];
  iconv_t converter = iconv_open("UTF-8", meant);
  if ((intptr_t)converter == -1)
    return skeleton_refuse(document, place.start,
                           "iconv does not know '%s'; convert it, or name its `encoding`", name);
  Text text = {0};
  bool ok = convert(document, converter, name, &text);
  iconv_close(converter);
  if (!ok) return free(text.bytes), false;
  document->package = document->skeleton;
  document->skeleton = text;
  return true;
}
