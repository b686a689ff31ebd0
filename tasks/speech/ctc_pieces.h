// A recording as the inputs of a model of CTC: whole pieces, cut at pauses, or chunks as they come.
#pragma once

#include "engine/features.h"
#include "engine/model/model.h"
#include "media/audio.h"
#include "media/fbank.h"

// Up to this length a recording is one piece.
enum { LONGEST_PIECE_SECONDS = 30 };

typedef struct {
  const Model *model;
  Fbank fbank;
  float means[MAX_SPEECH_BANDS], scales[MAX_SPEECH_BANDS];
  int64_t samples_read;
  float *samples;  // those that are still needed
  int sample_count;
  bool ended;

  Features input;      // the piece or chunk at hand
  int64_t start, end;  // its samples in the recording
  float *features;
  MediaFile later;  // the pieces after the first, each after its number of samples
  int64_t offset;
} CtcPieces;

// Free them whatever follows.
void ctc_pieces_begin(CtcPieces *, const Model *);
void ctc_pieces_free(CtcPieces *);

// Reads all of the audio, and leaves the first piece at hand. With `whole` it is never cut.
bool ctc_pieces_read(CtcPieces *, Audio *, bool whole, Error *);
static inline bool ctc_pieces_remain(const CtcPieces *p) { return p->offset < p->later.size; }
bool ctc_pieces_next(CtcPieces *, Error *);

// Waits for no more audio than the next so many frames need. Fewer come only once it has `ended`.
bool ctc_pieces_read_chunk(CtcPieces *, Audio *, int frames, Error *);
