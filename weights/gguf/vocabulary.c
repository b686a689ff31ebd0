// A GGUF file's tokenizer. The file has its tokens and merges but only a name for the rest, which
// is written out here as the tokenizer.json of such a model has it.
#include "weights/gguf/parts.h"

#include "text/tokenizer/import/files.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define KEY(name) "tokenizer.ggml." name
#define MARK "\xE2\x96\x81"

enum { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED };

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SIGNS(then) "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n" then "]*"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define WORDS(digits) CONTRACTION "|" LEAD "\\p{L}+|" digits SIGNS("") SPACES
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CASED_WORDS(tail, digits) \
  LEAD UPPER "*" LOWER "+" tail "|" LEAD UPPER "+" LOWER "*" tail "|" digits SIGNS("/") SPACES

// How a byte-level tokenizer cuts text into words.
typedef struct {
  const char *names;  // with a space on each side of every one
  const char *splits[3];
  bool as_gpt2, nfc, whole_words, starts;
} Splitter;

static const Splitter SPLITTERS[] = {
    {" gpt-2 ", .as_gpt2 = true},
    {" smollm ", {"\\p{N}"}, .as_gpt2 = true},
    {" llama-bpe llama3 llama-v3 ", {WORDS("\\p{N}{1,3}")}, .whole_words = true, .starts = true},
    {" dbrx smaug-bpe ", {WORDS("\\p{N}{1,3}")}},
    {" qwen2 deepseek-r1-qwen ", {WORDS("\\p{N}")}, .nfc = true},
    {" hunyuan ", {WORDS("\\p{N}")}},
    {" tekken ", {CASED_WORDS("", "\\p{N}")}, .whole_words = true, .starts = true},
    {" gpt-4o ", {CASED_WORDS(CONTRACTION "?", "\\p{N}{1,3}")}},
    {" hunyuan-dense ",
     {"\\p{N}{1,3}", "[\xE4\xB8\x80-\xE9\xBE\xA5\xE3\x81\x80-\xE3\x83\xBF]+",
      "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| "
      "?[\\p{P}\\p{S}]+[\\r\\n]*" SPACES}},
};

typedef struct {
  Gguf *gguf;
  Config *metadata;
  TokenList list;
  double *types;
} Reader;

// Takes the value, which is NULL if there was no memory for it.
static void put(Reader *reader, json_t *object, const char *key, json_t *value) {
  int status = key ? json_object_set_new(object, key, value) : json_array_append_new(object, value);
  if (status && !reader->metadata->failed)
    reader->metadata->failed = !FAIL_MEMORY(reader->metadata->error);
}

static const Splitter *find_splitter(const char *name) {
  char spaced[64];
  snprintf(spaced, sizeof spaced, " %s ", name);
  for (size_t i = 0; i < sizeof SPLITTERS / sizeof *SPLITTERS; i++)
    if (strstr(SPLITTERS[i].names, spaced)) return &SPLITTERS[i];
  return NULL;
}

static void describe_bytes(Reader *reader, const Splitter *splitter) {
  json_t *file = reader->list.file, *steps = json_array();
  for (int i = 0; i < 3 && splitter->splits[i]; i++)
    put(reader, steps, NULL,
        json_pack("{ss s{ss}}", "type", "Split", "pattern", "Regex", splitter->splits[i]));
  put(reader, steps, NULL,
      json_pack("{ss sb sb}", "type", "ByteLevel", "add_prefix_space", false, "use_regex",
                splitter->as_gpt2));
  put(reader, file, "pre_tokenizer",
      json_pack("{ss so}", "type", "Sequence", "pretokenizers", steps));
  if (splitter->nfc) put(reader, file, "normalizer", json_pack("{ss}", "type", "NFC"));
  put(reader, file, "decoder", json_pack("{ss}", "type", "ByteLevel"));
  put(reader, file, "model",
      json_pack("{ss sb}", "type", "BPE", "ignore_merges", splitter->whole_words));
}

static json_t *replacement(const char *text, const char *with) {
  return json_pack("{ss s{ss} ss}", "type", "Replace", "pattern", "String", text, "content", with);
}

