#include "cli/bench/report.h"

#include "base/text.h"
#include "cli/bench/speech.h"
#include "cli/json_values.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum { NAME_SIZE = 48, CELL_SIZE = 96, MAX_COLUMNS = 24 + 2 * MAX_LIST };
static const double MEGABYTE = 1 << 20;

typedef struct {
  const char *key;
  int decimals;  // -1: text
} Column;

static const Column ROW_COLUMNS[] = {
    {"batch", 0},        {"seq_len", 0},  {"out_len", 0},  {"beam", 0},      {"steps", 0},
    {"ms", 3},           {"ms_min", 3},   {"ms_max", 3},   {"encode_ms", 3}, {"us_per_step", 1},
    {"tokens_per_s", 0}, {"floor_ms", 3}, {"memory_mb", 0}};
enum { CELL_KEYS = 4, ROW_COLUMN_COUNT = sizeof ROW_COLUMNS / sizeof *ROW_COLUMNS };

// A row has each of these only if it says something. The first also tell cells apart.
static const Column RARE_COLUMNS[] = {
    {"requests", 0},     {"seq_len_max", 0}, {"long_len", 0},       {"shared_len", 0},
    {"most_running", 0}, {"preemptions", 0}, {"times_real_time", 1}};
enum { RARE_CELL_KEYS = 4, RARE_COLUMN_COUNT = sizeof RARE_COLUMNS / sizeof *RARE_COLUMNS };

static const Column KERNEL_COLUMNS[] = {
    {"batch", 0},   {"seq_len", 0},       {"beam", 0},
    {"kernel", -1}, {"launches", 0},      {"ms", 3},
    {"percent", 1}, {"us_per_launch", 2}, {"floor_us_per_launch", 2}};

// The file's name without its folder and extension, in characters that mean nothing to CSV,
// Markdown or a spreadsheet.
static void name_baseline(const char *path, char name[NAME_SIZE]) {
  const char *slash = strrchr(path, '/'), *base = slash ? slash + 1 : path;
  const char *dot = strrchr(base, '.');
  snprintf(name, NAME_SIZE, "%.*s", dot && dot != base ? (int)(dot - base) : NAME_SIZE, base);
  for (char *c = name; *c; c++)
    if (!isalnum((unsigned char)*c) && (c == name || !strchr(".-", *c))) *c = '_';
}

static bool check_baseline(const json_t *rows, Error *error) {
  if (!json_is_array(rows)) return FAIL(error, "no \"rows\": expected bench's JSON output");
  for (size_t i = 0; i < json_array_size(rows); i++) {
    const json_t *row = json_array_get(rows, i);
    for (int key = 0; key < CELL_KEYS; key++)
      if (!json_is_number(json_object_get(row, ROW_COLUMNS[key].key)))
        return FAIL(error, "row %zu has no number \"%s\"", i + 1, ROW_COLUMNS[key].key);
    double ms = json_number_value(json_object_get(row, "ms"));
    if (ms <= 0 || ms > 1e15) return FAIL(error, "row %zu has no time \"ms\"", i + 1);
  }
  return true;
}

static bool read_baseline(Results *results, const char *path, Error *error) {
  char name[NAME_SIZE];
  name_baseline(path, name);
  if (json_object_get(results->baselines, name) || !strcmp(name, "floor") ||
      !strcmp(name, "encode"))
    return FAIL_USAGE(error, "there is already a column %s_ms; rename the file", name);
  json_error_t fault;
  json_t *file = json_load_file(path, 0, &fault);
  if (!file) return FAIL(error, "%s", fault.text);
  json_t *rows = json_object_get(file, "rows");
  bool ok = check_baseline(rows, error) &&
            (json_object_set(results->baselines, name, file) == 0 || FAIL_MEMORY(error));
  json_decref(file);
  return ok;
}

bool results_begin(Results *results, const Options *options, Error *error) {
  *results = (Results){.baselines = json_object()};
  for (int i = 0; i < options->baselines.count; i++)
    if (!read_baseline(results, options->baselines.values[i], error))
      return FAIL_IN(error, "--baseline %s", options->baselines.values[i]);
  return true;
}

