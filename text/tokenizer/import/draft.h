// A tokenizer on its way from Hugging Face's files to xfrun's assets. The files of this folder fill
// it in, and text/tokenizer/import/files.c hands it to the model.
#pragma once

#include "text/tokenizer/import/files.h"
#include "text/tokenizer/recipe.h"

#include <jansson.h>
#include <limits.h>

// What a file holds, for a user who names one file and may have renamed it.
typedef enum { ROLE_NONE, ROLE_TOKENIZER_JSON, ROLE_SENTENCEPIECE, ROLE_WORD_LIST } FileRole;

typedef struct {
  const Model *model;
  Model *mappings;        // keeps the files mapped while the draft lives
  char folder[PATH_MAX];  // empty if the files beside the chosen one are not to be read
  const char *chosen;     // the one file that the user named, or NULL
  FileRole chosen_role;
  char path[2 * PATH_MAX];  // the file read last, for messages

  json_t *config;  // tokenizer_config.json, with special_tokens_map.json on top where it counts
  json_t *file;    // tokenizer.json without its vocabulary and merges, or NULL
  json_t *own_specials;  // the added tokens that a class or a SentencePiece model brings along
  Slice merge_list;      // the JSON text of tokenizer.json's merges
  bool follows_file;     // tokenizer.json is taken as it is, not rebuilt by a class
  bool guessed;          // no file names the tokenizer's class
  bool one_segment;      // the model is known to embed both texts of a pair alike
  bool unsupported;      // the failure is something xfrun lacks, not damage

  // The assets.
  json_t *recipe;
  Text vocabulary, target_vocabulary, scores, merges, charsmap;
  Slice sentencepiece, target_sentencepiece;
  char *chat;

  Vocabulary index;  // of `vocabulary`, once that is complete
  json_t *added;     // the recipe's added tokens, by their text
  int64_t next_id;   // for an added token that is new
  Error *error;
} Draft;

#define FAIL_UNSUPPORTED(draft, ...) \
  ((draft)->unsupported = true, FAIL((draft)->error, __VA_ARGS__))

// draft.c
bool draft_has(Draft *, const char *name);
bool draft_read(Draft *, const char *name, Slice *bytes);
bool draft_parse(Draft *, Slice text, json_t **object);
// Leaves `*object` NULL if there is no such file.
bool draft_read_json(Draft *, const char *name, json_t **object);
// These take a json_pack format. The first sets a field of the recipe, the second adds to a list.
bool draft_set(Draft *, const char *field, const char *format, ...);
bool draft_append(Draft *, const char *list, const char *format, ...);
// A field's value, or the fallback if it is absent or of another type. The object may be NULL.
const char *field_text(const json_t *, const char *name, const char *fallback);
bool field_flag(const json_t *, const char *name, bool fallback);
int field_number(const json_t *, const char *name, int fallback);

// tables.c: vocabularies and merges.
bool tables_add_token(Draft *, Slice token, double score);  // with the next id
bool tables_index(Draft *);
bool tables_read_tokenizer_json(Draft *);
bool tables_read_vocabulary_json(Draft *, const char *name, Text *records);
bool tables_read_word_list(Draft *);
// From tokenizer.json, else from merges.txt.
bool tables_read_merges(Draft *);
bool tables_add_merges(Draft *, const Slice *lines, size_t count);
// Every way to make a token from two others, as the reference does for a SentencePiece model.
bool tables_derive_merges(Draft *);

// steps.c: the tokenizers library's components, as steps of a recipe.
#define SPACE_CLASS "\\t-\\r\\x{85}\\p{Z}"  // the inside of one; PCRE2's \s also takes U+180E
#define PUNCTUATION_REGEX "[!-/:-@\\[-`{-~\\p{P}]"  // with all of ASCII's symbols
bool steps_replace(Draft *, const char *list, const char *regex, const char *with);
bool steps_split(Draft *, const char *regex, const char *keep);
bool steps_charsmap(Draft *);  // if the draft has one
bool steps_bert_normalizer(Draft *, const json_t *settings, bool lowercase, bool space_chinese);
bool steps_bert_words(Draft *);
bool steps_whitespace_split(Draft *);
bool steps_metaspace(Draft *, const char *mark, const char *scheme, bool split);
bool steps_byte_level(Draft *, bool prefix_space, bool split);
bool steps_decode_metaspace(Draft *, const char *mark, const char *scheme);
bool steps_decode_wordpiece(Draft *, const char *continuation, bool clean_up);
bool steps_decode_strip(Draft *);
bool steps_decode_clean_up(Draft *);
// Rewrites a regular expression of the tokenizers library for PCRE2.
bool steps_translate_regex(Draft *, const char *regex, Text *translated);

