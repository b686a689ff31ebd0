#include "cli/lines/tally.h"

#include "cli/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static void count_case(Cases *cases, bool applies, const Line *line) {
  if (applies && !cases->count++) cases->first = line->number;
}

// Returns whether the length limit stopped it.
static bool add_hypothesis(Tally *tally, const Work *work, const Hypothesis *best) {
  int32_t unknown = work->writes_text ? tokenizer_unknown_id(work->tokenizer) : -1;
  tally->tokens += best->count;
  // Some vocabularies give the end token the unknown token's id.
  for (int i = 0; i < best->count - (best->finish == FINISH_EOS); i++)
    tally->unknown += best->ids[i] == unknown;
  return best->finish == FINISH_LENGTH;
}

void tally_add(Tally *tally, const Work *work, const Line *line) {
  tally->lines++;
  count_case(&tally->failed, line->failed, line);
  if (line->failed) return;
  tally->answered += line->piece_count > 0;
  bool cut_short = false;
  tally->unknown += line->target.unknown;
  for (int i = 0; i < line->piece_count; i++) {
    const Request *request = &line->pieces[i].request;
    tally->unknown += line->pieces[i].input.unknown;
    if (request->hypothesis_count) {
      cut_short |= add_hypothesis(tally, work, request->hypotheses);
    } else if (work->options->command == COMMAND_SCORE) {
      int count = request->value_rows * request->value_columns;
      tally->tokens += count;
      for (int j = 0; j < count; j++) tally->logprob += request->values[j];
    } else {
      tally->tokens += request->input.count;
    }
  }
  count_case(&tally->split, line->split, line);
  count_case(&tally->truncated, line->truncated, line);
  count_case(&tally->cut_short, cut_short, line);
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

void tally_report(const Tally *tally, const Work *work, double seconds, const char *device) {
  char truncated[64];
  snprintf(truncated, sizeof truncated, "truncated to %d tokens", work->input_limit);
  if (!work->options->long_lines) warn_of(&tally->truncated, truncated);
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
  print_cases(out, &tally->failed, "failed");
  fprintf(out, " %" PRId64 " unknown token%s", tally->unknown, plural(tally->unknown));
  fclose(out);
  report_note("%s", text);
}
