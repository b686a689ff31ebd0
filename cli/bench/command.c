// `xfrun bench`: times a sweep of batch sizes, lengths and beam widths, or one decoder alone.
#include "cli/bench/decoding.h"
#include "cli/bench/inputs.h"
#include "cli/bench/report.h"
#include "cli/bench/speech.h"
#include "cli/commands.h"
#include "cli/files/output.h"
#include "cli/json_values.h"
#include "cli/model_files.h"
#include "cli/setup.h"
#include "text/language.h"
#include "weights/container/temporary.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The first two runs of a job size its memory and capture its graphs.
enum { DEFAULT_WARMUP = 3, DEFAULT_REPEAT = 10, DEFAULT_LENGTH = 32, MAX_CELL_TOKENS = 1 << 27 };

typedef struct {
  const Options *options;
  bool is_decoding;
  Decoding decoding;
  NumberList batches, lengths, beams;
  Setup setup;
  Tokenizer *tokenizer;  // only if text is read or written
  Direction direction;
  Trial trial;
  Inputs inputs;
  Results results;
  Output outputs;
  Temporary replacement;  // takes the outputs, if their file has content
  bool replaces;
} Bench;

static bool check_options(Bench *b, Error *error) {
  const Options *o = b->options;
  b->is_decoding = o->argument_count > 0;
  if (b->is_decoding && !decoding_parse(o, &b->decoding, error)) return false;
  if (!b->is_decoding && !o->model == !o->shape)
    return FAIL_USAGE(error, "give either -m MODEL or --shape NAME");
  if (!o->model && (o->input || option_value(o, "tokenizer") || option_value(o, "from") ||
                    option_value(o, "to")))
    return FAIL_USAGE(error, "random weights have no tokenizer or languages; use -m for text");
  if (option_value(o, "prefix") && !o->input)
    return FAIL_USAGE(error, "--prefix needs text from --input");
  if (b->is_decoding && (o->requests || o->long_len || o->shared_len))
    return FAIL_USAGE(error, "bench decoding takes no --requests, --long-len or --shared-len");
  if (b->setup.replica_count > 1) return FAIL_USAGE(error, "bench times one --device at a time");
  return true;
}

static bool make_model(Bench *b, Error *error) {
  Setup *setup = &b->setup;
  if (b->options->model) return setup_load(setup, error);
  EngineOptions *device = &setup->devices[0];
  if (b->is_decoding && !option_value(b->options, "dtype")) device->dtype = b->decoding.type;
  ShapeOptions options = {device->dtype ? device->dtype : DTYPE_F16, device->threads};
  if (!b->is_decoding)
    return setup_adopt(setup, shape_create(b->options->shape, &options, error), b->options->shape,
                       error);
  return setup_adopt(setup, shape_create_decoder(&b->decoding.shape, &options, error), "decoding",
                     error);
}

static bool prepare_text(Bench *b, Error *error) {
  const Options *o = b->options;
  const Model *model = b->setup.model;
  bool directed = o->input || option_value(o, "from") || option_value(o, "to");
  if (o->input || ((directed || o->outputs) && tokenizer_present(model))) {
    b->tokenizer = tokenizer_open(model, error);
    if (!b->tokenizer) return false;
  }
  b->direction = (Direction){.start_id = -1, .forced_first_id = -1};
  if (directed && !language_direction(model, b->tokenizer, option_value(o, "from"),
                                      option_value(o, "to"), &b->direction, error))
    return false;
  b->inputs = (Inputs){.model = model,
                       .seed = option_number(o, "seed"),
                       .tokenizer = b->tokenizer,
                       .direction = &b->direction,
                       .prefix = option_value(o, "prefix")};
  return !o->input || inputs_read(&b->inputs, o->input, error);
}

static NumberList list_or(NumberList given, int otherwise) {
  return given.count ? given : (NumberList){1, .values = {otherwise}};
}

static void plan_trial(Bench *b) {
  const Options *o = b->options;
  const Model *model = b->setup.model;
  Settings search = b->direction.preset ? b->direction.preset->search : model->search;
  if (b->direction.start_id >= 0) search.start_id = b->direction.start_id;
  if (b->direction.forced_first_id >= 0) search.forced_first_id = b->direction.forced_first_id;
  if (o->beams.count) search.sample = false;
  if (b->is_decoding) decoding_apply_search(&b->decoding, &search);
  Cell usual = {!o->requests, DEFAULT_LENGTH, .beam = search.sample ? 1 : search.beams};
  if (bench_hears(model)) usual.seq_len = model->spec.encoder.max_positions;
  if (model->spec.image.patch) usual.seq_len = model->spec.encoder.max_positions;
  if (b->is_decoding) usual = b->decoding.cell;
  b->batches = list_or(o->batches, usual.batch);
  b->lengths = list_or(o->seq_lens, usual.seq_len);
  b->beams = list_or(o->beams, model->spec.decoder.vocabulary ? usual.beam : 1);
  b->trial = (Trial){.model = model,
                     .search = search,
                     .seed = option_number(o, "seed"),
                     .warmup = b->is_decoding ? DECODING_RUNS : DEFAULT_WARMUP,
                     .repeat = b->is_decoding ? DECODING_RUNS : DEFAULT_REPEAT,
                     .threads = b->setup.devices[0].threads,
                     .profile = o->profile,
                     .cache_type = b->setup.devices[0].cache_type};
  if (o->requests) b->trial.warmup = b->trial.repeat = 1;
  if (option_value(o, "warmup")) b->trial.warmup = o->warmup;
  if (o->repeat) b->trial.repeat = o->repeat;
}