static void describe_sentencepiece(Reader *reader) {
  json_t *file = reader->list.file;
  bool prefix = config_flag(reader->metadata, KEY("add_space_prefix"), true);
  put(reader, file, "normalizer",
      json_pack("{ss s[{ss ss} o]}", "type", "Sequence", "normalizers", "type", "Prepend",
                "prepend", prefix ? MARK : "", replacement(" ", MARK)));
  put(reader, file, "decoder",
      json_pack("{ss s[o {ss} {ss} {ss ss si}]}", "type", "Sequence", "decoders",
                replacement(MARK, " "), "type", "ByteFallback", "type", "Fuse", "type", "Strip",
                "content", " ", "start", (int)prefix));
  put(reader, file, "model",
      json_pack("{ss sb sb sO*}", "type", "BPE", "byte_fallback", true, "fuse_unk", true,
                "unk_token", json_object_get(reader->list.config, "unk_token")));
}

// -1 if the file names none.
static int token_id(Reader *reader, const char *key) {
  json_t *value = config_get(reader->metadata, key);
  if (!value || json_number_value(value) == UINT32_MAX) return -1;
  return config_whole(reader->metadata, value, key, -1, (int)reader->list.token_count - 1);
}

static json_t *token_text(const Reader *reader, size_t id) {
  return json_stringn(reader->list.tokens[id].bytes, reader->list.tokens[id].length);
}

static void name_special_tokens(Reader *reader) {
  static const char *const NAMES[][2] = {{"bos_token", KEY("bos_token_id")},
                                         {"eos_token", KEY("eos_token_id")},
                                         {"unk_token", KEY("unknown_token_id")},
                                         {"pad_token", KEY("padding_token_id")}};
  for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++) {
    int id = token_id(reader, NAMES[i][1]);
    if (id >= 0) put(reader, reader->list.config, NAMES[i][0], token_text(reader, (size_t)id));
  }
}

static bool is_one_of(Slice token, const char *const *texts) {
  while (*texts && !slice_equals(token, slice_of(*texts))) texts++;
  return *texts != NULL;
}

static void list_added_tokens(Reader *reader, bool trims) {
  static const char *const UNTRIMMED[] = {"<unk>", "<s>", "<|endoftext|>", NULL};
  json_t *added = json_array();
  for (size_t id = 0; reader->types && id < reader->list.token_count; id++) {
    double type = reader->types[id];
    // Only ordinary pieces come of merging others.
    if (reader->list.scores && type != NORMAL) reader->list.scores[id] = -INFINITY;
    if (type != UNKNOWN && type != CONTROL && type != USER_DEFINED) continue;
    put(reader, added, NULL,
        json_pack("{sI so sb sb sb}", "id", (json_int_t)id, "content", token_text(reader, id),
                  "special", type != USER_DEFINED, "normalized", false, "rstrip",
                  trims && !is_one_of(reader->list.tokens[id], UNTRIMMED)));
  }
  put(reader, reader->list.file, "added_tokens", added);
}

static void set_template(Reader *reader, bool starts) {
  Config *metadata = reader->metadata;
  const int ids[] = {
      config_flag(metadata, KEY("add_bos_token"), starts) ? token_id(reader, KEY("bos_token_id"))
                                                          : -1,
      config_flag(metadata, KEY("add_eos_token"), false) ? token_id(reader, KEY("eos_token_id"))
                                                         : -1};
  json_t *parts = json_array();
  if (ids[0] >= 0) put(reader, parts, NULL, json_pack("{s{ss}}", "SpecialToken", "id", "start"));
  put(reader, parts, NULL, json_pack("{s{ss}}", "Sequence", "id", "A"));
  if (ids[1] >= 0) put(reader, parts, NULL, json_pack("{s{ss}}", "SpecialToken", "id", "end"));
  put(reader, reader->list.file, "post_processor",
      json_pack("{ss so s{s{s[i]} s{s[i]}}}", "type", "TemplateProcessing", "single", parts,
                "special_tokens", "start", "ids", ids[0], "end", "ids", ids[1]));
}