void results_free(Results *results) {
  json_decref(results->document);
  json_decref(results->baselines);
}

static json_int_t count_parameters(const Model *model) {
  json_int_t count = 0;
  for (int i = 0; i < model->tensor_count; i++)
    count += model->tensors[i].rows * model->tensors[i].columns;
  return count;
}

static Slice last_part(const char *path) {
  size_t end = strlen(path);
  while (end && path[end - 1] == '/') end--;
  const char *slash = memrchr(path, '/', end), *start = slash ? slash + 1 : path;
  return (Slice){start, (size_t)(path + end - start)};
}

// One model has many names, such as a hub id, a folder and a converted file, so its size decides
// where a baseline gives that. Other engines' baselines give only a name.
static bool check_baseline_models(const Results *results, const char *model, json_int_t parameters,
                                  Error *error) {
  const char *name;
  const json_t *baseline;
  json_object_foreach(results->baselines, name, baseline) {
    const json_t *size = json_object_get(baseline, "parameters");
    const char *other = json_string_value(json_object_get(baseline, "model"));
    if (size ? json_integer_value(size) != parameters
             : other && !slice_equals(last_part(other), last_part(model)))
      return FAIL_USAGE(error, "--baseline %s has the times of another model (%.200s), not of %s",
                        name, other ? other : "unnamed", model);
  }
  return true;
}

bool results_describe(Results *results, const Trial *trial, const char *model_name, Error *error) {
  Backend *backend = engine_backend(trial->engine);
  json_int_t parameters = count_parameters(trial->model);
  if (!check_baseline_models(results, model_name, parameters, error) ||
      !backend->calls->measure_rates(backend, &results->rates, error))
    return false;
  DType quantization = engine_quantization(trial->engine);
  results->document = json_pack("{s:s, s:s, s:s?, s:o, s:I, s:f, s:f, s:f, s:[]}", "device",
                                backend->name, "dtype", dtype_name(backend->type), "quantize",
                                quantization ? dtype_name(quantization) : NULL, "model",
                                json_lenient_string(model_name), "parameters", parameters,
                                "weights_mb", (double)engine_weight_bytes(trial->engine) / MEGABYTE,
                                "gb_per_s", results->rates.bytes_per_second / 1e9, "gflop_per_s",
                                results->rates.operations_per_second / 1e9, "rows");
  return results->document || FAIL_MEMORY(error);
}

static double number(const json_t *row, const char *key) {
  return json_number_value(json_object_get(row, key));
}

static double baseline_ms(const json_t *rows, const json_t *row) {
  for (size_t i = 0; i < json_array_size(rows); i++) {
    const json_t *other = json_array_get(rows, i);
    bool same = true;
    for (int key = 0; key < CELL_KEYS; key++)
      same = same && number(other, ROW_COLUMNS[key].key) == number(row, ROW_COLUMNS[key].key);
    for (int key = 0; key < RARE_CELL_KEYS; key++)
      same = same && number(other, RARE_COLUMNS[key].key) == number(row, RARE_COLUMNS[key].key);
    if (same) return number(other, "ms");
  }
  return 0;
}

static void baseline_keys(const char *name, char keys[2][CELL_SIZE]) {
  snprintf(keys[0], CELL_SIZE, "%s_ms", name);
  snprintf(keys[1], CELL_SIZE, "%s_speedup", name);
}

static bool add_baselines(const Results *results, json_t *row) {
  const char *name;
  const json_t *baseline;
  json_object_foreach(results->baselines, name, baseline) {
    const json_t *rows = json_object_get(baseline, "rows");
    char keys[2][CELL_SIZE];
    baseline_keys(name, keys);
    double ms = baseline_ms(rows, row), speedup = ms / number(row, "ms");
    if (json_object_set_new(row, keys[0], ms ? json_real(ms) : json_null()) != 0 ||
        json_object_set_new(row, keys[1], ms ? json_real(speedup) : json_null()) != 0)
      return false;
  }
  return true;
}

