#include "cli/lines/results.h"

#include "cli/json_values.h"
#include "cli/lines/generated.h"
#include "cli/lines/ids.h"
#include "cli/lines/labels.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Nine digits give back every fp32 value exactly.
enum { DIGITS = 9 };

// Each command's result goes to `record` if there is one, and otherwise to `out` as text.
typedef struct {
  const Work *work;
  const Line *line;
  const Request *request;  // of the first piece; empty for a blank line
  FILE *out;
  json_t *record;
  Error error;
} Result;

static bool put(Result *result, json_t *object, const char *name, json_t *value) {
  return json_object_set_new_nocheck(object, name, value) == 0 || FAIL_MEMORY(&result->error);
}

static void print_escaped(FILE *out, const char *text, size_t length) {
  for (size_t i = 0; i < length; i++) {
    char byte = text[i];
    if (byte == '\n' || byte == '\r' || byte == '\\') fputc_unlocked('\\', out);
    fputc_unlocked(byte == '\n' ? 'n' : byte == '\r' ? 'r' : byte, out);
  }
}

static bool put_hypothesis(Result *result, json_t *object, const Generated *generated) {
  static const char *const finishes[] = {[FINISH_NONE] = "length",
                                         [FINISH_EOS] = "eos",
                                         [FINISH_LENGTH] = "length",
                                         [FINISH_STOP] = "stop"};
  const Text *text = &generated->text;
  bool ran = result->line->piece_count > 0;
  return (!result->work->writes_text ||
          put(result, object, "text", json_stringn(text->bytes, text->length))) &&
         put(result, object, "ids", json_ids((IdList){generated->ids.ids, generated->ids.count})) &&
         put(result, object, "logprob", json_number_or_null(ran ? generated->logprob : NAN)) &&
         put(result, object, "score", json_number_or_null(ran ? generated->score : NAN)) &&
         put(result, object, "finish", json_string(finishes[generated->finish]));
}

static bool put_hypotheses(Result *result) {
  json_t *all = json_array();
  bool ok = put(result, result->record, "hypotheses", all);
  for (int rank = 0; ok && rank < generated_count(result->line); rank++) {
    Generated generated;
    json_t *object = json_object();
    if (json_array_append_new(all, object) != 0) return FAIL_MEMORY(&result->error);
    ok = generated_join(result->work, result->line, rank, &generated, &result->error) &&
         put_hypothesis(result, object, &generated);
    generated_free(&generated);
  }
  return ok;
}

static void print_generated(const Result *result, const Generated *best) {
  size_t streamed = result->line->streamed;
  if (!result->work->writes_text)
    ids_print(result->out, (IdList){best->ids.ids, best->ids.count});
  else if (!result->work->streams)
    print_escaped(result->out, best->text.bytes, best->text.length);
  else if (best->text.length > streamed)
    fwrite(best->text.bytes + streamed, 1, best->text.length - streamed, result->out);
}

static bool write_generated(Result *result) {
  Generated best;
  bool ok = generated_join(result->work, result->line, 0, &best, &result->error);
  if (ok && result->record)
    ok = put_hypothesis(result, result->record, &best) &&
         (!result->work->options->n_best || put_hypotheses(result));
  else if (ok)
    print_generated(result, &best);
  generated_free(&best);
  return ok;
}

static bool write_score(Result *result) {
  const Request *request = result->request;
  int count = request->value_rows * request->value_columns;
  double sum = count ? 0 : NAN;  // 0 would be the best score there is
  for (int i = 0; i < count; i++) sum += request->values[i];
  if (result->record)
    return put(result, result->record, "score", json_number_or_null(sum)) &&
           put(result, result->record, "token_scores", json_floats(request->values, count));
  if (count) fprintf(result->out, "%.6f", sum);
  return true;
}

static bool put_rows(Result *result, const char *name) {
  const Request *request = result->request;
  int width = request->value_columns;
  json_t *rows = json_array();
  for (int i = 0; i < request->value_rows; i++)
    rows = json_appended(rows, json_floats(request->values + (size_t)i * (size_t)width, width));
  return put(result, result->record, name, rows);
}

static bool write_vectors(Result *result) {
  const Request *request = result->request;
  size_t width = (size_t)request->value_columns;
  if (!result->record) {
    for (size_t i = 0; i < (size_t)request->value_rows * width; i++) {
      if (i) fputc(i % width ? ' ' : '\t', result->out);
      fprintf(result->out, "%.*g", DIGITS, request->values[i]);
    }
    return true;
  }
  if (!option_is(result->work->options->pooling, "none"))
    return put(result, result->record, "vector", json_floats(request->values, (int)width));
  return put_rows(result, "vectors");
}

static bool put_tags(Result *result) {
  const Model *model = result->work->model;
  const Line *line = result->line;
  json_t *tags = json_array();
  LabelBuffer buffer;
  for (int i = 0; i < result->request->value_rows; i++)
    tags = json_appended(tags,
                         json_lenient_string(label_name(model, result->request->tags[i], &buffer)));
  if (!put(result, result->record, "tags", tags) || !put_rows(result, "logits")) return false;
  if (line->piece_count ? !line->pieces[0].input.spans : !result->work->writes_text) return true;
  return put(result, result->record, "entities",
             line->piece_count ? label_entities(model, line) : json_array());
}

