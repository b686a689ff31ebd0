// The file is a protobuf message, of which six fields matter here.
#include "engine/text/sentencepiece_file.h"

#include "engine/text/charsmap.h"

enum { MODEL_PIECE = 1, MODEL_TRAINER = 2, MODEL_NORMALIZER = 3, MODEL_DENORMALIZER = 5 };
enum { PIECE_TEXT = 1, PIECE_SCORE = 2, PIECE_KIND = 3 };
enum { TRAINER_TYPE = 3, TYPE_BPE = 2, NORMALIZER_CHARSMAP = 2 };
enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5 };

typedef struct {
  uint64_t number, value;
  Slice bytes;
} Field;

static bool take_varint(Slice *rest, uint64_t *value) {
  *value = 0;
  for (int shift = 0; shift < 64 && rest->length; shift += 7) {
    uint8_t byte = (uint8_t)*rest->bytes++;
    rest->length--;
    *value |= (uint64_t)(byte & 0x7F) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

static bool take_field(Slice *rest, Field *field) {
  uint64_t key, length = 0;
  if (!take_varint(rest, &key) || key > UINT32_MAX) return false;
  *field = (Field){.number = key >> 3, .bytes = {"", 0}};
  switch (key & 7) {
  case WIRE_VARINT: return take_varint(rest, &field->value);
  case WIRE_64_BITS: length = 8; break;
  case WIRE_32_BITS: length = 4; break;
  case WIRE_BYTES:
    if (!take_varint(rest, &length)) return false;
    break;
  default: return false;
  }
  if (length > rest->length) return false;
  field->bytes = (Slice){rest->bytes, length};
  *rest = (Slice){rest->bytes + length, rest->length - length};
  return true;
}

static bool damaged(Error *error) { return FAIL(error, "not a SentencePiece model, or damaged"); }

static bool read_piece(Slice message, Text *pieces, Error *error) {
  FilePiece piece = {.kind = PIECE_NORMAL};
  for (Field field; message.length;) {
    if (!take_field(&message, &field)) return damaged(error);
    if (field.number == PIECE_TEXT) piece.text = field.bytes;
    if (field.number == PIECE_KIND) piece.kind = (PieceKind)field.value;
    if (field.number == PIECE_SCORE && field.bytes.length == sizeof piece.score)
      memcpy(&piece.score, field.bytes.bytes, sizeof piece.score);
  }
  if (!piece.text.length || !utf8_is_valid(piece.text)) return damaged(error);
  return text_add(pieces, &piece, sizeof piece, error);
}

static bool read_settings(SentencePieceFile *file, Field outer, Error *error) {
  for (Field field; outer.bytes.length;) {
    if (!take_field(&outer.bytes, &field)) return damaged(error);
    if (outer.number == MODEL_TRAINER) {
      if (field.number == TRAINER_TYPE) file->bpe = field.value == TYPE_BPE;
    } else if (field.number == NORMALIZER_CHARSMAP && field.bytes.length) {
      if (!charsmap_open(&(Charsmap){0}, field.bytes, error)) return false;
      if (outer.number == MODEL_NORMALIZER) file->charsmap = field.bytes;
    }
  }
  return true;
}

bool sentencepiece_file_read(SentencePieceFile *file, Slice bytes, Error *error) {
  *file = (SentencePieceFile){0};
  Text pieces = {0};
  bool ok = bytes.length <= INT32_MAX || damaged(error), whole = false;
  for (Field field; ok && bytes.length;) {
    if (!take_field(&bytes, &field))
      ok = damaged(error);
    else if (field.number == MODEL_PIECE)
      ok = read_piece(field.bytes, &pieces, error);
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
