#include "tasks/wishes.h"

#include "base/names.h"
#include "base/plain_locale.h"
#include "engine/engine.h"

#include <stdlib.h>

const char *const DTYPE_WORDS[] = {"auto", "fp32", "fp16", "bf16", NULL};
const char *const QUANTIZE_WORDS[] = {"none", "int8", "fp8", "int4", NULL};
const char *const CACHE_WORDS[] = {"auto", "fp8", NULL};
static const char *const POOLINGS[] = {"auto", "mean", "cls", "none", "last", NULL};
static const char *const LONG_RULES[] = {"", "split", "truncate", "fail", NULL};

static const char *const TIMESTAMPS[] = {"none", "segment", "word", NULL};
static const char *const CTC_MODES[] = {"", "greedy", "beam", "rescore", NULL};

#define SEARCHING " translate generate chat "
#define RUNNING SEARCHING "score embed classify transcribe "
#define ALL RUNNING "tokenize "
#define PLAIN_TEXT " translate generate score embed classify tokenize "
#define PLAIN PLAIN_TEXT "transcribe "
#define CHATTING " chat tokenize translate "

#define AT(kind, member) .type = SETTING_##kind, .offset = offsetof(Wishes, member)
#define TEXT(member, shown) AT(TEXT, member), .value_name = (shown)
#define TEXTS(member, shown) AT(TEXTS, member), .value_name = (shown)
#define INTEGER(member, from, to) AT(INTEGER, member), .least = (from), .most = (to)
#define REAL(member, from, to) AT(REAL, member), .least = (from), .most = (to)
#define WORD(member, list, from, to) \
  AT(WORD, member), .words = (list), .least = (from), .most = (to)
#define HELP(heading, takers, text) .group = (heading), .kinds = (takers), .help = (text)