static int count_cells(const Bench *b) {
  return b->batches.count * b->lengths.count * b->beams.count;
}

static Cell cell_at(const Bench *b, int index) {
  if (b->is_decoding) return b->decoding.cell;
  int length = index / b->beams.count % b->lengths.count;
  Cell cell = {.batch = b->batches.values[index / b->beams.count / b->lengths.count],
               .seq_len = b->lengths.values[length],
               .beam = b->beams.values[index % b->beams.count],
               .requests = b->options->requests,
               .seq_len_max = b->lengths.ends[length],
               .long_len = b->options->long_len,
               .shared_len = b->options->shared_len};
  int usual = bench_hears(b->trial.model) ? SPEECH_OUT_LEN : cell.seq_len;
  if (b->trial.model->spec.decoder.vocabulary)
    cell.out_len = b->options->out_len ? b->options->out_len : usual;
  return cell;
}

// The engine would stop at the position limit, and a cell would time less than it says.
static bool check_cell(const Bench *b, Cell cell, Error *error) {
  const ModelSpec *spec = &b->trial.model->spec;
  if (!cell.out_len && (cell.beam > 1 || b->options->out_len))
    return FAIL_USAGE(error, "this model has no decoder, so it takes no --beam or --out-len");
  bool hears = bench_hears(b->trial.model);
  if (hears &&
      (b->options->input || b->options->seq_lens.count || cell.long_len || cell.shared_len))
    return FAIL_USAGE(
        error,
        "a speech model is timed on whole windows of noise: it takes no --input or input length");
  if (cell.long_len && cell.long_len < cell.seq_len)
    return FAIL_USAGE(error, "--long-len %d is under --seq-len %d", cell.long_len, cell.seq_len);
  if (cell.shared_len > cell.seq_len)
    return FAIL_USAGE(error, "--shared-len %d is over --seq-len %d, which counts those tokens too",
                      cell.shared_len, cell.seq_len);
  int rows = cell_rows(cell), longest = cell_longest(cell);
  if (rows > MAX_CELL_TOKENS ||
      cell_input_tokens(cell) + (int64_t)rows * cell.out_len > MAX_CELL_TOKENS)
    return FAIL_USAGE(error, "--%s %d at --seq-len %d is more than %d tokens in one run",
                      cell.requests ? "requests" : "batch", rows, cell.seq_len, MAX_CELL_TOKENS);
  const char *flag = longest == cell.long_len ? "--long-len" : "--seq-len";
  int limit = spec->encoder.max_positions;
  if (spec->image.patch && (cell.seq_len != limit || longest != limit || cell.shared_len))
    return FAIL_USAGE(error, "each of this model's images is %d tokens of its own", limit);
  if (limit && longest > limit)
    return FAIL_USAGE(error, "%s %d is past the model's %d positions", flag, longest, limit);
  limit = spec->decoder.max_positions;
  if (limit && cell.out_len + (hears                      ? 1 + MAX_OPENING_IDS
                               : spec->encoder.vocabulary ? 1
                                                          : longest) >
                   limit)
    return FAIL_USAGE(error, "%s %d with --out-len %d is past the decoder's %d positions", flag,
                      longest, cell.out_len, limit);
  return true;
}

static bool check_outputs_file(const Options *o, const struct stat *file, Error *error) {
  bool is_read = path_leads_to(o->input, file);
  for (int i = 0; i < o->baselines.count; i++)
    is_read |= path_leads_to(o->baselines.values[i], file);
  if (is_read) return FAIL_USAGE(error, "--outputs would overwrite %s", o->outputs);
  return model_files_spare(o, o->outputs, file, false, error);
}