static bool add_kernels(const Results *results, const Profile *profile, json_t *row) {
  double total = 0;
  for (int i = 0; i < profile->count; i++) total += profile->kernels[i].seconds;
  json_t *kernels = json_array();
  if (json_object_set_new(row, "kernels", kernels) != 0) return false;
  for (const KernelTime *k = profile->kernels; k < profile->kernels + profile->count; k++) {
    double each = 1e6 / (double)k->launches;
    double floor = floor_of_work(results->rates, k->bytes, k->operations);
    json_t *kernel = json_pack("{s:s, s:I, s:f, s:f, s:f, s:f}", "kernel", k->name, "launches",
                               (json_int_t)k->launches, "ms", k->seconds * 1e3, "percent",
                               total > 0 ? 100 * k->seconds / total : 0, "us_per_launch",
                               k->seconds * each, "floor_us_per_launch", floor * each);
    if (json_array_append_new(kernels, kernel) != 0) return false;
  }
  return true;
}

static bool add_rare_columns(Cell cell, const Measurement *m, json_t *row) {
  const int64_t values[RARE_COLUMN_COUNT] = {cell.requests,
                                             cell.seq_len_max,
                                             cell.long_len,
                                             cell.shared_len,
                                             cell.requests ? m->most_running : 0,
                                             m->preemptions};
  for (int i = 0; i < RARE_COLUMN_COUNT; i++)
    if (values[i] && json_object_set_new(row, RARE_COLUMNS[i].key, json_integer(values[i])) != 0)
      return false;
  return true;
}

static bool add_real_time(const Model *model, Cell cell, const Measurement *m, json_t *row) {
  double seconds = speech_seconds(&model->spec, cell_rows(cell));
  return !bench_hears(model) ||
         json_object_set_new(row, "times_real_time", json_real(seconds / m->median)) == 0;
}

bool results_add(Results *results, const Trial *trial, Cell cell, const Measurement *m,
                 Error *error) {
  bool split = m->encode_seconds + m->step_seconds > 0;
  double step = m->engine_steps > 0 ? m->step_seconds / m->engine_steps : 0;
  json_t *row = json_pack(
      "{s:i, s:i, s:i, s:i, s:i, s:f, s:f, s:f, s:f, s:f, s:o, s:o, s:f, s:f, s:f}", "batch",
      cell.batch, "seq_len", cell.seq_len, "out_len", cell.out_len, "beam", cell.beam, "steps",
      m->steps, "engine_steps", m->engine_steps, "ms", m->median * 1e3, "ms_min", m->least * 1e3,
      "ms_max", m->most * 1e3, "ms_mean", m->mean * 1e3, "encode_ms",
      split ? json_real(m->encode_seconds * 1e3) : json_null(), "us_per_step",
      split ? json_real(step * 1e6) : json_null(), "tokens_per_s", (double)m->tokens / m->median,
      "floor_ms", floor_of_cell(trial, cell_evened(cell), results->rates) * 1e3, "memory_mb",
      (double)m->memory / MEGABYTE);
  bool ok = json_array_append_new(json_object_get(results->document, "rows"), row) == 0 &&
            add_rare_columns(cell, m, row) && add_real_time(trial->model, cell, m, row) &&
            add_baselines(results, row) &&
            (!trial->profile || add_kernels(results, &m->profile, row));
  return ok || FAIL_MEMORY(error);
}

typedef struct {
  bool csv, markdown;
  int count;
  Column columns[MAX_COLUMNS];
  int widths[MAX_COLUMNS];
} Table;

// A NULL row is the heading. A kernel takes from its cell what it lacks itself.
static void format_value(const Table *table, int index, const json_t *row, const json_t *cell,
                         char text[CELL_SIZE]) {
  const Column *column = &table->columns[index];
  const json_t *value = json_object_get(row, column->key);
  if (!value) value = json_object_get(cell, column->key);
  if (!row)
    snprintf(text, CELL_SIZE, "%s", column->key);
  else if (json_is_string(value))
    snprintf(text, CELL_SIZE, table->csv ? "\"%s\"" : "%s", json_string_value(value));
  else if (json_is_number(value))
    snprintf(text, CELL_SIZE, "%.*f", column->decimals, json_number_value(value));
  else
    snprintf(text, CELL_SIZE, "%s", table->csv ? "" : "-");
}

