// The tokenizer classes of translation models, with the languages that each offers.
#include "text/tokenizer/import/draft.h"

#include <stdio.h>

// A language's id follows from its place in these lists. mBART-50's begins with mBART-25's.
#define MBART_CODES                                                                            \
  "ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT " \
  "lv_LV my_MM ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN "
static const char MBART50_CODES[] = MBART_CODES
    "af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF "
    "pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI ";
static const char M2M100_CODES[] =
    "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu "
    "ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr "
    "ms my ne nl no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr "
    "uk ur uz vi wo xh yi yo zh zu ";
static const char WMT21_CODES[] = "en ha is ja cs ru zh de ";

enum { CODE_BYTES = 8 };

static bool take_code(const char **list, char code[CODE_BYTES]) {
  size_t length = strcspn(*list, " ");
  if (!length) return false;
  snprintf(code, CODE_BYTES, "%.*s", (int)length, *list);
  *list += length + 1;
  return true;
}

static bool start_languages(Draft *draft, const char *use, const char *source, const char *target) {
  return draft_set(draft, "languages", "{ss s[] ss* ss*}", "use", use, "list", "source", source,
                   "target", target);
}

static bool add_language(Draft *draft, Slice code, Slice token, int64_t id) {
  json_t *list = json_object_get(json_object_get(draft->recipe, "languages"), "list");
  json_t *entry = json_pack("{ss% ss% sI}", "code", code.bytes, code.length, "token", token.bytes,
                            token.length, "id", (json_int_t)id);
  return json_array_append_new(list, entry) == 0 || FAIL_MEMORY(draft->error);
}

static bool end_token(Draft *draft, json_int_t *id) {
  *id = added_find(draft, added_name(draft, "eos_token", NULL));
  return *id >= 0 || FAIL(draft->error, "the tokenizer has no eos_token");
}

// The output is as the decoder writes it, which is not always how the reference lays out labels.
static bool language_templates(Draft *draft, bool language_last, bool starts_decoder) {
  json_int_t end;
  return end_token(draft, &end) &&
         start_languages(draft, starts_decoder ? "start_token" : "first_token", NULL, NULL) &&
         (language_last ? draft_set(draft, "input", "[sIs]", "text", end, "language")
                        : draft_set(draft, "input", "[ssI]", "language", "text", end)) &&
         (starts_decoder ? draft_set(draft, "output", "[sI]", "text", end)
                         : draft_set(draft, "output", "[ssI]", "language", "text", end));
}

// Marian

static bool library_model(Draft *draft, bool tags, const char *after_special) {
  const char *unknown = added_name(draft, "unk_token", NULL);
  int id = unknown ? vocabulary_find(&draft->index, slice_of(unknown)) : -1;
  if (id < 0) return FAIL(draft->error, "the vocabulary has no unknown token");
  return draft_set(draft, "words", "{ss si sb}", "type", "SentencePiece", "unknown", id, "tags",
                   tags) &&
         draft_append(draft, "decode", "{ss ss}", "type", "sentencepiece", "with", after_special);
}

static bool read_marian(Draft *draft, const char *file) {
  return pieces_read_whole(draft, file, &draft->sentencepiece) &&
         pieces_read_whole(draft, "target.spm", &draft->target_sentencepiece) &&
         (!field_flag(draft->config, "separate_vocabs", false) ||
          tables_read_vocabulary_json(draft, "target_vocab.json", &draft->target_vocabulary)) &&
         tables_read_vocabulary_json(draft, "vocab.json", &draft->vocabulary) &&
         tables_index(draft);
}

static bool add_tags(Draft *draft) {
  for (int32_t id = 0; id < draft->index.size; id++) {
    Slice token = vocabulary_token(&draft->index, id);
    if (token.length > 4 && slice_starts_with(token, slice_of(">>")) &&
        memcmp(token.bytes + token.length - 2, "<<", 2) == 0 &&
        !add_language(draft, (Slice){token.bytes + 2, token.length - 4}, token, id))
      return false;
  }
  return true;
}

static bool build_marian(Draft *draft) {
  if (!json_object_get(draft->config, "model_max_length") &&
      json_object_set_new(draft->config, "model_max_length", json_integer(512)) != 0)
    return FAIL_MEMORY(draft->error);
  return library_model(draft, true, " ") && steps_decode_metaspace(draft, SPACE_MARK, "never") &&
         steps_decode_strip(draft) && classes_template(draft, NULL, "eos_token") &&
         start_languages(draft, "tag", field_text(draft->config, "source_lang", NULL),
                         field_text(draft->config, "target_lang", NULL)) &&
         add_tags(draft);
}

// M2M100

static bool read_m2m100(Draft *draft, const char *file) {
  return pieces_read_whole(draft, file, &draft->sentencepiece) &&
         tables_read_vocabulary_json(draft, "vocab.json", &draft->vocabulary) &&
         tables_index(draft);
}

static bool build_m2m100(Draft *draft) {
  const char *set = field_text(draft->config, "language_codes", "m2m100");
  const char *codes = strcmp(set, "wmt21") == 0 ? WMT21_CODES : M2M100_CODES;
  if (codes == M2M100_CODES && strcmp(set, "m2m100") != 0)
    return FAIL_UNSUPPORTED(draft, "language_codes %s is not supported", set);
  if (!library_model(draft, false, "") || !steps_decode_strip(draft) ||
      !language_templates(draft, false, false))
    return false;
  char code[CODE_BYTES], token[CODE_BYTES + 4];
  for (int64_t id = draft->index.count; take_code(&codes, code); id++) {
    snprintf(token, sizeof token, "__%s__", code);
    if (!added_special(draft, token, id) ||
        !add_language(draft, slice_of(code), slice_of(token), id))
      return false;
  }
  return true;
}

