// What classify made of a line: label names, their probabilities, and entities from tags.
#pragma once

#include "cli/lines/window.h"

typedef struct {
  char number[16];
} LabelBuffer;

// The model's name for the label, or else its number, written in the buffer.
const char *label_name(const Model *, int32_t label, LabelBuffer *);

// Of the label chosen for this row: a softmax, or a sigmoid where there is only one label, unless
// the model asks for something else.
double label_score(const Model *, const Request *, int row);

// An array of {label, text, start, end, score} for a line whose one piece has spans. NULL if memory
// ran out.
json_t *label_entities(const Model *, const Line *);
