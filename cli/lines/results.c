#include "cli/lines/results.h"

#include "cli/escape.h"
#include "cli/json_values.h"
#include "cli/media/subtitles.h"
#include "cli/serve/openai/batch.h"

#include <inttypes.h>
#include <math.h>

// Nine digits give back every fp32 value exactly.
enum { DIGITS = 9 };

// A translation's tabs and control characters are its source's, and no model's.
static unsigned choose_escapes(const Work *work) {
  unsigned escapes = work->to_terminal ? ESCAPE_CONTROLS : 0;
  if (work->verbatim) return escapes;
  return escapes | ESCAPE_LINE | (work->keeps_layout ? 0 : ESCAPE_TABS | ESCAPE_CONTROLS);
}

static void print_text(const Work *work, const xfrun_value *text, FILE *out) {
  escape_print(out, (Slice){text->text, text->count}, choose_escapes(work));
}

void line_print_text(const Work *work, Line *line, const xfrun_value *text, FILE *out) {
  if (text->count <= line->streamed) return;
  print_text(
      work,
      &(xfrun_value){.count = text->count - line->streamed, .text = text->text + line->streamed},
      out);
  line->streamed = text->count;
}

static void print_numbers(const xfrun_value *values, FILE *out) {
  for (size_t i = 0; i < values->count; i++) {
    if (i) fputc_unlocked(' ', out);
    if (values->type == XFRUN_IDS)
      fprintf(out, "%d", values->ids[i]);
    else
      fprintf(out, "%.*g", DIGITS, values->floats[i]);
  }
}

static void print_vectors(const xfrun_value *result, FILE *out) {
  const xfrun_value *rows = xfrun_get(result, "vectors");
  if (!rows) print_numbers(xfrun_get(result, "vector"), out);
  for (size_t i = 0; rows && i < rows->count; i++) {
    if (i) fputc_unlocked('\t', out);
    print_numbers(&rows->items[i], out);
  }
}

// Without an exponent, which `sort -n` would misread, and with all its digits however small it is.
static void print_score(double score, FILE *out) {
  int zeros = score == 0 ? 0 : -1 - (int)floor(log10(fabs(score)));
  fprintf(out, "%.*f", DIGITS + (int)fmin(fmax(zeros, 0), 40), score);
}

static void print_texts(const Work *work, const xfrun_value *list, char between, FILE *out) {
  for (size_t i = 0; i < list->count; i++) {
    if (i) fputc_unlocked(between, out);
    print_text(work, &list->items[i], out);
  }
}

static void print_labels(const Work *work, const xfrun_value *result, FILE *out) {
  if (xfrun_get(result, "tags"))
    print_texts(work, xfrun_get(result, "tags"), ' ', out);
  else if (xfrun_get(result, "values"))
    print_numbers(xfrun_get(result, "values"), out);
  else if (xfrun_get(result, "logits")->count == 1)
    print_score(xfrun_get_number(result, "score", NAN), out);
  else if (xfrun_get(result, "labels"))
    print_texts(work, xfrun_get(result, "labels"), '\t', out);
  else
    print_text(work, xfrun_get(result, "label"), out);
}

static void print_plain(const Work *work, Line *line, const xfrun_value *result, FILE *out) {
  CommandId command = work->options->command;
  const xfrun_value *text = xfrun_get(result, "text");
  if (command == COMMAND_SCORE) {
    if (xfrun_get(result, "token_scores")->count)
      fprintf(out, "%.6f", xfrun_get_number(result, "score", -INFINITY));
  } else if (command == COMMAND_EMBED) {
    print_vectors(result, out);
  } else if (command == COMMAND_CLASSIFY) {
    print_labels(work, result, out);
  } else if (text) {
    line_print_text(work, line, text, out);
  } else {
    print_numbers(xfrun_get(result, "ids"), out);
  }
}

static void write_array_row(const Work *work, const xfrun_value *result, FILE *out) {
  const xfrun_value *vector = result ? xfrun_get(result, "vector") : NULL;
  size_t width = (size_t)work->vector_width;
  if (vector && vector->count)
    fwrite(vector->floats, sizeof(float), width, out);
  else
    for (size_t i = 0; i < width * sizeof(float); i++) fputc_unlocked(0, out);
}

static bool print_id(const Line *line, FILE *out) {
  return line->id_is_huge ? fputs(json_string_value(line->id), out) != EOF
                          : json_print_exact(line->id, out);
}

// As in Kaldi's lists, a key without a result stands alone.
static bool print_key(const Line *line, const xfrun_value *result, FILE *out) {
  const xfrun_value *text = result ? xfrun_get(result, "text") : NULL;
  if (json_is_string(line->id))
    escape_print(out, (Slice){json_string_value(line->id), json_string_length(line->id)},
                 ESCAPE_LINE | ESCAPE_TABS | ESCAPE_CONTROLS);
  else if (!print_id(line, out))
    return false;
  return !result || (text && !text->count) || fputc(' ', out) != EOF;
}

// `line` and `id` are printed apart from the rest, whose nine digits would change an id.
static bool print_record(const Line *line, const xfrun_value *result, FILE *out) {
  json_t *record = result ? json_of_value(result)
                          : json_pack("{so}", "error", json_lenient_string(line_failure(line)));
  fprintf(out, "{\"line\": %" PRId64 ", ", line->number);
  bool ok = record &&
            (!line->id ||
             (fputs("\"id\": ", out) != EOF && print_id(line, out) && fputs(", ", out) != EOF)) &&
            json_dumpf(record, out, JSON_EMBED | JSON_REAL_PRECISION(DIGITS)) == 0 &&
            fputc('}', out) != EOF;
  json_decref(record);
  return ok;
}

bool line_print_result(const Work *work, Line *line, FILE *out) {
  Error error;
  const xfrun_value *result = line->task ? xfrun_task_read(line->task, &error) : NULL;
  if (line->task && !result) line_fail(line, error.message);
  if (work->output_format == FORMAT_NPY) {
    write_array_row(work, result, out);
    return !ferror(out);
  }
  const char *format = work->options->format;
  if (option_is(format, "srt") || option_is(format, "vtt")) {
    if (result) subtitles_print(result, option_is(format, "vtt"), out);
    return !ferror(out);
  }
  if (work->reads_files && work->output_format == FORMAT_TEXT && line->id &&
      !print_key(line, result, out))
    return false;
  if (work->output_format == FORMAT_OPENAI) {
    if (!batch_print(&(BatchLine){line->number, line->id, line->task}, work->model,
                     work->options->model, result ? NULL : line_failure(line), out))
      return false;
  } else if (work->output_format == FORMAT_JSONL) {
    if (!print_record(line, result, out)) return false;
  } else if (result) {
    print_plain(work, line, result, out);
  }
  return fputc('\n', out) != EOF && !ferror(out);
}
