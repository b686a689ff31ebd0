// Reads a tokenizer as Hugging Face stores it, and gives it to a model as the assets that
// text/tokenizer/ opens. All that is particular to a tokenizer class is reduced to data here.
#pragma once

#include "base/text.h"
#include "engine/model/model.h"

#include <jansson.h>

// The files of a hub repository to fetch, where it has them. Both lists end with NULL. The second
// is needed only by a repository without tokenizer.json.
extern const char *const TOKENIZER_FILES[];
extern const char *const TOKENIZER_OLDER_FILES[];
// Those of a model that may chat.
extern const char *const TOKENIZER_CHAT_FILES[];

// The asset for text/chat/, which every model that writes text gets. docs/chat.md describes it.
#define ASSET_CHAT "tokenizer.chat"

// `path` is a folder, or one tokenizer file (tokenizer.json, a SentencePiece model, vocab.txt, or
// vocab.json beside merges.txt). Call this once the model's family and description are set. It
// replaces the model's assets, and sets spec.max_input_tokens and spec.truncates_left if they are
// still 0. A folder without a tokenizer is an error if `required`, and otherwise changes nothing.
bool tokenizer_files_attach(Model *, const char *path, bool required, Error *);

// A BPE tokenizer that comes from a weight file. Its texts are valid UTF-8.
typedef struct {
  json_t *file, *config;  // tokenizer.json without its vocabulary and merges; tokenizer_config.json
  Slice *tokens, *merges;  // a merge is "left right"
  size_t token_count, merge_count;
  double *scores;  // in place of the merges, SentencePiece's; -infinity for what no merge makes
} TokenList;

bool tokenizer_list_attach(Model *, const TokenList *, Error *);
