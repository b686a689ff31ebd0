#include "cli/lines/tally.h"

#include "cli/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static void count_case(Cases *cases, bool applies, const Line *line) {
  if (applies && !cases->count++) cases->first = line->number;
}

void tally_add(Tally *tally, const Work *work, const Line *line) {
  tally->lines++;
  count_case(&tally->failed, line->failed, line);
  if (line->failed) return;
  const xfrun_task *task = line->task;
  bool writes = work->searches || work->options->command == COMMAND_SCORE;
  tally->answered += xfrun_task_count(task, "blank") == 0;
  tally->tokens += (int64_t)xfrun_task_count(task, writes ? "output_tokens" : "input_tokens");
  tally->unknown += (int64_t)xfrun_task_count(task, "unknown_tokens");
  tally->seconds += xfrun_task_count(task, "seconds");
  tally->logprob += xfrun_task_count(task, "logprob");
  count_case(&tally->split, xfrun_task_count(task, "split") != 0, line);
  count_case(&tally->truncated, xfrun_task_count(task, "truncated") != 0, line);
  count_case(&tally->cut_short, xfrun_task_count(task, "cut_short") != 0, line);
  count_case(&tally->warned, xfrun_task_count(task, "warned") != 0, line);
}

static const char *plural(int64_t count) { return count == 1 ? "" : "s"; }

static void print_cases(FILE *out, const Cases *cases, const char *what) {
  fprintf(out, " %" PRId64 " %s", cases->count, what);
  if (cases->count) fprintf(out, " (first: #%" PRId64 ")", cases->first);
  fputc(',', out);
}

static void warn_of(const Cases *cases, const char *what) {
  if (cases->count)
    report_warning("%" PRId64 " line%s %s, the first being line %" PRId64, cases->count,
                   cases->count == 1 ? " was" : "s were", what, cases->first);
}

static void report_recordings(const Tally *tally, bool quiet, double seconds, const char *device) {
  if (quiet) warn_of(&tally->cut_short, "stopped by length (--max-tokens)");
  char text[1024] = "";
  FILE *out = fmemopen(text, sizeof text, "w");
  if (!out) return;
  bool is_long = tally->seconds >= 360;
  fprintf(out, "%" PRId64 " recording%s, %.2f %s of audio, %.2f s, %.1f times real time on %s;",
          tally->lines, plural(tally->lines), tally->seconds / (is_long ? 3600 : 1),
          is_long ? "hours" : "s", seconds, tally->seconds / fmax(seconds, 1e-9), device);
  print_cases(out, &tally->cut_short, "stopped by length");
  print_cases(out, &tally->warned, "with warnings");
  print_cases(out, &tally->failed, "failed");
  fclose(out);
  report_note("%.*s", (int)strlen(text) - 1, text);
}

void tally_report(const Tally *tally, const Work *work, double seconds, const char *device) {
  if (work->options->command == COMMAND_TRANSCRIBE)
    return report_recordings(tally, work->options->quiet, seconds, device);
  char truncated[64];
  snprintf(truncated, sizeof truncated, "truncated to %d tokens",
           (int)work_fact(work, "input_limit"));
  if (!option_value(work->options, "long-lines")) warn_of(&tally->truncated, truncated);
  warn_of(&tally->warned, "translated doubtfully (--format jsonl says why)");
  // The end token alone counts as one.
  if (work->options->command == COMMAND_GENERATE && tally->answered &&
      tally->tokens <= tally->answered && !tally->cut_short.count &&
      work_fact(work, "has_chat_template") != 0)
    report_warning("the model wrote nothing; it has a chat template, so try 'xfrun chat'");
  // Otherwise the closing line says so.
  if (work->options->quiet) warn_of(&tally->cut_short, "stopped by length (--max-tokens)");
  char text[1024] = "";
  FILE *out = fmemopen(text, sizeof text, "w");
  if (!out) return;
  fprintf(out, "%" PRId64 " line%s, %" PRId64 " token%s, %.2f s, %.0f tokens/s", tally->lines,
          plural(tally->lines), tally->tokens, plural(tally->tokens), seconds,
          (double)tally->tokens / fmax(seconds, 1e-9));
  if (device) fprintf(out, " on %s", device);
  if (work->options->command == COMMAND_SCORE && tally->tokens)
    fprintf(out, "; perplexity %.4f", exp(-tally->logprob / (double)tally->tokens));
  fputc(';', out);
  if (device) {
    print_cases(out, &tally->split, "split");
    print_cases(out, &tally->truncated, "truncated");
    print_cases(out, &tally->cut_short, "stopped by length");
  }
  if (tally->warned.count) print_cases(out, &tally->warned, "with warnings");
  print_cases(out, &tally->failed, "failed");
  fprintf(out, " %" PRId64 " unknown token%s", tally->unknown, plural(tally->unknown));
  fclose(out);
  report_note("%s", text);
}