static bool open_outputs(Bench *b, Error *error) {
  const char *path = b->options->outputs;
  b->outputs = output_describe(false, 0);
  if (!output_is_file(path)) return output_open(&b->outputs, path, error);
  struct stat file;
  bool has_content = stat(path, &file) == 0 && file.st_size;
  if (has_content && !check_outputs_file(b->options, &file, error)) return false;
  if (has_content && !temporary_create(&b->replacement, path, error))
    return FAIL_IN(error, "cannot write %s", path);
  b->replaces = has_content;
  b->outputs.name = path;
  b->outputs.fd =
      open(b->replaces ? b->replacement.path : path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  return b->outputs.fd >= 0 || FAIL(error, "cannot write %s: %s", path, strerror(errno));
}

static bool keep_outputs(Bench *b, Error *error) {
  return !b->replaces || temporary_keep(&b->replacement, error) ||
         FAIL_IN(error, "cannot write %s", b->outputs.name);
}

static bool add_result(const Bench *b, const Request *request, json_t *record, Error *error) {
  if (!request->hypothesis_count)
    return !json_object_set_new(record, "vector",
                                json_floats(request->values, request->value_columns)) ||
           FAIL_MEMORY(error);
  IdList ids = {request->hypotheses[0].ids, request->hypotheses[0].count};
  if (json_object_set_new(record, "ids", json_ids(ids))) return FAIL_MEMORY(error);
  if (!b->tokenizer) return true;
  DecodeOptions options = {0};
  if (!b->trial.model->spec.encoder.vocabulary) options.prompt = request->input;
  Text text = {0};
  bool ok = tokenizer_decode(b->tokenizer, ids, options, &text, error) &&
            (!json_object_set_new(record, "text",
                                  json_stringn(text.bytes ? text.bytes : "", text.length)) ||
             FAIL_MEMORY(error));
  free(text.bytes);
  return ok;
}

static bool write_line(Output *output, const json_t *record, Error *error) {
  char *line = json_dumps(record, JSON_REAL_PRECISION(9));
  if (!line) return FAIL_MEMORY(error);
  size_t length = strlen(line);
  line[length] = '\n';
  bool ok = output_write(output, line, length + 1, error);
  free(line);
  return ok;
}

static bool write_outputs(Bench *b, Cell cell, const Measurement *m, Error *error) {
  for (const Request *request = m->requests; request < m->requests + m->request_count; request++) {
    json_t *record = json_pack("{s:i, s:i, s:i, s:o}", "batch", cell.batch, "seq_len", cell.seq_len,
                               "beam", cell.beam, "input", json_ids(request->input));
    bool ok = record ? add_result(b, request, record, error) : FAIL_MEMORY(error);
    ok = ok && write_line(&b->outputs, record, error);
    json_decref(record);
    if (!ok) return false;
  }
  return true;
}

static bool prints_decoding(const Bench *b) {
  const Options *o = b->options;
  return b->is_decoding && !o->baselines.count && (!o->format || option_is(o->format, "table"));
}

static bool run_cell(Bench *b, Cell cell, const char *device, Error *error) {
  int32_t *ids = inputs_make(&b->inputs, cell, error);
  if (!ids) return false;
  Measurement measurement;
  bool ok = cell_measure(&b->trial, cell, ids, &measurement, error) ||
            FAIL_IN(error, "batch %d, length %d, beam %d", cell.batch, cell.seq_len, cell.beam);
  report_status_clear();
  ok = ok && results_add(&b->results, &b->trial, cell, &measurement, error) &&
       (!b->options->outputs || write_outputs(b, cell, &measurement, error));
  if (ok && prints_decoding(b)) decoding_print(&b->decoding, &b->trial, &measurement, device);
  measurement_clear(&measurement);
  free(ids);
  return ok;
}

static bool run_sweep(Bench *b, Error *error) {
  b->trial.engine = setup_bare_engine(&b->setup);
  if (!results_describe(&b->results, &b->trial, b->setup.model_name, error)) return false;
  char device[256];
  setup_describe(&b->setup, device, sizeof device);
  bool ok = true;
  for (int i = 0; ok && i < count_cells(b); i++) {
    Cell cell = cell_at(b, i);
    report_status((double)i / count_cells(b), "batch %d, length %d, beam %d", cell.batch,
                  cell.seq_len, cell.beam);
    ok = run_cell(b, cell, device, error);
  }
  // The cells before a failed one still count.
  if (!prints_decoding(b))
    results_print(&b->results, b->options);
  else if (ok)
    results_print_kernels(&b->results, b->options);
  fflush(stdout);
  if (ok && !prints_decoding(b))
    report_note("%s on %s: %d runs a cell after %d to warm up; floors from %.0f GB/s, %.0f GFLOP/s",
                b->setup.model_name, device, b->trial.repeat, b->trial.warmup,
                b->results.rates.bytes_per_second / 1e9,
                b->results.rates.operations_per_second / 1e9);
  return ok;
}

static bool run(Bench *b, Error *error) {
  if (!setup_begin(&b->setup, b->options, error) || !check_options(b, error) ||
      !results_begin(&b->results, b->options, error) || !make_model(b, error) ||
      !prepare_text(b, error))
    return false;
  plan_trial(b);
  for (int i = 0; i < count_cells(b); i++)
    if (!check_cell(b, cell_at(b, i), error)) return false;
  return setup_engines(&b->setup, error) && open_outputs(b, error) && run_sweep(b, error) &&
         keep_outputs(b, error);
}

ExitStatus command_bench(const Options *options) {
  Bench bench = {.options = options};
  Error error = {0};
  bool ok = run(&bench, &error);
  output_close(&bench.outputs);
  if (bench.replaces) temporary_close(&bench.replacement);
  results_free(&bench.results);
  inputs_free(&bench.inputs);
  if (bench.tokenizer) tokenizer_close(bench.tokenizer);
  setup_end(&bench.setup);
  return ok ? EXIT_DONE : report_error(&error);
}
