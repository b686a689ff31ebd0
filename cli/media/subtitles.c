#include "cli/media/subtitles.h"

#include <math.h>
#include <string.h>

static void print_time(long long milliseconds, bool web, FILE *out) {
  long long seconds = milliseconds / 1000;
  fprintf(out, "%02lld:%02lld:%02lld%c%03lld", seconds / 3600, seconds / 60 % 60, seconds % 60,
          web ? '.' : ',', milliseconds % 1000);
}

// A cue's text stays one line of text. SRT has no escapes, so a word joiner breaks up what players
// would take for a tag or a time.
static void print_text(const xfrun_value *text, bool web, FILE *out) {
  static const char JOINER[] = "\u2060";
  for (const char *at = text->text; at < text->text + text->count; at++) {
    if (web && *at && strchr("&<>", *at))
      fputs(*at == '&' ? "&amp;" : *at == '<' ? "&lt;" : "&gt;", out);
    else
      fputc((unsigned char)*at < ' ' || *at == 0x7F ? ' ' : *at, out);
    bool opens = (*at == '<' && at[1] != ' ') || (*at == '{' && at[1] == '\\') ||
                 (*at == '-' && at[1] == '>');
    if (!web && opens) fputs(JOINER, out);
  }
}

void subtitles_print(const xfrun_value *result, bool web, FILE *out) {
  const xfrun_value *cues = xfrun_get(result, xfrun_get(result, "words") ? "words" : "segments");
  if (web) fputs("WEBVTT\n\n", out);
  for (size_t i = 0, number = 0; cues && i < cues->count; i++) {
    const xfrun_value *cue = &cues->items[i], *text = xfrun_get(cue, "text");
    if (!text->count) continue;
    long long start = llround(xfrun_get_number(cue, "start", 0) * 1000);
    long long end = llround(xfrun_get_number(cue, "end", 0) * 1000);
    if (!web) fprintf(out, "%zu\n", ++number);
    print_time(start, web, out);
    fputs(" --> ", out);
    print_time(end > start ? end : start + 1, web, out);  // both formats want it to be later
    fputc('\n', out);
    print_text(text, web, out);
    fputs("\n\n", out);
  }
}
