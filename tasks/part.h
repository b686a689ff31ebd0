// The translation of one sentence. Most need a single request. The others go on like this:
//
//   a hole         -> score the capitals that could fill it -> else search again, avoiding it
//   a span lost    -> search again with other stand-ins     -> else translate what lies between
//                                                              the spans, as parts of their own
//   too long       -> parts of its own
//
// The last steps cannot fail, so every span comes out once whatever the model writes.
#pragma once

#include "tasks/outcome.h"
#include "text/prose/checks.h"
#include "text/prose/standins.h"

// What the parts of one text share.
typedef struct {
  Task *task;
  Passage passage;
  char *tag;  // the text's leading language tag, which each part needs too; or NULL
  const Settings *settings, *settings_without_unknown;
  const char *prefix;  // of the first part's translation
  bool owns_prefix;    // it is no user's, and so its tokens count as written
  unsigned doubts;     // Doubt values
} Source;

typedef struct Part {
  Source *source;
  Sentence sentence;
  uint64_t stream;
  bool prefixed;  // it begins with the source's prefix
  bool divided;   // it was too long for one search

  int style;    // of the stand-ins
  bool avoids;  // the unknown token
  Standins standins;
  Call *call;             // the search that is running, or whose result is not looked at yet
  struct Review *review;  // of that result, while its holes are being scored

  Outcome *outcomes;  // those that have passed, best first; or else:
  int outcome_count;
  struct Part *parts;
  int part_count;
} Part;

// For a part whose first four members are set. It must not move afterwards.
bool part_begin(Part *, Error *);
// For a part that lacks only its sentence: it stands for all of the passage's. With `halves`, a
// single one is cut in two.
bool part_begin_passage(Part *, bool halves, Error *);
// For a call whose owner is a part.
bool part_resume(Call *, Error *);
void part_free(Part *);

// Once its calls have ended: makes its outcomes, and raises `*ranks` to their number.
bool part_settle(Part *, int *ranks, Error *);
// Adds the text from `*done` to the end of a settled part, in its translation of this rank or else
// in its last.
bool part_join(const Part *, int rank, size_t *done, Outcome *, Error *);
// The translation of a settled part alone.
bool part_read(const Part *, int rank, Outcome *, Error *);
// Takes the outcome over as the part's only one.
bool part_replace(Part *, Outcome *, Error *);

static inline Slice part_text(const Part *part) {
  return (Slice){part->source->passage.text.bytes + part->sentence.start, part->sentence.length};
}
