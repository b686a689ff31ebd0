// Translates documents. Files are opened until they have a round's worth of texts; one is written
// and closed once all of its texts are back, so memory follows the largest file and not the tree.
#include "base/machine.h"
#include "cli/documents/documents.h"
#include "cli/documents/links.h"
#include "cli/documents/round.h"
#include "cli/files/whole_file.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>

enum {
  ROUND_TEXTS = 32768,
  ROUND_BYTES = 8 << 20,
  FILES_AT_ONCE = 64,
  MOST_WARNINGS = 20,
  EXCERPT_BYTES = 60
};

typedef struct {
  xfrun_document *document;
  bool failed, is_empty;
  Error *error;  // until it is reported
} Opened;

typedef struct {
  const Options *options;
  Files files;
  Links links;
  Text read;  // a single file's bytes, if they were read before
  Setup setup;
  xfrun_job *job;
  Opened *opened;           // for each file
  int unopened, unwritten;  // the first file that is
  int file;                 // this and the next: where the next round starts
  size_t index;
  Item *items;
  int64_t documents, copies, failures, texts, tokens, doubts;
} Run;

static void fail_file(Opened *opened, const Error *error) {
  if (!opened->failed && (opened->error = malloc(sizeof *error))) *opened->error = *error;
  opened->failed = true;
}

static void open_file(Run *run, int number) {
  const File *file = &run->files.items[number];
  Opened *opened = &run->opened[number];
  if (!file->format) return;
  Text bytes = run->files.is_tree ? (Text){0} : run->read;
  Error error;
  if (bytes.bytes || file_read(file, run->options, &bytes, &error)) {
    opened->document = xfrun_document_open(file->format, bytes.bytes, bytes.length,
                                           run->options->settings, &error);
    if (!opened->document) (void)FAIL_IN(&error, "%s", file_name(file));
  }
  if (!opened->document || !links_keep(&run->links, file, opened->document, &error))
    fail_file(opened, &error);
  opened->is_empty = !bytes.length;
  if (bytes.bytes != run->read.bytes) free(bytes.bytes);
}

static void open_more(Run *run) {
  int end = run->files.count - run->unopened < FILES_AT_ONCE ? run->files.count
                                                             : run->unopened + FILES_AT_ONCE;
#pragma omp parallel for schedule(dynamic) num_threads(round_threads())
  for (int i = run->unopened; i < end; i++) open_file(run, i);
  run->unopened = end;
}

static int fill_round(Run *run) {
  int count = 0;
  for (size_t bytes = 0;
       run->file < run->files.count && count < ROUND_TEXTS && bytes < ROUND_BYTES;) {
    if (run->file == run->unopened) open_more(run);
    const Opened *opened = &run->opened[run->file];
    if (!opened->document || opened->failed ||
        run->index == xfrun_document_count(opened->document)) {
      run->file++, run->index = 0;
      continue;
    }
    bytes += xfrun_document_text(opened->document, run->index).count;
    run->items[count++] = (Item){opened->document, run->index++, run->file};
  }
  return count;
}

// The start of an item's text, by which a person can find it.
static void quote(const Item *item, char excerpt[EXCERPT_BYTES + 1]) {
  xfrun_value text = xfrun_document_text(item->document, item->index);
  size_t length = text.count < EXCERPT_BYTES ? text.count : EXCERPT_BYTES;
  while (length < text.count && utf8_continues(text.text[length])) length--;
  for (size_t i = 0; i < length; i++)
    excerpt[i] = (char)((uint8_t)text.text[i] < ' ' ? ' ' : text.text[i]);
  excerpt[length] = 0;
}

static const char *doubt_about(const Item *item) {
  if (strcmp(xfrun_document_text(item->document, item->index).name, "text") != 0) return NULL;
  Error ignored;
  const xfrun_value *warnings = xfrun_get(xfrun_task_read(item->task, &ignored), "warnings");
  if (warnings) return warnings->items[0].text;
  if (xfrun_task_count(item->task, "truncated") != 0) return "the text was truncated";
  return xfrun_task_count(item->task, "cut_short") != 0 ? "it was stopped by length" : NULL;
}

static void count_item(Run *run, const Item *item) {
  const char *name = file_name(&run->files.items[item->file]),
             *doubt = item->failure ? NULL : doubt_about(item);
  char excerpt[EXCERPT_BYTES + 1];
  if (item->failure || doubt) quote(item, excerpt);
  if (item->failure) {
    (void)FAIL_IN(item->failure, "%s: '%s'", name, excerpt);
    fail_file(&run->opened[item->file], item->failure);
    return;
  }
  run->texts += xfrun_task_count(item->task, "blank") == 0;
  run->tokens += (int64_t)xfrun_task_count(item->task, "output_tokens");
  if (doubt && (run->doubts++ < MOST_WARNINGS || run->options->verbose))
    report_warning("%s: '%s': %s", name, excerpt, doubt);
}

