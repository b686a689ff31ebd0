// The SentencePiece library, for C. Any number of threads may share a processor.
#pragma once

#include "base/text.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct SentencePiece SentencePiece;

// Borrows a model file. It is loaded on first use, because most runs need only one of a pair.
SentencePiece *sentencepiece_create(Slice file, Error *);
void sentencepiece_destroy(SentencePiece *);
bool sentencepiece_load(SentencePiece *, Error *);

// Calls `take` with each piece of the text, and stops if it returns false.
bool sentencepiece_encode(SentencePiece *, Slice text, bool (*take)(void *context, Slice piece),
                          void *context, Error *);
// Adds a text that has the same ids, without the middle of any long run of unknown characters.
// sentencepiece_encode does this by itself.
bool sentencepiece_shorten(SentencePiece *, Slice text, Text *shorter, Error *);
// Adds the text of some pieces.
bool sentencepiece_decode(SentencePiece *, const Slice *pieces, size_t count, Text *, Error *);

#ifdef __cplusplus
}
#endif
