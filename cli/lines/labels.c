#include "cli/lines/labels.h"

#include "cli/json_values.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

const char *label_name(const Model *model, int32_t label, LabelBuffer *buffer) {
  if (label >= 0 && label < model->label_count) return model->labels[label];
  snprintf(buffer->number, sizeof buffer->number, "%d", label);
  return buffer->number;
}

double label_score(const Model *model, const Request *request, int row) {
  const float *logits = request->values + (size_t)row * (size_t)request->value_columns;
  if (model->spec.regression) return logits[request->tags[row]];
  if (request->value_columns == 1) return 1 / (1 + exp(-(double)logits[0]));
  double sum = 0;
  for (int i = 0; i < request->value_columns; i++)
    sum += exp((double)logits[i] - logits[request->tags[row]]);
  return 1 / sum;
}

typedef struct {
  const Line *line;
  size_t *offsets;  // the byte at which each code point starts, and the end
  json_t *entities;
  // The entity being read, while `words` is not 0.
  const char *label;
  LabelBuffer buffer;  // holds the label if it is a number
  Span span;
  int words;
  double probability;
} Reading;

// Scripts without spaces or case are left out, since any of their characters may start a word.
static bool is_word_character(const Reading *reading, int32_t place) {
  const char *character = reading->line->text.bytes + reading->offsets[place];
  utf8proc_category_t category = utf8proc_category(utf8_character(character));
  return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL ||
         category == UTF8PROC_CATEGORY_ND || category == UTF8PROC_CATEGORY_MN;
}

static bool continues_word(const Reading *reading, int32_t last_end, Span span) {
  if (span.start != last_end) return span.start < last_end;
  return span.start > 0 && is_word_character(reading, span.start - 1) &&
         is_word_character(reading, span.start);
}

static bool close_entity(Reading *reading) {
  if (!reading->words) return true;
  size_t start = reading->offsets[reading->span.start], end = reading->offsets[reading->span.end];
  json_t *entity =
      json_pack("{s:o, s:s%, s:i, s:i, s:f}", "label", json_lenient_string(reading->label), "text",
                reading->line->text.bytes + start, end - start, "start", reading->span.start, "end",
                reading->span.end, "score", reading->probability / reading->words);
  reading->words = 0;
  return json_array_append_new(reading->entities, entity) == 0;
}

// Follows the BIO, BIOES and BILOU schemes. Without a scheme, neighbours of one tag are one entity.
static bool read_word(Reading *reading, const Model *model, int32_t number, Span span,
                      double probability) {
  LabelBuffer buffer;
  const char *tag = label_name(model, number, &buffer);
  bool has_scheme = tag[0] && strchr("BIESLU", tag[0]) && (tag[1] == '-' || tag[1] == '_');
  const char *label = has_scheme ? tag + 2 : tag;
  bool begins = (has_scheme && strchr("BSU", tag[0])) || strcmp(label, reading->label) != 0;
  if (begins && !close_entity(reading)) return false;
  reading->label = label_name(model, number, &reading->buffer) + (label - tag);
  if (!strcmp(tag, "O")) return true;
  if (!reading->words++) reading->span = span, reading->probability = 0;
  reading->span.end = span.end;
  reading->probability += probability;
  return true;
}

// Models are trained to tag a word's first token, so the rest of the word goes with it.
static bool read_entities(const Model *model, Reading *reading) {
  const Piece *piece = reading->line->pieces;
  const Request *request = &piece->request;
  int32_t last_end = -1;
  for (int i = 0; i < request->value_rows; i++) {
    Span span = piece->input.spans[i];
    if (span.start >= span.end || request->tags[i] < 0) continue;
    if (continues_word(reading, last_end, span))
      reading->span.end = span.end;
    else if (!read_word(reading, model, request->tags[i], span, label_score(model, request, i)))
      return false;
    last_end = span.end;
  }
  return close_entity(reading);
}

json_t *label_entities(const Model *model, const Line *line) {
  const Text *text = &line->text;
  Reading reading = {.line = line,
                     .offsets = calloc(text->length + 1, sizeof *reading.offsets),
                     .entities = json_array(),
                     .label = ""};
  for (size_t at = 0, count = 0; reading.offsets && at <= text->length; at++)
    if (!utf8_continues(text->bytes[at])) reading.offsets[count++] = at;
  if (!reading.offsets || !read_entities(model, &reading)) {
    json_decref(reading.entities);
    reading.entities = NULL;
  }
  free(reading.offsets);
  return reading.entities;
}