static bool write_file(const Run *run, int number, Error *error) {
  const File *file = &run->files.items[number];
  const Opened *opened = &run->opened[number];
  struct stat old;
  if (opened->is_empty && file->output && stat(file->output, &old) == 0 && old.st_size)
    return FAIL(error, "%s is empty, so %s is kept as it is", file_name(file), file->output);
  if (run->files.is_tree && !file_make_folders(file, error)) return false;
  if (!file->format) return whole_file_copy(file->input, file->output, error);
  const xfrun_value *bytes = xfrun_document_render(opened->document, error);
  if (!bytes) return FAIL_IN(error, "%s", file_name(file));
  return whole_file_write(file->output, (Slice){bytes->text, bytes->count}, error);
}

// In a tree the other files go on after one has failed.
static bool write_finished(Run *run, Error *error) {
#pragma omp parallel for schedule(dynamic) num_threads(round_threads())
  for (int i = run->unwritten; i < run->file; i++) {
    Error own;
    if (!run->opened[i].failed && !write_file(run, i, &own)) fail_file(&run->opened[i], &own);
    xfrun_document_close(run->opened[i].document);
    run->opened[i].document = NULL;
  }
  for (; run->unwritten < run->file; run->unwritten++) {
    const Opened *opened = &run->opened[run->unwritten];
    ++*(opened->failed                            ? &run->failures
        : run->files.items[run->unwritten].format ? &run->documents
                                                  : &run->copies);
    if (!opened->failed) continue;
    if (!opened->error) return FAIL_MEMORY(error);
    if (!run->files.is_tree) return *error = *opened->error, false;
    report_error(opened->error);
  }
  return true;
}

static bool run_rounds(Run *run, Error *error) {
  bool ok = true;
  while (ok && run->unwritten < run->files.count) {
    int count = fill_round(run);
    ok = round_run(run->items, count, run->job, &run->setup, error);
    for (int i = 0; ok && i < count; i++) count_item(run, &run->items[i]);
    if (!ok) return false;  // an engine may still hold the tasks
#pragma omp parallel for schedule(static) num_threads(round_threads())
    for (int i = 0; i < count; i++)
      xfrun_task_free(run->items[i].task), free(run->items[i].failure);
    ok = write_finished(run, error);
  }
  return ok;
}

static void report_run(const Run *run, double seconds) {
  char device[256];
  setup_describe(&run->setup, device, sizeof device);
  if (run->doubts > MOST_WARNINGS && !run->options->verbose)
    report_warning("%" PRId64 " more texts have warnings; --verbose shows all",
                   run->doubts - MOST_WARNINGS);
  report_note("%" PRId64 " document%s, %" PRId64 " texts, %" PRId64
              " tokens, %.2f s, %.0f tokens/s on %s; %" PRId64 " with warnings, %" PRId64
              " other files copied, %" PRId64 " failed",
              run->documents, run->documents == 1 ? "" : "s", run->texts, run->tokens, seconds,
              (double)run->tokens / seconds, device, run->doubts, run->copies, run->failures);
}

// A single file's faults show before the model is loaded.
static bool prepare(Run *run, const char *format, Error *error) {
  const Options *options = run->options;
  if (!setup_begin(&run->setup, options, error) ||
      !files_list(&run->files, options, format, error) ||
      (run->files.is_tree && !links_find(&run->links, &run->files, options, error)))
    return false;
  run->opened = calloc((size_t)run->files.count, sizeof *run->opened);
  run->items = calloc(ROUND_TEXTS, sizeof *run->items);
  if (!run->opened || !run->items) return FAIL_MEMORY(error);
  open_more(run);
  if (!run->files.is_tree && run->opened->error) return *error = *run->opened->error, false;
  return setup_load(&run->setup, error) &&
         (run->job = xfrun_job_open(run->setup.held, "translate", options->settings, error)) &&
         xfrun_job_check_text(run->job, error) && setup_engines(&run->setup, error);
}

ExitStatus documents_translate(const Options *options, const char *format, Text read) {
  signal(SIGPIPE, SIG_IGN);
  Run run = {.options = options, .read = read};
  Error error = {0};
  bool ok = prepare(&run, format, &error);
  double start = machine_seconds();
  ok = ok && run_rounds(&run, &error);
  if (ok) report_run(&run, machine_seconds() - start);
  for (int i = 0; i < run.unopened; i++)
    xfrun_document_close(run.opened[i].document), free(run.opened[i].error);
  if (TEARS_DOWN) setup_close_engines(&run.setup);
  xfrun_job_close(run.job);
  setup_end(&run.setup);
  files_free(&run.files);
  links_free(&run.links);
  free(run.opened);
  free(run.items);
  return !ok ? report_error(&error) : run.failures ? EXIT_SOME_LINES_FAILED : EXIT_DONE;
}
