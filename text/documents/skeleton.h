// What the formats share. A parser names the segments of the skeleton that are prose. Rendering
// copies the skeleton, and has each segment's writer put the translation in its place.
#pragma once

#include "text/documents/document.h"

typedef struct {
  size_t start, end;
} Range;

typedef enum {
  MARK_WORD,   // stands for a word, so the model sees a placeholder and decides where it goes
  MARK_POINT,  // takes no part in the sentence: an anchor, a footnote's number
  MARK_OPEN,
  MARK_CLOSE,
} MarkKind;

// Markup inside a segment. Those that open and close are properly nested.
typedef struct {
  MarkKind kind;
  uint32_t role;  // the format's own, or ROLE_ORDERED
  Range bytes, style;
  size_t at;    // in the segment's text
  int partner;  // among the segment's marks
  int phrase;   // of MARK_OPEN: the text that it encloses
} Mark;

// Words that must keep their order among themselves, as %s and %d must.
enum { ROLE_ORDERED = 1 };

// A translation is a row of these: text, or a mark.
typedef struct {
  Slice text;
  const Mark *mark;
} Chunk;

typedef struct Writer Writer;
typedef struct Segment Segment;

typedef struct {
  void (*escape)(Writer *, Slice text);
  void (*write)(Writer *, const Segment *, const Chunk *, int count);  // NULL: write_chunks
  int width;                                                           // of lines, or 0
  int variant;                                                         // the format's own
  Range extra;                                                         // the format's own
} Layout;

// Segments may lie inside the marks of others, as an image's description does.
struct Segment {
  Range place;
  Layout layout;
  int text;           // or -1 for an edit, which is made if anything in the document is translated
  Range replacement;  // of an edit, in the pool
  int first_mark, mark_count;
  char letter;  // of its placeholders, which its own words do not use
  bool space_before, space_after, keeps_lines;
  Range style;
};

typedef struct {
  Range bytes;  // in the pool
  bool is_phrase, has_marks;
} DocumentText;

typedef struct {
  Range bytes;
  int64_t entry;  // in the zip
} DocumentPart;

struct Document {
  const DocumentFormat *format;
  DocumentOptions options;
  // The file's bytes, unless the parser made more room: for a catalogue's targets, say.
  Text skeleton;
  Text package;  // the file, if the skeleton was unpacked or decoded from it
  Text pool;
  Segment *segments;
  Mark *marks;
  DocumentText *texts;
  DocumentPart *parts;
  struct Heading *headings;  // this and the next are anchors.c's
  char **links;
  int segment_count, mark_count, text_count, part_count, heading_count, link_count;
  // While parsing. After a failure the functions that add do nothing, so parsers need not check.
  Error *error;
  bool failed;
};

static inline Slice range_slice(const Text *text, Range range) {
  return (Slice){text_slice(text).bytes + range.start, range.end - range.start};
}

static inline Slice skeleton_slice(const Document *document, Range range) {
  return range_slice(&document->skeleton, range);
}

// Fails the parse with the line that holds byte `at`, and returns false.
bool skeleton_refuse(Document *, size_t at, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
// Fails the parse if a catalogue says that it is in a language other than the source or the target.
bool skeleton_check_target(Document *, size_t at, Slice language);
// Adds to any text under the document's limit and its memory of failure.
void skeleton_append(Document *, Text *, Slice);
// Takes `skeleton` in place of the present one.
void skeleton_replace(Document *, Text skeleton);

#define SKELETON_APPEND(document, items, count, item) \
  ((document)->failed = (document)->failed || !LIST_APPEND(items, count, item, (document)->error))

int skeleton_add_text(Document *, Slice, bool is_phrase);
void skeleton_add_segment(Document *, const Segment *);
// A segment without marks, whose text may have several lines. It is left out if it has no letter.
void skeleton_add_plain(Document *, Range place, Slice text, Layout);
// `place` is not empty.
void skeleton_add_edit(Document *, Range place, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// Where the content starts: after a byte-order mark.
size_t skeleton_start(const Document *);
// The line that starts at `at`, without its end, and where the next one starts.
Range skeleton_line(const Document *, size_t at);
size_t skeleton_next_line(const Document *, Range line);
size_t skeleton_line_start(const Document *, size_t at);
// The end of the first line, or LF.
const char *skeleton_newline(const Document *);
Range skeleton_trim(const Document *, Range);  // of ASCII white space
