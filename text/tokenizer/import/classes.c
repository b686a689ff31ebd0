// The tokenizer classes of models that take no languages.
#include "text/tokenizer/import/draft.h"
#include "text/tokenizer/import/madlad.h"

#include <stdio.h>

// Real models have a few hundred. One number makes them all, and each takes time and memory.
enum { MAX_NUMBERED_TOKENS = 8192 };

static const char QWEN2_WORDS[] =
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| "
    "?[^\\s\\p{L}\\p{N}]+[\\r\\n]*"
    "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+";

static int64_t special_id(const Draft *draft, const char *key) {
  return key ? added_find(draft, added_name(draft, key, NULL)) : -1;
}

static bool add_named_id(Draft *draft, const char *key) {
  int64_t id = special_id(draft, key);
  return id < 0 || draft_append(draft, "input", "I", (json_int_t)id);
}

bool classes_template(Draft *draft, const char *opening, const char *closing) {
  return add_named_id(draft, opening) && draft_append(draft, "input", "s", "text") &&
         add_named_id(draft, closing);
}

static bool both_templates(Draft *draft, const char *opening, const char *closing,
                           const char *pair) {
  return classes_template(draft, opening, closing) &&
         pairs_from_layout(draft, pair, special_id(draft, opening), special_id(draft, closing));
}

// A class without a template of its own keeps that of tokenizer.json.
static bool saved_template(Draft *draft, bool usually_opens) {
  if (draft->file) return components_template(draft);
  bool opens = field_flag(draft->config, "add_bos_token", usually_opens && draft->guessed);
  bool closes = field_flag(draft->config, "add_eos_token", false);
  return classes_template(draft, opens ? "bos_token" : NULL, closes ? "eos_token" : NULL);
}

static int named_id(const Draft *draft, const char *key) {
  const char *text = added_name(draft, key, NULL);
  return text ? vocabulary_find(&draft->index, slice_of(text)) : -1;
}

bool classes_unigram(Draft *draft, int unknown_id) {
  return draft_set(draft, "words", "{ss si}", "type", "Unigram", "unknown", unknown_id);
}

bool classes_metaspace(Draft *draft, const char *scheme) {
  return steps_metaspace(draft, SPACE_MARK, scheme, true) &&
         steps_decode_metaspace(draft, SPACE_MARK, scheme);
}

bool classes_squeeze_spaces(Draft *draft) {
  return steps_charsmap(draft) && steps_replace(draft, "normalize", " {2,}", " ");
}

static bool add_named_token(Draft *draft, const char *key, const char *fallback) {
  const char *text = added_name(draft, key, fallback);
  return !text || tables_add_token(draft, slice_of(text), 0);
}

static bool count_setting(Draft *draft, const char *key, int fallback, int *count) {
  *count = field_number(draft->config, key, fallback);
  return *count <= MAX_NUMBERED_TOKENS ||
         FAIL(draft->error, "%s is more than %d", key, MAX_NUMBERED_TOKENS);
}

typedef struct {
  char text[32];
} Name;

static Name numbered(const char *stem, int number) {
  Name name;
  snprintf(name.text, sizeof name.text, "<%s_%d>", stem, number);
  return name;
}

static bool add_numbered_specials(Draft *draft, const char *stem, int first, int end) {
  for (int i = first; i < end; i++)
    if (!pieces_add_special(draft, numbered(stem, i).text)) return false;
  return true;
}

// T5, Flan-T5, mT5

static bool read_t5(Draft *draft, const char *file) {
  int count;
  if (!count_setting(draft, "extra_ids", 100, &count) || !pieces_read(draft, file, 0)) return false;
  for (int i = count - 1; i >= 0; i--)
    if (!tables_add_token(draft, slice_of(numbered("extra_id", i).text), 0)) return false;
  return tables_index(draft);
}

static bool prepare_t5(Draft *draft) {
  int count;
  return count_setting(draft, "extra_ids", 100, &count) &&
         add_numbered_specials(draft, "extra_id", 0, count);
}

static bool build_t5(Draft *draft) {
  return classes_unigram(draft, 2) && steps_charsmap(draft) && steps_whitespace_split(draft) &&
         classes_metaspace(draft, "always") && both_templates(draft, NULL, "eos_token", T5_PAIR) &&
         madlad_find_languages(draft);
}

