// A model as the library holds it. What only some jobs need is made when the first one asks.
#pragma once

#include "tasks/values.h"
#include "tasks/wishes.h"
#include "text/grammar/constraint.h"
#include "text/prose/protect.h"

#include <pthread.h>

struct xfrun_model {
  Model *model;
  char pair_name[128];  // the hub id that the languages chose, if they did

  pthread_mutex_t lock;
  Tokenizer *tokenizer;
  TokenTexts token_texts;
  Constraints *constraints;
  Alphabet *alphabet;
  ProtectRule *builtin_rule;
  Values languages;
};

// Takes a checked model over, even if this fails.
xfrun_model *model_adopt(Model *, Error *);

// Any thread may call these. What they give lives as long as the model.
const Tokenizer *model_tokenizer(xfrun_model *, Error *);
const TokenTexts *model_token_texts(xfrun_model *, Error *);
Constraints *model_constraints(xfrun_model *, Error *);
bool model_protector(xfrun_model *, Protector *, Error *);

bool model_hears(const Model *);  // whether it is a speech model

// Of the ids that it reads, and of those that it writes.
int model_input_vocabulary(const Model *);
int model_output_vocabulary(const Model *);
