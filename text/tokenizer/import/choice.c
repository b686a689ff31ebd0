// Chooses a tokenizer's class as AutoTokenizer does, or from the files where nothing names one.
#include "text/tokenizer/import/draft.h"

#include <stdio.h>

static const char *const PIECE_FILES[] = {"spiece.model", "sentencepiece.bpe.model",
                                          "tokenizer.model", NULL};

static const char *piece_file(Draft *draft) {
  const char *const *name = PIECE_FILES;
  while (*name && !draft_has(draft, *name)) name++;
  return *name;
}

bool choice_has_vocabulary(Draft *draft) {
  return draft_has(draft, "tokenizer.json") || draft_has(draft, "vocab.json") ||
         draft_has(draft, "vocab.txt") || draft_has(draft, "source.spm") || piece_file(draft);
}

static const TokenizerClass *find_class(Slice name, bool by_model_type) {
  const TokenizerClass *const lists[] = {GENERAL_CLASSES, TRANSLATION_CLASSES};
  char spaced[64];
  if (name.length > sizeof spaced - 3) return NULL;
  snprintf(spaced, sizeof spaced, " %.*s ", (int)name.length, name.bytes);
  for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
    for (const TokenizerClass *class = lists[i]; class->names; class ++)
      if (strstr(by_model_type ? class->model_types : class->names, spaced)) return class;
  return NULL;
}

// NULL for a class that follows tokenizer.json, or is not known here.
static const TokenizerClass *stated_class(Draft *draft, const char *name, const char *model_type) {
  // The reference overrules the class that the checkpoints of these types state.
  static const char *const FOLLOW_THE_FILE[] = {"mistral", "ministral", "mixtral", "phi3", NULL};
  for (const char *const *type = FOLLOW_THE_FILE; *type; type++)
    if (strcmp(model_type, *type) == 0 && draft_has(draft, "tokenizer.json")) return NULL;
  if (!*name || strcmp(model_type, "qwen2") == 0) return find_class(slice_of(model_type), true);
  const char *suffix = strstr(name, "Tokenizer");
  return suffix ? find_class((Slice){name, (size_t)(suffix - name)}, false) : NULL;
}

static bool guess_class(Draft *draft, const TokenizerClass **class, const char **file) {
  const ModelSpec *spec = &draft->model->spec;
  const char *name = spec->encoder.vocabulary ? "Roberta" : "GPT2";
  bool bpe = false;
  *file = NULL;
  if (draft_has(draft, "source.spm")) {
    name = "Marian";
  } else if (draft_has(draft, "vocab.txt")) {
    name = "Bert";
  } else if (!draft_has(draft, "merges.txt") && piece_file(draft)) {
    *file = piece_file(draft);
    if (!pieces_are_bpe(draft, *file, &bpe)) return false;
    name = spec->decoder.vocabulary ? "T5" : "XLMRoberta";
    if (bpe) name = draft_has(draft, "vocab.json") ? "M2M100" : "Llama";
  }
  draft->guessed = true;
  *class = find_class(slice_of(name), false);
  return true;
}

// Some checkpoints state the class of Llama 2 for a byte-level vocabulary, which it would ruin.
static bool class_fits_file(const Draft *draft, const TokenizerClass *class) {
  const char *decoder = field_text(json_object_get(draft->file, "decoder"), "type", "");
  if (strstr(class->older_file, ".model") && strcmp(decoder, "ByteLevel") == 0) return false;
  return class->words && strcmp(class->words, components_model_type(draft)) == 0;
}

static bool read_vocabulary(Draft *draft, const char *name, const TokenizerClass **class) {
  const char *file = NULL;
  bool older_only = *class && !(*class)->words && draft_has(draft, (*class)->older_file);
  if (!older_only && draft_has(draft, "tokenizer.json")) {
    if (!tables_read_tokenizer_json(draft)) return false;
    if (*class && !class_fits_file(draft, *class)) *class = NULL;
    return components_read_charsmap(draft);
  }
  if (!*class && *name && !strstr(name, "PreTrained") && !strstr(name, "Backend"))
    return FAIL_UNSUPPORTED(draft, "the class %s is supported only with a tokenizer.json", name);
  if (!*class && !guess_class(draft, class, &file)) return false;
  return (*class)->read_older(draft, file ? file : (*class)->older_file);
}

static bool finish(Draft *draft) {
  const char *words = field_text(json_object_get(draft->recipe, "words"), "type", "");
  // The reference's clean-up would corrupt what BPE decodes exactly, so it is left out there.
  if (field_flag(draft->config, "clean_up_tokenization_spaces", false) &&
      strcmp(words, "BPE") != 0 && !steps_decode_clean_up(draft))
    return false;
  if (strcmp(words, "Unigram") != 0) draft->scores.length = 0;
  int64_t start = added_find(draft, added_name(draft, "bos_token", NULL));
  return (start < 0 || draft_set(draft, "empty_prompt", "I", (json_int_t)start)) &&
         (json_object_get(draft->recipe, "output") ||
          draft_set(draft, "output", "O", json_object_get(draft->recipe, "input"))) &&
         added_finish(draft);
}

bool choice_follow_file(Draft *draft, bool trust_ids) {
  draft->follows_file = true;
  return components_follow(draft) && added_gather(draft, &(SpecialNames){0}, trust_ids) &&
         finish(draft);
}

bool choice_build(Draft *draft, const char *class_name, const char *model_type) {
  const TokenizerClass *class = stated_class(draft, class_name, model_type);
  if (!read_vocabulary(draft, class_name, &class)) return false;
  if (!class) return choice_follow_file(draft, false);
  return (!class->prepare || class->prepare(draft)) &&
         added_gather(draft, &class->specials, !class->words) && class->build(draft) &&
         finish(draft);
}
