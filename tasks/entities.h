// What classify makes of a head's outputs: label names, their probabilities, and entities from
// tags.
#pragma once

#include "tasks/task.h"

typedef struct {
  char number[16];
} LabelBuffer;

// The model's name for the label, or else its number, written in the buffer.
const char *label_name(const Model *, int32_t label, LabelBuffer *);

// Of the label chosen for this row: a softmax, or a sigmoid where there is only one label, unless
// the model asks for something else.
double label_score(const Model *, const Request *, int row);

// Adds "entities", a list of {label, text, start, end, score}. There is a span for each row.
bool entities_read(const Model *, const Request *, const Span *, Slice text, Values *, Error *);
