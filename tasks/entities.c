#include "tasks/entities.h"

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
  Slice text;
  size_t *offsets;  // the byte at which each code point starts, and the end
  Values *values;
  // The entity being read, while `words` is not 0.
  const char *label;
  LabelBuffer buffer;  // holds the label if it is a number
  Span span;
  int words;
  double probability;
} Reading;

// Scripts without spaces or case are left out, since any of their characters may start a word.
static bool is_word_character(const Reading *reading, int32_t place) {
  const char *character = reading->text.bytes + reading->offsets[place];
  utf8proc_category_t category = utf8proc_category(utf8_character(character));
  return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL ||
         category == UTF8PROC_CATEGORY_ND || category == UTF8PROC_CATEGORY_MN;
}

static bool continues_word(const Reading *reading, int32_t last_end, Span span) {
  if (span.start != last_end) return span.start < last_end;
  return span.start > 0 && is_word_character(reading, span.start - 1) &&
         is_word_character(reading, span.start);
}

static void close_entity(Reading *reading) {
  if (!reading->words) return;
  size_t start = reading->offsets[reading->span.start], end = reading->offsets[reading->span.end];
  Values *values = reading->values;
  values_open_record(values, NULL);
  values_text(values, "label", slice_of(reading->label));
  values_text(values, "text", (Slice){reading->text.bytes + start, end - start});
  values_integer(values, "start", reading->span.start);
  values_integer(values, "end", reading->span.end);
  values_number(values, "score", reading->probability / reading->words);
  values_close(values);
  reading->words = 0;
}

// Follows the BIO, BIOES and BILOU schemes. Without a scheme, neighbours of one tag are one entity.
static void read_word(Reading *reading, const Model *model, int32_t number, Span span,
                      double probability) {
  LabelBuffer buffer;
  const char *tag = label_name(model, number, &buffer);
  bool has_scheme = tag[0] && strchr("BIESLU", tag[0]) && (tag[1] == '-' || tag[1] == '_');
  const char *label = has_scheme ? tag + 2 : tag;
  bool begins = (has_scheme && strchr("BSU", tag[0])) || strcmp(label, reading->label) != 0;
  if (begins) close_entity(reading);
  reading->label = label_name(model, number, &reading->buffer) + (label - tag);
  if (!strcmp(tag, "O")) return;
  if (!reading->words++) reading->span = span, reading->probability = 0;
  reading->span.end = span.end;
  reading->probability += probability;
}

// Models are trained to tag a word's first token, so the rest of the word goes with it.
static void read_words(const Model *model, const Request *request, const Span *spans,
                       Reading *reading) {
  int32_t last_end = -1;
  for (int i = 0; i < request->value_rows; i++) {
    Span span = spans[i];
    if (span.start >= span.end || request->tags[i] < 0) continue;
    if (continues_word(reading, last_end, span))
      reading->span.end = span.end;
    else
      read_word(reading, model, request->tags[i], span, label_score(model, request, i));
    last_end = span.end;
  }
  close_entity(reading);
}

bool entities_read(const Model *model, const Request *request, const Span *spans, Slice text,
                   Values *values, Error *error) {
  Reading reading = {text, calloc(text.length + 1, sizeof *reading.offsets), values, ""};
  if (!reading.offsets) return FAIL_MEMORY(error);
  for (size_t at = 0, count = 0; at <= text.length; at++)
    if (!utf8_continues(text.bytes[at])) reading.offsets[count++] = at;
  values_open_list(values, "entities");
  read_words(model, request, spans, &reading);
  values_close(values);
  free(reading.offsets);
  return true;
}
