// A text made ready for translation: composed, with its protected spans found, and cut into the
// sentences that a model is to see. Whatever lies between two sentences is kept as it is.
#pragma once

#include "text/prose/protect.h"
#include "text/sentences.h"

// Starts zeroed.
typedef struct {
  Text text;
  ProtectedList spans;  // in `text`. No sentence starts or ends inside one.
  Sentence *sentences;
  int sentence_count;
  bool raw;
} Passage;

typedef enum {
  CUT_SENTENCES,  // and at line ends, tabs and breaks; markup around a sentence stays outside it
  CUT_NOTHING,
} Cutting;

// `text` is valid UTF-8. `given` are further spans to protect, such as a document's inline markup,
// in any order; they are not composed. Without a protector the passage is `raw`: the text is
// only cut, at the ends of sentences, and its layout is not kept.
bool passage_open(Passage *, Slice text, const Protected *given, int given_count, const Protector *,
                  Cutting, Error *);
void passage_close(Passage *);

// Whether there is anything to translate: a letter outside the spans.
bool passage_has_words(const Passage *, Sentence);

// Cuts a sentence until each part fits, or is a single character or span. The caller frees
// `*parts`.
typedef bool (*PartFits)(void *context, Sentence);
bool passage_divide(const Passage *, Sentence, PartFits, void *context, Sentence **parts,
                    int *count, Error *);

// The stretches of a sentence that have words and no span. The caller frees `*parts`.
bool passage_between_spans(const Passage *, Sentence, Sentence **parts, int *count, Error *);

// Adds a model's translation of a sentence, less any copy of a nearby span that it made up itself.
bool passage_drop_copies(const Passage *, Sentence, const ProtectRule *, Slice translation, Text *,
                         Error *);

// Adds the bytes from `start` to `end`, which lay before a sentence, and then its translation. A
// single space, or none, becomes what the translation's script wants.
bool passage_join(const Passage *, size_t start, size_t end, Slice translation, Text *, Error *);
// Adds what follows the last sentence, from `start` on.
bool passage_finish(const Passage *, size_t start, Text *, Error *);

static inline size_t sentence_end(Sentence sentence) { return sentence.start + sentence.length; }
