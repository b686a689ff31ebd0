// What a tokenizer is made of: its assets, parsed. docs/tokenizers.md defines each field. Outside
// text/tokenizer/, only the code that writes these assets needs this header.
#pragma once

#include "text/tokenizer/charsmap.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/sentencepiece_shim.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/vocabulary.h"

#define ASSET_RECIPE "tokenizer.recipe"
#define ASSET_VOCABULARY "tokenizer.vocabulary"
#define ASSET_TARGET_VOCABULARY "tokenizer.target_vocabulary"
#define ASSET_SCORES "tokenizer.scores"
#define ASSET_MERGES "tokenizer.merges"
#define ASSET_CHARSMAP "tokenizer.charsmap"
#define ASSET_SENTENCEPIECE "tokenizer.sentencepiece"
#define ASSET_TARGET_SENTENCEPIECE "tokenizer.target_sentencepiece"

#define SPACE_MARK "\xE2\x96\x81"  // U+2581, which SentencePiece writes for a space

enum { RECIPE_VERSION = 1, MAX_STEPS = 64, MAX_TEMPLATE = 16 };

// The order of each enumeration is that of its names in recipe.c.
typedef enum {
  STEP_REPLACE,  // in both directions
  STEP_BYTES,    // in both directions
  STEP_SPLIT,
  STEP_PREPEND,
  STEP_CHARSMAP,
  STEP_LOWERCASE,
  STEP_NFC,
  STEP_NFD,
  STEP_NFKC,
  STEP_NFKD,
  STEP_FUSE,  // this and the next two only when decoding
  STEP_BYTE_FALLBACK,
  STEP_SENTENCEPIECE,
  STEP_ADDED_RAW,  // these two have no name: they stand before and after the normalising steps
  STEP_ADDED_NORMALIZED,
} StepKind;

typedef enum { KEEP_NONE, KEEP_ALONE, KEEP_WITH_PREVIOUS, KEEP_WITH_NEXT, KEEP_RUNS } Keep;
typedef enum { ON_ALL, ON_FIRST, ON_REST, ON_PARTIAL } Scope;

typedef struct {
  StepKind kind;
  Pattern pattern;
  Slice with;
  Keep keep;
  Scope scope;
  bool invert, around, unless_present;
} Step;

typedef struct {
  Step steps[MAX_STEPS];
  int count;
} Steps;

typedef enum { WORDS_BPE, WORDS_UNIGRAM, WORDS_WORDPIECE, WORDS_SENTENCEPIECE } WordsKind;

// How a word becomes tokens.
typedef struct {
  WordsKind kind;
  int32_t unknown_id;
  bool byte_fallback;              // BPE and Unigram
  bool fuse_unknown, whole_words;  // BPE
  const char *merges;              // BPE: left, right and result ids, best first
  uint32_t *merge_slots;           // a hash table of ranks, each plus one
  int merge_bits;
  const char *scores;  // Unigram: a double for each id
  double unknown_score;
  Slice continuation;  // WordPiece
  int longest_word;
  bool tags;  // SentencePiece: a leading ">>xxx<<" is one token
} Words;

// The encoder's text or the decoder's. For most models the two are alike.
typedef struct {
  const Vocabulary *vocabulary;
  SentencePiece *sentencepiece;
} Side;

enum { TOKEN_SPECIAL = 1, TOKEN_LSTRIP = 2, TOKEN_RSTRIP = 4, TOKEN_SINGLE_WORD = 8 };

typedef struct {
  Text records;
  Vocabulary vocabulary;
} TokenSet;

enum { SLOT_TEXT = -1, SLOT_LANGUAGE = -2, SLOT_SECOND_TEXT = -3, SLOT_SEGMENT = -4 };

typedef struct {
  int32_t slots[MAX_TEMPLATE];
  int count;
} Template;

typedef struct {
  const char *code, *token;
  const char *prefix;  // with TARGET_TAG, what is put before a text
  int32_t id;
} Language;

typedef enum { TARGET_TAG, TARGET_FIRST_TOKEN, TARGET_START_TOKEN } TargetUse;

typedef struct {
  bool present;
  TargetUse use;
  Language *list;
  int count;
  const char *source, *target;  // with TARGET_TAG, the pair as the model names it, or NULL
} Languages;

struct Tokenizer {
  const Model *model;
  struct json_t *recipe;  // owns the strings
  Vocabulary vocabulary, target_vocabulary;
  Side source, target;
  Charsmap charsmap;
  Steps encoding, decoding;
  Words words;
  TokenSet added, added_raw, added_normalized;  // all, and those to look for at each stage
  uint8_t *flags;                               // for each id below added.vocabulary.size
  Template input, output, pair;                 // the last may be empty
  int32_t empty_prompt_id;
  Languages languages;
};

static inline int token_flags(const Tokenizer *tokenizer, int32_t id) {
  return id >= 0 && id < tokenizer->added.vocabulary.size ? tokenizer->flags[id] : 0;
}
