// SentencePiece model files. For most classes the reference takes only their pieces and character
// map, and cuts text by the tokenizers library's rules.
#include "text/tokenizer/import/draft.h"
#include "text/tokenizer/sentencepiece_file.h"

#include <stdlib.h>

bool pieces_add_special(Draft *draft, const char *text) {
  return json_array_append_new(draft->own_specials, json_string(text)) == 0 ||
         FAIL_MEMORY(draft->error);
}

static bool add_piece_token(Draft *draft, FilePiece piece) {
  if (piece.kind != PIECE_CONTROL && piece.kind != PIECE_USER_DEFINED) return true;
  json_t *token = json_pack("{ss% sb sb}", "content", piece.text.bytes, piece.text.length,
                            "normalized", false, "special", piece.kind == PIECE_CONTROL);
  return json_array_append_new(draft->own_specials, token) == 0 || FAIL_MEMORY(draft->error);
}

bool pieces_read(Draft *draft, const char *name, int first) {
  Slice bytes;
  if (!draft_read(draft, name, &bytes)) return false;
  SentencePieceFile file;
  bool ok = sentencepiece_file_read(&file, bytes, draft->error) &&
            text_add(&draft->charsmap, file.charsmap.bytes, file.charsmap.length, draft->error);
  for (int i = 0; ok && i < file.piece_count; i++)
    ok = add_piece_token(draft, file.pieces[i]) &&
         (i < first || tables_add_token(draft, file.pieces[i].text, file.pieces[i].score));
  free(file.pieces);
  return ok;
}

static bool examine(Draft *draft, const char *name, Slice *bytes, bool *bpe) {
  SentencePieceFile file = {0};
  bool ok = draft_read(draft, name, bytes) && sentencepiece_file_read(&file, *bytes, draft->error);
  free(file.pieces);
  *bpe = file.bpe;
  return ok;
}

bool pieces_read_whole(Draft *draft, const char *name, Slice *bytes) {
  bool bpe;
  return examine(draft, name, bytes, &bpe);
}

bool pieces_are_bpe(Draft *draft, const char *name, bool *bpe) {
  Slice bytes;
  return examine(draft, name, &bytes, bpe);
}
