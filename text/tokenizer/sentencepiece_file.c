// The file is a protobuf message, of which six fields matter here.
#include "text/tokenizer/sentencepiece_file.h"

#include "base/wire.h"
#include "text/tokenizer/charsmap.h"

enum { MODEL_PIECE = 1, MODEL_TRAINER = 2, MODEL_NORMALIZER = 3, MODEL_DENORMALIZER = 5 };
enum { PIECE_TEXT = 1, PIECE_SCORE = 2, PIECE_KIND = 3 };
enum { TRAINER_TYPE = 3, TYPE_BPE = 2, NORMALIZER_CHARSMAP = 2 };
static Slice text_of(Bytes bytes) { return (Slice){(const char *)bytes.data, bytes.size}; }

static bool damaged(Error *error) { return FAIL(error, "not a SentencePiece model, or damaged"); }

static bool read_piece(Bytes message, Text *pieces, Error *error) {
  FilePiece piece = {.kind = PIECE_NORMAL};
  for (WireItem field; message.size;) {
    if (!wire_next(&message, &field)) return damaged(error);
    if (field.number == PIECE_TEXT) piece.text = text_of(field.payload);
    if (field.number == PIECE_KIND) piece.kind = (PieceKind)field.value;
    if (field.number == PIECE_SCORE && field.payload.size == sizeof piece.score)
      memcpy(&piece.score, field.payload.data, sizeof piece.score);
  }
  if (!piece.text.length || !utf8_is_valid(piece.text)) return damaged(error);
  return text_add(pieces, &piece, sizeof piece, error);
}

static bool read_settings(SentencePieceFile *file, WireItem outer, Error *error) {
  for (WireItem field; outer.payload.size;) {
    if (!wire_next(&outer.payload, &field)) return damaged(error);
    if (outer.number == MODEL_TRAINER) {
      if (field.number == TRAINER_TYPE) file->bpe = field.value == TYPE_BPE;
    } else if (field.number == NORMALIZER_CHARSMAP && field.payload.size) {
      if (!charsmap_open(&(Charsmap){0}, text_of(field.payload), error)) return false;
      if (outer.number == MODEL_NORMALIZER) file->charsmap = text_of(field.payload);
    }
  }
  return true;
}

bool sentencepiece_file_read(SentencePieceFile *file, Slice bytes, Error *error) {
  *file = (SentencePieceFile){0};
  Text pieces = {0};
  bool ok = bytes.length <= INT32_MAX || damaged(error), whole = false;
  Bytes rest = {(const uint8_t *)bytes.bytes, bytes.length};
  for (WireItem field; ok && rest.size;) {
    if (!wire_next(&rest, &field))
      ok = damaged(error);
    else if (field.number == MODEL_PIECE)
      ok = read_piece(field.payload, &pieces, error);
    else if (field.number == MODEL_TRAINER || field.number == MODEL_NORMALIZER ||
             field.number == MODEL_DENORMALIZER)
      ok = read_settings(file, field, error);
    // The normaliser follows the pieces, so a file cut off between two of them lacks it.
    whole = whole || (ok && field.number == MODEL_NORMALIZER);
  }
  file->pieces = (FilePiece *)pieces.bytes;
  file->piece_count = (int)(pieces.length / sizeof(FilePiece));
  return ok && ((whole && file->piece_count > 0) || damaged(error));
}