// Pegasus

static bool read_pegasus(Draft *draft, const char *file) {
  int offset;
  if (!count_setting(draft, "offset", 103, &offset) ||
      !add_named_token(draft, "pad_token", "<pad>") ||
      !add_named_token(draft, "eos_token", "</s>") ||
      !add_named_token(draft, "mask_token", "<mask_1>") ||
      !add_named_token(draft, "mask_token_sent", "<mask_2>"))
    return false;
  for (int i = 2; i < offset; i++)
    if (!tables_add_token(draft, slice_of(numbered("unk", i).text), -100)) return false;
  return pieces_read(draft, file, 2) && tables_index(draft);
}

static bool prepare_pegasus(Draft *draft) {
  int offset;
  const char *mask = added_name(draft, "mask_token_sent", "<mask_1>");
  json_array_clear(draft->own_specials);
  return count_setting(draft, "offset", 103, &offset) &&
         (!mask || pieces_add_special(draft, mask)) &&
         add_numbered_specials(draft, "unk", 2, offset);
}

static bool build_pegasus(Draft *draft) {
  return classes_unigram(draft, named_id(draft, "unk_token")) &&
         (draft->charsmap.length || steps_replace(draft, "normalize", "\\n", " ")) &&
         classes_squeeze_spaces(draft) && classes_metaspace(draft, "always") &&
         classes_template(draft, NULL, "eos_token");
}

// XLM-R

// fairseq puts four tokens of its own in place of SentencePiece's first three.
bool classes_read_fairseq(Draft *draft, const char *file) {
  return add_named_token(draft, "bos_token", "<s>") &&
         add_named_token(draft, "pad_token", "<pad>") &&
         add_named_token(draft, "eos_token", "</s>") &&
         add_named_token(draft, "unk_token", "<unk>") && pieces_read(draft, file, 3);
}

static bool read_xlm_roberta(Draft *draft, const char *file) {
  return classes_read_fairseq(draft, file) && add_named_token(draft, "mask_token", "<mask>") &&
         tables_index(draft);
}

static bool build_xlm_roberta(Draft *draft) {
  bool prefix_space = field_flag(draft->config, "add_prefix_space", true);
  return classes_unigram(draft, 3) && steps_charsmap(draft) && steps_whitespace_split(draft) &&
         classes_metaspace(draft, prefix_space ? "always" : "never") &&
         both_templates(draft, "bos_token", "eos_token", ROBERTA_PAIR);
}

// GPT-2, RoBERTa, BART, Qwen2

static bool read_byte_level(Draft *draft, const char *file) {
  return tables_read_vocabulary_json(draft, file, &draft->vocabulary) && tables_index(draft);
}

static bool byte_level(Draft *draft, bool split) {
  return draft_set(draft, "words", "{ss}", "type", "BPE") && tables_read_merges(draft) &&
         steps_byte_level(draft, field_flag(draft->config, "add_prefix_space", false), split) &&
         draft_append(draft, "decode", "{ss}", "type", "bytes");
}

static bool build_gpt2(Draft *draft) {
  return byte_level(draft, true) && saved_template(draft, false);
}

static bool build_roberta(Draft *draft) {
  return byte_level(draft, true) && both_templates(draft, "cls_token", "sep_token", ROBERTA_PAIR);
}

static bool build_qwen2(Draft *draft) {
  return draft_append(draft, "normalize", "{ss}", "type", "nfc") &&
         steps_split(draft, QWEN2_WORDS, "alone") && byte_level(draft, false) &&
         saved_template(draft, false);
}

// Llama 2, Gemma

static bool read_llama(Draft *draft, const char *file) {
  return pieces_read(draft, file, 0) && tables_index(draft);
}

static bool build_pieces(Draft *draft, bool prefix_space) {
  const char *scheme = field_flag(draft->config, "legacy", false) ? "always" : "first";
  return draft_set(draft, "words", "{ss sb}", "type", "BPE", "byte_fallback", true) &&
         (draft->file ? tables_read_merges(draft) : tables_derive_merges(draft)) &&
         steps_metaspace(draft, SPACE_MARK, prefix_space ? scheme : "never", false) &&
         steps_decode_metaspace(draft, SPACE_MARK, "never") &&
         draft_append(draft, "decode", "{ss}", "type", "byte_fallback") &&
         draft_append(draft, "decode", "{ss}", "type", "fuse") &&
         (!prefix_space || steps_replace(draft, "decode", "\\A ", "")) &&
         saved_template(draft, true);
}