// Without an exponent, which `sort -n` would misread, and with all its digits however small it is.
static void print_score(FILE *out, double score) {
  int zeros = score == 0 ? 0 : -1 - (int)floor(log10(fabs(score)));
  fprintf(out, "%.*f", DIGITS + (int)fmin(fmax(zeros, 0), 40), score);
}

static bool write_labels(Result *result) {
  const Request *request = result->request;
  const Model *model = result->work->model;
  LabelBuffer buffer;
  if (!result->record && !result->work->tags_tokens && request->value_columns == 1) {
    print_score(result->out, label_score(model, request, 0));
    return true;
  }
  if (!result->record) {
    for (int i = 0; i < request->value_rows; i++) {
      const char *name = label_name(model, request->tags[i], &buffer);
      if (i) fputc(' ', result->out);
      print_escaped(result->out, name, strlen(name));
    }
    return true;
  }
  if (result->work->tags_tokens) return put_tags(result);
  bool blank = !request->value_rows;
  const char *name = blank ? "" : label_name(model, request->tags[0], &buffer);
  return put(result, result->record, "label", json_lenient_string(name)) &&
         put(result, result->record, "score",
             json_number_or_null(blank ? NAN : label_score(model, request, 0))) &&
         put(result, result->record, "logits",
             json_floats(request->values, request->value_columns));
}

static bool put_segments(Result *result) {
  const Request *request = result->request;
  if (!request->second_segment) return true;
  json_t *types = json_array();
  for (int i = 0; i < request->input.count; i++)
    types = json_appended(types, json_integer(i >= request->second_segment));
  return put(result, result->record, "token_type_ids", types);
}

static bool write_tokens(Result *result) {
  IdList ids = result->request->input;
  if (!result->work->options->decode) {
    if (result->record)
      return put(result, result->record, "ids", json_ids(ids)) && put_segments(result);
    ids_print(result->out, ids);
    return true;
  }
  Text text = {0};
  bool ok =
      tokenizer_decode(result->work->tokenizer, ids, (DecodeOptions){0}, &text, &result->error);
  if (ok && result->record)
    ok = put(result, result->record, "text", json_stringn(text_slice(&text).bytes, text.length));
  else if (ok)
    print_escaped(result->out, text.bytes, text.length);
  free(text.bytes);
  return ok;
}

static bool write_result(Result *result) {
  switch (result->work->options->command) {
  case COMMAND_SCORE: return write_score(result);
  case COMMAND_EMBED: return write_vectors(result);
  case COMMAND_CLASSIFY: return write_labels(result);
  case COMMAND_TOKENIZE: return write_tokens(result);
  default: return write_generated(result);
  }
}

static void write_array_row(const Result *result) {
  size_t width = (size_t)result->work->vector_width;
  if (!result->line->failed && result->request->values)
    fwrite(result->request->values, sizeof(float), width, result->out);
  else
    for (size_t i = 0; i < width * sizeof(float); i++) fputc_unlocked(0, result->out);
}

// `line` and `id` are printed apart from the rest, whose nine digits would change an id.
static bool print_record(const Line *line, const json_t *record, FILE *out) {
  fprintf(out, "{\"line\": %" PRId64 ", ", line->number);
  if (line->id) {
    fputs("\"id\": ", out);
    if (!json_print_exact(line->id, out)) return false;
    fputs(", ", out);
  }
  return json_dumpf(record, out, JSON_EMBED | JSON_REAL_PRECISION(DIGITS)) == 0 &&
         fputc('}', out) != EOF;
}

static bool write_record(Result *result, Line *line) {
  result->record = json_object();
  if (!result->record) return false;
  bool marked = !line->truncated || put(result, result->record, "truncated", json_true());
  if (!line->failed && !(marked && write_result(result))) line_fail(line, result->error.message);
  if (line->failed) json_object_clear(result->record);
  bool ok = !line->failed ||
            put(result, result->record, "error", json_lenient_string(line_failure(line)));
  ok = ok && print_record(line, result->record, result->out);
  json_decref(result->record);
  return ok;
}

bool line_print_result(const Work *work, Line *line, FILE *out) {
  static const Request none;
  for (int i = 0; i < line->piece_count; i++)
    if (line->pieces[i].request.failure) line_fail(line, line->pieces[i].request.failure);
  Result result = {.work = work, .line = line, .out = out};
  result.request = line->piece_count ? &line->pieces[0].request : &none;
  if (work->output_format == FORMAT_NPY) {
    write_array_row(&result);
    return !ferror(out);
  }
  if (work->output_format == FORMAT_JSONL) {
    if (!write_record(&result, line)) return false;
  } else if (!line->failed && !write_result(&result)) {
    line_fail(line, result.error.message);
  }
  return fputc('\n', out) != EOF && !ferror(out);
}
