// The parts of a SentencePiece model file that its library does not show or does not check.
#pragma once

#include "base/text.h"

typedef enum {
  PIECE_NORMAL = 1,
  PIECE_UNKNOWN = 2,
  PIECE_CONTROL = 3,
  PIECE_USER_DEFINED = 4,
} PieceKind;

typedef struct {
  Slice text;
  float score;
  PieceKind kind;
} FilePiece;

// Slices point into the file.
typedef struct {
  FilePiece *pieces;
  int piece_count;
  Slice charsmap;  // may be empty
  bool bpe;        // otherwise a unigram model
} SentencePieceFile;

// Also checks the file's character maps. The caller frees `pieces`, even after a failure.
bool sentencepiece_file_read(SentencePieceFile *, Slice bytes, Error *);