// components.c: following tokenizer.json.
const char *components_model_type(const Draft *);
bool components_follow(Draft *);
bool components_read_charsmap(Draft *);
bool components_template(Draft *);

// pairs.c
// In a layout, A and B are the texts, [ and ] the two tokens, and | starts the second segment.
#define BERT_PAIR "[A]|B]"
#define ROBERTA_PAIR "[A]]B]"
#define T5_PAIR "A]B]"
bool pairs_from_layout(Draft *, const char *layout, int64_t opening, int64_t closing);
bool pairs_from_processor(Draft *, const json_t *template_processing);

// chat.c. Call it once the class has named its special tokens.
bool chat_files_read(Draft *);

// added.c
typedef struct {
  const char *bos, *eos, *unk, *sep, *pad, *cls, *mask;
} SpecialNames;

#define FAIRSEQ_SPECIALS \
  { "<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>" }

// The text of a special token such as "eos_token": the configuration's, else the fallback.
const char *added_name(const Draft *, const char *key, const char *fallback);
// Gathers the added tokens of all the files. With `trust_ids` they keep the ids that are stated,
// and otherwise, like any that are new, they take their place in or after the vocabulary.
bool added_gather(Draft *, const SpecialNames *, bool trust_ids);
// Makes a token special, unless it is an added token already. An id of -1 is chosen as above.
bool added_special(Draft *, const char *text, int64_t id);
int64_t added_find(const Draft *, const char *text);  // among all tokens; -1 if there is none
bool added_finish(Draft *);

// pieces.c: vocabularies from a SentencePiece model.
// Takes the model's pieces from number `first` on, after the tokens that are already there. The
// pieces at the front, if any, are left out because the class has put its own in their place.
bool pieces_read(Draft *, const char *name, int first);
// Reads a model that the SentencePiece library will run.
bool pieces_read_whole(Draft *, const char *name, Slice *bytes);
bool pieces_are_bpe(Draft *, const char *name, bool *bpe);
bool pieces_add_special(Draft *, const char *text);  // to `own_specials`

// A tokenizer class of transformers. Version 5 takes only the vocabulary from the files and builds
// the rest anew, so this is what decides how text is cut.
typedef struct {
  const char *names, *model_types;  // lists, with a space on each side of every entry
  const char *words;                // the kind of model that its tokenizer.json has, if it has one
  const char *older_file;           // where the vocabulary is without tokenizer.json
  bool (*read_older)(Draft *, const char *file);
  bool (*prepare)(Draft *);  // optional: runs before the added tokens are gathered
  bool (*build)(Draft *);
  SpecialNames specials;
} TokenizerClass;

// classes.c and translation_classes.c. Each list ends with an entry that has no names.
extern const TokenizerClass GENERAL_CLASSES[], TRANSLATION_CLASSES[];
// Sets the template that a class has for inputs from keys of special tokens, which may be NULL.
bool classes_template(Draft *, const char *opening, const char *closing);
bool classes_read_fairseq(Draft *, const char *file);
bool classes_unigram(Draft *, int unknown_id);
bool classes_metaspace(Draft *, const char *scheme);
bool classes_squeeze_spaces(Draft *);

// listed.c
bool listed_build(Draft *, const TokenList *);

// choice.c
// Builds the recipe from `file` as it stands, once the vocabulary is there.
bool choice_follow_file(Draft *, bool trust_ids);
bool choice_has_vocabulary(Draft *);
// Builds the recipe as the reference builds a tokenizer of this class or model type. Either may be
// empty.
bool choice_build(Draft *, const char *class_name, const char *model_type);