const Setting WISHES[] = {
    {"task", TEXT(task, NULL)},
    {"time_device", AT(FLAG, time_device)},
    {"tokenizer", TEXT(tokenizer, "PATH"),
     HELP("Model", ALL, "a tokenizer file or folder, for a model that has none")},

    {"image_mean", TEXT(image_mean, "R,G,B"),
     HELP("Input", " embed classify convert ",
          "subtract this from pixels of 0 to 1, in place of the model's")},
    {"image_std", TEXT(image_std, "R,G,B"),
     HELP("Input", " embed classify convert ", "divide them by this after that")},

    {"device", TEXT(device, "DEVICE"),
     HELP("Device", RUNNING,
          "auto (default), cpu, cuda or cuda:N; a comma list runs one replica on each")},
    {"dtype", WORD(dtype, DTYPE_WORDS, 0, 3),
     HELP("Device", RUNNING,
          "the precision; auto is fp32 on the CPU and half precision on a card")},
    {"quantize", WORD(quantize, QUANTIZE_WORDS, 1, 3),
     HELP("Device", RUNNING, "keep the matrices in 8 or 4 bits")},
    {"threads", INTEGER(threads, 1, 1024),
     HELP("Device", RUNNING, "CPU threads for each replica (default: all that may be used)")},
    {"max_memory", AT(SIZE, max_memory),
     HELP("Device", RUNNING,
          "device memory for each replica, weights included, such as 512M or 8G")},
    {"reproducible", AT(FLAG, reproducible),
     HELP("Device", RUNNING, "on a card, make a line's bytes depend on that line alone")},
    {"cache_dtype", WORD(cache_dtype, CACHE_WORDS, 0, 1),
     HELP("Device", SEARCHING, "of a decoder's keys and values; auto is that of the activations")},
    {"no_prefix_cache", AT(FLAG, no_prefix_cache),
     HELP("Device", SEARCHING, "compute every prompt whole, even if another began the same way")},
    {"draft", TEXT(draft, "MODEL"),
     HELP("Device", SEARCHING "transcribe ",
          "guess tokens ahead with a smaller model, or with ngram from the text")},
    {"draft_tokens", INTEGER(draft_tokens, 1, MAX_DRAFTS),
     HELP("Device", SEARCHING "transcribe ",
          "check N drafts at every step (default: 4, while that pays)")},

    {"ids", AT(FLAG, ids),
     HELP("Input", " translate generate score embed classify ",
          "lines are the model's exact input as token ids, and results are ids too")},
    {"raw", AT(FLAG, raw),
     HELP("Input", ALL,
          "give the model each text as transformers would: no trimming, cutting or repairs")},
    {"prefix", TEXT(prefix, "TEXT"),
     HELP("Input", PLAIN,
          "put this in front of every input; for speech, a hint with names and terms")},
    {"from", TEXT(from, "LANG"),
     HELP("Input", PLAIN, "the source language: a code such as en, or the model's own")},
    {"to", TEXT(to, "LANG"), HELP("Input", PLAIN, "the target language")},
    {"protect", TEXTS(protect, "REGEX"),
     HELP("Input", " translate generate ", "leave its matches untranslated; may be repeated")},
    {"glossary", TEXT(glossary, "FILE"),
     HELP("Input", " translate generate ",
          "terms, each with a tab and what it must be translated as")},
    {"column", TEXTS(columns, "NAME"),
     HELP("Input", PLAIN_TEXT "chat ", "of a CSV or TSV file, by name or number; may be repeated")},
    {"only_reads", AT(FLAG, only_reads)},
    {"align", AT(FLAG, align),
     HELP("Output", " translate generate ",
          "link each word to one of the source; needs jsonl output")},
    {"timestamps", WORD(timestamps, TIMESTAMPS, 0, 2),
     HELP("Output", " transcribe ",
          "give the times of segments, or also of words; not for text output")},
    {"max_seconds", INTEGER(max_seconds, 1, 1 << 30),
     HELP("Jobs", " transcribe serve ",
          "fail a recording that is longer (default: no limit; for serve, 7200)")},
    {"mbr", INTEGER(mbr, 2, MAX_BEAMS),
     HELP("Input", " translate generate ", "of N candidates, take the one most like the others")},

    {"ctc", WORD(ctc, CTC_MODES, 1, 3),
     HELP("CTC models", " transcribe ",
          "the search (default: rescore if the model has a decoder, else greedy)")},
    {"chunk", INTEGER(chunk, 1, 5000),
     HELP("CTC models", " transcribe ",
          "hear N frames at a time, and answer a pipe as it comes; 16 is 0.64 s")},
    {"left_chunks", INTEGER(left_chunks, -1, 5000),
     HELP("CTC models", " transcribe ",
          "the earlier chunks that each one sees (default: -1, all)")},
    {"ctc_weight", REAL(ctc_weight, 0, 100),
     HELP("CTC models", " transcribe ", "of the search's own score in rescoring (default: 0.5)")},
    {"reverse_weight", REAL(reverse_weight, 0, 1),
     HELP("CTC models", " transcribe ",
          "the right-to-left decoder's share in rescoring (default: the model's)")},

    {"chat", AT(FLAG, chat), HELP("Chat", " tokenize ", "show the prompt that chat would make")},
    {"system", TEXT(system, "TEXT"),
     HELP("Chat", CHATTING, "the system message, for a conversation that has none")},
    {"template", TEXT(template, "FILE"),
     HELP("Chat", CHATTING, "a Jinja template, or the name of one of the model's")},
    {"template_arg", TEXTS(template_arguments, "NAME=JSON"),
     HELP("Chat", CHATTING, "a variable for the template; may be repeated")},
    {"constrains_calls", AT(FLAG, constrains_calls)},

    {"pooling", WORD(pooling, POOLINGS, 0, 4),
     HELP("Vectors", " embed ",
          "auto follows a sentence-transformers folder; none gives every token's vector")},
    {"normalize", AT(FLAG, normalize), HELP("Vectors", " embed ", "scale each vector to length 1")},
    {"dimensions", INTEGER(dimensions, 1, 1 << 20),
     HELP("Vectors", " embed ", "keep the first N numbers, for a model that was trained for it")},
    {"prompt_name", TEXT(prompt_name, "NAME"),
     HELP("Vectors", " embed ", "one of the model's own prefixes, such as query or document")},

    {"labels", TEXTS(labels, "A,B,..."),
     HELP("Labels", " classify ", "choose among these with an entailment model; may be repeated")},
    {"hypothesis", TEXT(hypothesis, "TEXT"),
     HELP("Labels", " classify ", "what a label claims (default: This example is {}.)")},
    {"multi_label", AT(FLAG, multi_label),
     HELP("Labels", " classify ", "score each label alone, and give all above one half")},

    {"batch", INTEGER(batch, 1, 1 << 30),
     HELP("Jobs", RUNNING, "the most requests in flight (default: from free memory)")},
    {"max_input_tokens", INTEGER(max_input_tokens, 1, MAX_SEQUENCE),
     HELP("Jobs", SEARCHING "score embed classify ",
          "the longest input (default: the model's limit)")},
    {"long_lines", WORD(long_lines, LONG_RULES, 1, 3),
     HELP("Jobs", " translate generate score embed classify ", "what to do with a longer line")},
    {"split_sentences", AT(FLAG, split_sentences),
     HELP("Jobs", " translate generate ",
          "run each sentence of a line alone, and rejoin the results")},
};