static void list_chat_templates(Reader *reader) {
  static const char PREFIX[] = "tokenizer.chat_template";
  json_t *templates = json_object(), *value;
  const char *key;
  json_object_foreach(reader->metadata->json, key, value) {
    const char *rest = strncmp(key, PREFIX, strlen(PREFIX)) == 0 ? key + strlen(PREFIX) : "?";
    if (!*rest || *rest == '.')
      put(reader, templates, *rest ? rest + 1 : "default", json_incref(value));
  }
  put(reader, reader->list.config, "chat_template", templates);
}

// A file has one end token, where its checkpoint may have had several. The others are known by
// their text, as llama.cpp knows them.
static bool set_end_ids(Reader *reader) {
  static const char *const KEYS[] = {KEY("eos_token_id"), KEY("eot_token_id"), KEY("eom_token_id")};
  static const char *const ENDS[] = {
      "<|eot_id|>",    "<|eom_id|>",    "<|end_of_text|>", "<|im_end|>",
      "<|endoftext|>", "<end_of_turn>", "<|end|>",         NULL};
  int32_t named[3], ids[16];
  int count = 0;
  Model *model = reader->gguf->model;
  for (int i = 0; i < 3; i++) named[i] = token_id(reader, KEYS[i]);
  for (int id = 0; id < (int)reader->list.token_count && count < 16; id++) {
    bool added = reader->types && reader->types[id] != NORMAL;
    if (id < model->spec.decoder.vocabulary &&
        (id == named[0] || id == named[1] || id == named[2] ||
         (added && is_one_of(reader->list.tokens[id], ENDS))))
      ids[count++] = id;
  }
  return !reader->metadata->failed &&
         model_copy_ids(model, ids, count, &model->search.end_ids, reader->metadata->error);
}

static bool go_without(Reader *reader, const char *what, const char *name) {
  char warning[256];
  snprintf(
      warning, sizeof warning,
      "xfrun does not implement the GGUF %s '%.60s', so the model is loaded without a tokenizer",
      what, name);
  for (char *c = warning; *c; c++) *c = *c < ' ' || *c > '~' ? '?' : *c;
  return model_add_warning(reader->gguf->model, warning, reader->metadata->error);
}

static bool attach(Reader *reader, const Architecture *architecture) {
  TokenList *list = &reader->list;
  Config *metadata = reader->metadata;
  const char *kind = config_string(metadata, KEY("model"), "none");
  const char *cutting = config_string(metadata, KEY("pre"), "default");
  const Splitter *splitter = find_splitter(cutting);
  bool is_sentencepiece = strcmp(kind, "llama") == 0;
  if (!set_end_ids(reader)) return false;
  if (!is_sentencepiece && strcmp(kind, "gpt2") != 0) return go_without(reader, "tokenizer", kind);
  if (!is_sentencepiece && !splitter) return go_without(reader, "pre-tokenizer", cutting);
  name_special_tokens(reader);
  if (is_sentencepiece) {
    list->scores = gguf_numbers(reader->gguf, KEY("scores"), list->token_count);
    describe_sentencepiece(reader);
  } else {
    list->merges = gguf_strings(reader->gguf, KEY("merges"), &list->merge_count);
    describe_bytes(reader, splitter);
  }
  if (!list->scores && !list->merges)
    config_fail(metadata, "%s is missing", is_sentencepiece ? KEY("scores") : KEY("merges"));
  list_added_tokens(reader, is_sentencepiece && architecture->traits & TRIMS_AFTER_SPECIALS);
  set_template(reader, is_sentencepiece || splitter->starts);
  list_chat_templates(reader);
  return !metadata->failed && (tokenizer_list_attach(reader->gguf->model, list, metadata->error) ||
                               FAIL_IN(metadata->error, "the tokenizer"));
}

bool gguf_take_vocabulary(Gguf *gguf, const Architecture *architecture) {
  Reader reader = {gguf, &gguf->metadata};
  TokenList *list = &reader.list;
  list->tokens = gguf_strings(gguf, KEY("tokens"), &list->token_count);
  if (!list->tokens) return !gguf->metadata.failed;
  reader.types = gguf_numbers(gguf, KEY("token_type"), list->token_count);
  list->file = json_object();
  list->config = json_object();
  bool ok = attach(&reader, architecture);
  json_decref(list->file);
  json_decref(list->config);
  free(list->tokens);
  free(list->merges);
  free(list->scores);
  free(reader.types);
  return ok;
}