static bool build_llama(Draft *draft) {
  return build_pieces(draft, field_flag(draft->config, "add_prefix_space", true));
}

static bool build_gemma(Draft *draft) { return build_pieces(draft, false); }

// BERT, DistilBERT, MPNet

static bool read_bert(Draft *draft, const char *file) {
  (void)file;
  return tables_read_word_list(draft);
}

static bool word_pieces(Draft *draft, const char *pair) {
  // A word list on its own does not say whether it is cased, but a cased one has capitals.
  bool cased = draft->guessed && vocabulary_find(&draft->index, slice_of("A")) >= 0;
  return draft_set(draft, "words", "{ss si ss si}", "type", "WordPiece", "unknown",
                   named_id(draft, "unk_token"), "continuation", "##", "longest_word", 100) &&
         steps_bert_normalizer(draft, draft->config,
                               field_flag(draft->config, "do_lower_case", !cased),
                               field_flag(draft->config, "tokenize_chinese_chars", true)) &&
         steps_bert_words(draft) && steps_decode_wordpiece(draft, "##", true) &&
         both_templates(draft, "cls_token", "sep_token", pair);
}

static bool build_bert(Draft *draft) { return word_pieces(draft, BERT_PAIR); }

static bool build_mpnet(Draft *draft) { return word_pieces(draft, ROBERTA_PAIR); }

#define END_OF_TEXT "<|endoftext|>"

// clang-format off
const TokenizerClass GENERAL_CLASSES[] = {
    {" T5 MT5 ", " t5 mt5 ", "Unigram", "spiece.model", read_t5, prepare_t5, build_t5,
     {.eos = "</s>", .unk = "<unk>", .pad = "<pad>"}},
    {" Pegasus ", " pegasus ", "Unigram", "spiece.model", read_pegasus, prepare_pegasus,
     build_pegasus, {.eos = "</s>", .unk = "<unk>", .pad = "<pad>", .mask = "<mask_2>"}},
    {" XLMRoberta ", " xlm-roberta ", "Unigram", "sentencepiece.bpe.model", read_xlm_roberta, NULL,
     build_xlm_roberta, FAIRSEQ_SPECIALS},
    {" GPT2 Whisper ", " gpt2 whisper ", "BPE", "vocab.json", read_byte_level, NULL, build_gpt2,
     {.bos = END_OF_TEXT, .eos = END_OF_TEXT, .unk = END_OF_TEXT}},
    {" Roberta Bart ", " roberta bart ", "BPE", "vocab.json", read_byte_level, NULL, build_roberta,
     FAIRSEQ_SPECIALS},
    {" Qwen2 ", " qwen2 qwen3 qwen3_moe ", "BPE", "vocab.json", read_byte_level, NULL, build_qwen2,
     {.eos = END_OF_TEXT, .unk = END_OF_TEXT, .pad = END_OF_TEXT}},
    {" Llama ", "", "BPE", "tokenizer.model", read_llama, NULL, build_llama,
     {.bos = "<s>", .eos = "</s>", .unk = "<unk>"}},
    {" Gemma ", " gemma2 gemma3 gemma3_text ", "BPE", "tokenizer.model", read_llama, NULL, build_gemma,
     {.bos = "<bos>", .eos = "<eos>", .unk = "<unk>", .pad = "<pad>", .mask = "<mask>"}},
    {" Bert DistilBert ", " bert distilbert ", "WordPiece", "vocab.txt", read_bert, NULL, build_bert,
     {.unk = "[UNK]", .sep = "[SEP]", .pad = "[PAD]", .cls = "[CLS]", .mask = "[MASK]"}},
    {" MPNet ", " mpnet ", "WordPiece", "vocab.txt", read_bert, NULL, build_mpnet,
     {.bos = "<s>", .eos = "</s>", .unk = "[UNK]", .sep = "</s>", .pad = "<pad>", .cls = "<s>",
      .mask = "<mask>"}},
    {0}};
// clang-format on
