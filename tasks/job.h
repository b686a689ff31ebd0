// What is to be done with each input, settled once from the model and the settings. It does not
// change afterwards, so every thread may read it. A task with settings of its own has a job of its
// own, which borrows from its parent.
#pragma once

#include "engine/request.h"
#include "tasks/model.h"
#include "tasks/values.h"
#include "text/chat/chat.h"
#include "text/prose/glossary.h"

typedef struct TaskKind TaskKind;

typedef struct xfrun_job {
  xfrun_model *held;
  const Model *model;
  const TaskKind *kind;
  const struct xfrun_job *parent;
  xfrun_settings given;  // this layer alone
  Wishes wishes;         // all layers

  const Tokenizer *tokenizer;  // NULL where ids need none, or the model has none
  Direction direction;
  char *no_direction;  // why a text cannot go without languages of its own; or NULL
  bool has_encoder;
  bool reads_files;  // its inputs are recordings or pictures; the kind's `check` sets it
  bool writes_text;  // ids are decoded
  int input_limit;   // tokens
  LongLines long_lines;

  // The kind's `check` sets those of the rest that it needs.
  Settings settings, settings_without_unknown;
  Tokens bans, end_ids;
  int32_t unknown_id;
  Constraint *constraint, *own_constraint;
  bool lists_hypotheses;
  bool keeps_layout;  // it translates sentence by sentence, and protects spans
  Protector protector;
  ProtectRule **own_rules;
  int own_rule_count;
  const Glossary *glossary;
  Glossary *own_glossary;
  bool asks;  // a chat model is asked for each translation
  const Chat *chat;
  Chat *own_chat;
  json_t *template_arguments;
  bool fills_context;  // nobody has limited the answer's length
  bool tags_tokens;
  int vector_width;

  Values facts;
} Job;

Job *job_derive(const Job *parent, const xfrun_settings *, Error *);

// For a kind's `check`. `usual` is the rule for a longer input unless `long_lines` is given.
bool job_choose_limit(Job *, LongLines usual, Error *);
// Also for `check`: the model's search settings with every layer on top.
bool job_choose_search(Job *, Error *);
// Whether any layer has this search setting.
bool job_was_given(const Job *, size_t offset);

// The model's exact input for `prefix` and a text.
bool job_encode(const Job *, Slice text, bool spans, Tokens *, Error *);
// A text as the decoder would write it; with `ids`, the text is decimal ids.
bool job_encode_output(const Job *, Slice text, TextRole, Tokens *, Error *);
bool job_encode_prefix(const Job *, Slice target_prefix, Tokens *, Error *);
// Replaces the text with that of one token, even a special one.
bool job_token_text(const Job *, int32_t id, Text *, Error *);
int job_count_unknown(const Job *, const Hypothesis *);

// Tokenizing takes many times a text's memory, which is not worth spending to learn this.
static inline bool job_is_surely_too_long(const Job *job, size_t bytes) {
  return bytes / 256 > (size_t)job->input_limit;
}

// How many translations a text gets. The search makes more for `mbr` to choose from.
static inline int job_hypotheses(const Job *job) {
  return job->wishes.mbr ? 1 : job->settings.n_best;
}