// mBART-25, mBART-50

static bool read_with_codes(Draft *draft, const char *file, const char *codes) {
  if (!classes_read_fairseq(draft, file)) return false;
  for (char code[CODE_BYTES]; take_code(&codes, code);)
    if (!tables_add_token(draft, slice_of(code), 0)) return false;
  const char *mask = added_name(draft, "mask_token", "<mask>");
  return (!mask || tables_add_token(draft, slice_of(mask), 0)) && tables_index(draft);
}

static bool read_mbart(Draft *draft, const char *file) {
  return read_with_codes(draft, file, MBART_CODES);
}

static bool read_mbart50(Draft *draft, const char *file) {
  return read_with_codes(draft, file, MBART50_CODES);
}

// A mask token that is given as plain text takes the spaces before it.
static bool prepare_mask(Draft *draft, bool normalized) {
  const char *mask = added_name(draft, "mask_token", "<mask>");
  if (!mask || json_is_object(json_object_get(draft->config, "mask_token"))) return true;
  json_t *token =
      json_pack("{ss sb sb}", "content", mask, "lstrip", true, "normalized", normalized);
  return json_object_set_new(draft->config, "mask_token", token) == 0 || FAIL_MEMORY(draft->error);
}

static bool prepare_mbart(Draft *draft) { return prepare_mask(draft, false); }

static bool add_codes(Draft *draft, const char *codes) {
  for (char code[CODE_BYTES]; take_code(&codes, code);)
    if (!added_special(draft, code, -1) ||
        !add_language(draft, slice_of(code), slice_of(code), added_find(draft, code)))
      return false;
  return true;
}

// The reference gives mBART-25 no normaliser, although its SentencePiece model has one.
static bool build_mbart(Draft *draft) {
  draft->charsmap.length = 0;
  return classes_unigram(draft, 3) && steps_whitespace_split(draft) &&
         classes_metaspace(draft, "always") && language_templates(draft, true, true) &&
         add_codes(draft, MBART_CODES);
}

static bool build_mbart50(Draft *draft) {
  return classes_unigram(draft, 3) && classes_squeeze_spaces(draft) &&
         classes_metaspace(draft, "always") && language_templates(draft, false, false) &&
         add_codes(draft, MBART50_CODES);
}

// NLLB

static bool read_nllb(Draft *draft, const char *file) {
  return classes_read_fairseq(draft, file) && tables_index(draft);
}

static bool prepare_nllb(Draft *draft) { return prepare_mask(draft, true); }

// Its languages are the added tokens that look like "deu_Latn", so a tuned model may have more.
static bool add_nllb_languages(Draft *draft) {
  static const char LOWER[] = "abcdefghijklmnopqrstuvwxyz";
  const char *code;
  json_t *entry;
  bool any = false;
  json_object_foreach(draft->added, code, entry) {
    if (strlen(code) != 8 || strspn(code, LOWER) != 3 || code[3] != '_' || code[4] < 'A' ||
        code[4] > 'Z' || strspn(code + 5, LOWER) != 3)
      continue;
    if (!add_language(draft, slice_of(code), slice_of(code), added_find(draft, code))) return false;
    any = true;
  }
  return any || FAIL(draft->error, "this NLLB tokenizer lists no language codes");
}

static bool build_nllb(Draft *draft) {
  int64_t unknown = added_find(draft, added_name(draft, "unk_token", NULL));
  return draft_set(draft, "words", "{ss sI sb}", "type", "BPE", "unknown", (json_int_t)unknown,
                   "fuse_unknown", true) &&
         (draft->file ? tables_read_merges(draft) : tables_derive_merges(draft)) &&
         (!draft->charsmap.length || classes_squeeze_spaces(draft)) &&
         classes_metaspace(draft, "always") &&
         language_templates(draft, field_flag(draft->config, "legacy_behaviour", false), false) &&
         add_nllb_languages(draft);
}

#define FAIRSEQ_MODEL "sentencepiece.bpe.model"

// clang-format off
const TokenizerClass TRANSLATION_CLASSES[] = {
    {" Marian ", " marian ", NULL, "source.spm", read_marian, NULL, build_marian,
     {.eos = "</s>", .unk = "<unk>", .pad = "<pad>"}},
    {" M2M100 ", " m2m_100 ", NULL, FAIRSEQ_MODEL, read_m2m100, NULL, build_m2m100,
     {.bos = "<s>", .eos = "</s>", .unk = "<unk>", .sep = "</s>", .pad = "<pad>"}},
    {" MBart ", " mbart ", "Unigram", FAIRSEQ_MODEL, read_mbart, prepare_mbart, build_mbart,
     FAIRSEQ_SPECIALS},
    {" MBart50 ", " mbart50 ", "Unigram", FAIRSEQ_MODEL, read_mbart50, prepare_mbart, build_mbart50,
     FAIRSEQ_SPECIALS},
    {" Nllb ", " nllb ", "BPE", FAIRSEQ_MODEL, read_nllb, prepare_nllb, build_nllb,
     FAIRSEQ_SPECIALS},
    {0}};
// clang-format on