const int WISH_COUNT = sizeof WISHES / sizeof *WISHES;
_Static_assert(sizeof WISHES / sizeof *WISHES <= 64, "xfrun_settings.wished is too short");

static int wish_index(const char *name) {
  for (int i = 0; i < WISH_COUNT; i++)
    if (names_alike(name, WISHES[i].name)) return i;
  return -1;
}

const Setting *wishes_find(const char *name) {
  int index = wish_index(name);
  return index < 0 ? setting_find(name) : &WISHES[index];
}

const xfrun_settings *wishes_or_none(const xfrun_settings *settings) {
  static const xfrun_settings NONE;
  return settings ? settings : &NONE;
}

bool wishes_copy(xfrun_settings *to, const xfrun_settings *from, Error *error) {
  bool ok = true;
  to->wished = from->wished;
  to->search.given = from->search.given;
  for (int i = 0; ok && i < WISH_COUNT; i++)
    ok = !(from->wished >> i & 1) || setting_copy(&WISHES[i], &to->wishes, &from->wishes, error);
  for (const Setting *row = SETTINGS; ok && row < SETTINGS + SETTING_COUNT; row++)
    ok = !choices_have(&from->search, row) ||
         setting_copy(row, &to->search.values, &from->search.values, error);
  return ok;
}

void wishes_release(xfrun_settings *settings) {
  choices_free(&settings->search);
  for (int i = 0; settings->wished && i < WISH_COUNT; i++)
    setting_release(&WISHES[i], &settings->wishes);
}

void wishes_apply(const xfrun_settings *layer, Wishes *wishes) {
  for (const Setting *row = WISHES; row < WISHES + WISH_COUNT; row++)
    if (layer->wished >> (row - WISHES) & 1)
      memcpy(setting_member(row, wishes), setting_member(row, &layer->wishes), setting_size(row));
}

xfrun_settings *xfrun_settings_create(Error *error) {
  xfrun_settings *settings = calloc(1, sizeof *settings);
  if (!settings) (void)FAIL_MEMORY(error);
  return settings;
}

void xfrun_settings_free(xfrun_settings *settings) {
  if (settings) wishes_release(settings);
  free(settings);
}

bool xfrun_set(xfrun_settings *settings, const char *name, const char *value, Error *error) {
  IN_PLAIN_LOCALE;
  int index = wish_index(name);
  if (index < 0) {
    const Setting *row = setting_find(name);
    return row ? choices_set(&settings->search, row, value, error)
               : FAIL_USAGE(error, "there is no setting '%.80s'", name);
  }
  if (!setting_store(&WISHES[index], &settings->wishes, value, error)) return false;
  settings->wished |= (uint64_t)1 << index;
  return true;
}

const char *xfrun_search_setting(const char *typed, xfrun_type *type) {
  const Setting *row = setting_find(typed);
  if (!row) return NULL;
  bool is_word = row->type == SETTING_FLAG || row->type == SETTING_WORD;
  *type = row->type == SETTING_TEXT    ? XFRUN_TEXT
          : row->type == SETTING_TEXTS ? XFRUN_LIST
          : is_word                    ? XFRUN_FLAG
                                       : XFRUN_NUMBER;
  return row->name;
}

void xfrun_listen(xfrun_settings *settings, xfrun_listener *listener, void *context) {
  settings->listener = listener;
  settings->context = context;
}
