// What both tokenizer fuzz targets do with a model's assets: every call that takes text or ids.
#pragma once

#include "text/language.h"

#include <stdlib.h>

static inline Model *exercise_model(void) {
  Error error;
  Model *model = model_create(&error);
  if (!model) abort();
  model->spec.encoder.vocabulary = model->spec.decoder.vocabulary = 1;
  return model;
}

static inline void exercise_decoding(const Tokenizer *tokenizer, IdList ids) {
  Error error;
  Text text = {0};
  for (int mode = 0; mode < 3; mode++) {
    DecodeOptions options = {.keep_special = mode == 1, .partial = mode == 2};
    if (mode == 2) options.prompt = (IdList){ids.ids, ids.count / 2};
    if (tokenizer_decode(tokenizer, ids, options, &text, &error) &&
        !utf8_is_valid(text_slice(&text)))
      abort();
  }
  free(text.bytes);
}

static inline void exercise_text(const Model *model, const Tokenizer *tokenizer, Slice text) {
  Error error;
  Direction direction;
  Tokens tokens = {0};
  if (!language_direction(model, tokenizer, "de", "en", &direction, &error))
    direction = language_none();
  for (TextRole role = TEXT_INPUT; role <= TEXT_BARE; role++) {
    EncodeOptions options = {role, &direction, role == TEXT_INPUT};
    if (!tokenizer_encode(tokenizer, text.bytes, text.length, options, &tokens, &error)) continue;
    for (int i = 0; options.spans && i < tokens.count; i++)
      if (tokens.spans[i].start > tokens.spans[i].end || tokens.spans[i].end > (int)text.length)
        abort();
    exercise_decoding(tokenizer, (IdList){tokens.ids, tokens.count});
    tokens_truncate(&tokens, 3);
  }
  int dropped;
  if (tokenizer_encode_pair(tokenizer, text, text, 9, text.length % 2, &tokens, &dropped, &error) &&
      tokens.count > 9)
    abort();
  tokens_free(&tokens);
}

static inline void exercise_assets(const Model *model) {
  Error error;
  Tokenizer *tokenizer = tokenizer_open(model, &error);
  if (!tokenizer) return;
  exercise_text(model, tokenizer,
                slice_of(">>fra<< The ﬁrst  house's 12 e\u0301\u0323 <new> 你好👍</s>\n[MASK] "));
  TokenTexts texts;
  if (tokenizer_token_texts(tokenizer, 40, &texts, &error)) token_texts_free(&texts);
  tokenizer_close(tokenizer);
}