static void widen_line(Table *table, const json_t *row, const json_t *cell) {
  for (int i = 0; i < table->count; i++) {
    char text[CELL_SIZE];
    format_value(table, i, row, cell, text);
    if ((int)strlen(text) > table->widths[i]) table->widths[i] = (int)strlen(text);
  }
}

static void print_line(Table *table, const json_t *row, const json_t *cell) {
  const char *between = table->csv ? "," : table->markdown ? " | " : "  ";
  if (table->markdown) fputs("| ", stdout);
  for (int i = 0; i < table->count; i++) {
    char text[CELL_SIZE];
    format_value(table, i, row, cell, text);
    int width = table->columns[i].decimals < 0 ? -table->widths[i] : table->widths[i];
    printf("%s%*s", i ? between : "", table->csv ? 0 : width, text);
  }
  puts(table->markdown ? " |" : "");
  if (row || !table->markdown) return;
  for (int i = 0; i < table->count; i++) {
    fputs("| ", stdout);
    for (int dash = 1; dash < table->widths[i]; dash++) putchar('-');
    fputs(table->columns[i].decimals < 0 ? "- " : ": ", stdout);
  }
  puts("|");
}

// Visits the heading, then each row, or each row's list of that name.
static void visit_lines(Table *table, const json_t *rows, const char *list,
                        void (*visit)(Table *, const json_t *row, const json_t *cell)) {
  visit(table, NULL, NULL);
  for (size_t i = 0; i < json_array_size(rows); i++) {
    const json_t *row = json_array_get(rows, i), *items = list ? json_object_get(row, list) : NULL;
    if (!list) visit(table, row, row);
    for (size_t j = 0; j < json_array_size(items); j++) visit(table, json_array_get(items, j), row);
  }
}

static void print_table(Table *table, const Results *results, const Options *options,
                        const char *list) {
  table->csv = option_is(options->format, "csv");
  table->markdown = option_is(options->format, "md");
  const json_t *rows = json_object_get(results->document, "rows");
  visit_lines(table, rows, list, widen_line);
  visit_lines(table, rows, list, print_line);
}

void results_print_kernels(const Results *results, const Options *options) {
  if (!options->profile) return;
  Table table = {.count = sizeof KERNEL_COLUMNS / sizeof *KERNEL_COLUMNS};
  memcpy(table.columns, KERNEL_COLUMNS, sizeof KERNEL_COLUMNS);
  putchar('\n');
  print_table(&table, results, options, "kernels");
}

static bool some_row_has(const Results *results, const char *key) {
  const json_t *rows = json_object_get(results->document, "rows");
  for (size_t i = 0; i < json_array_size(rows); i++)
    if (json_object_get(json_array_get(rows, i), key)) return true;
  return false;
}

void results_print(const Results *results, const Options *options) {
  if (!json_array_size(json_object_get(results->document, "rows"))) return;
  if (option_is(options->format, "json")) {
    // After printed outputs it takes one line, so that the whole is still JSON Lines.
    size_t indent = option_is(options->outputs, "-") ? 0 : JSON_INDENT(2);
    json_dumpf(results->document, stdout, indent | JSON_REAL_PRECISION(7));
    putchar('\n');
    return;
  }
  Table table = {.count = ROW_COLUMN_COUNT};
  memcpy(table.columns, ROW_COLUMNS, sizeof ROW_COLUMNS);
  for (const Column *rare = RARE_COLUMNS; rare < RARE_COLUMNS + RARE_COLUMN_COUNT; rare++)
    if (some_row_has(results, rare->key)) table.columns[table.count++] = *rare;
  char keys[MAX_LIST][2][CELL_SIZE], (*next)[2][CELL_SIZE] = keys;
  for (void *item = json_object_iter(results->baselines); item;
       item = json_object_iter_next(results->baselines, item), next++) {
    baseline_keys(json_object_iter_key(item), *next);
    table.columns[table.count++] = (Column){(*next)[0], 3};
    table.columns[table.count++] = (Column){(*next)[1], 2};
  }
  print_table(&table, results, options, NULL);
  results_print_kernels(results, options);
}
