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
#include "text/prose/standins.h"

// What the parts of one text share.
typedef struct {
  Task *task;
  Passage passage;
  char *tag;  // the text's leading language tag, which each part needs too; or NULL
} Source;

typedef struct Part {
  Source *source;
  Sentence sentence;
  uint64_t stream;
  bool prefixed;  // it begins with the job's target prefix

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
// For a call whose owner is a part.
bool part_resume(Call *, Error *);
void part_free(Part *);

// Once its calls have ended: makes its outcomes, and raises `*ranks` to their number.
bool part_settle(Part *, int *ranks, Error *);
// Adds the text from `*done` to the end of a settled part, in its translation of this rank or else
// in its last.
bool part_join(const Part *, int rank, size_t *done, Outcome *, Error *);
