#include "tasks/speech/whisper_window.h"

#include "media/activity.h"
#include "media/log_mel.h"

#include <sys/param.h>

// In frames.
enum {
  SLACK = 20,          // by which a time may miss the end of a word
  SYLLABLE = 15,       // the least sound that may be a word cut by the window's end
  PHRASE = 50,         // the least that is worth a window of its own
  LEAST_ADVANCE = 50,  // so that the work is bounded whatever the model writes
  LONG_STRETCH = 300,
  LEAST_PAUSE = 15,
};
// Tokens for each second of sound. Slowly read English has 3 or more, and scripts that are spelt in
// bytes 20.
static const double FEWEST_TOKENS = 2.8, MOST_TOKENS = 30;
enum { LOOP_TIMES = 4, LOOP_TOKENS = 20, LONGEST_LOOP = 100 };

static bool is_time(const Window *w, int at) { return at >= 0 && w->ids.ids[at] >= w->first_time; }

static int time_at(const Window *w, int at) {
  return MAX(w->ids.ids[at] - w->first_time, 0) * FRAMES_A_POSITION;
}

static int sound(const Window *w, int first, int end, Activity least) {
  return activity_count(w->activity, w->frames, first, end, least);
}

int window_text_tokens(const Window *w, int first, int last) {
  int count = 0;
  for (int i = first; i < last; i++) count += w->ids.ids[i] < w->text_end;
  return count;
}

static void cut_whole(const Window *w, Cut *cut) {
  int last = w->ids.count - 1;
  while (last >= 0 && !is_time(w, last)) last--;
  int end = last >= 0 && time_at(w, last) ? time_at(w, last) : w->frames;
  cut->segments[cut->count++] = (Segment){0, w->ids.count, 0, end};
}

void window_cut(const Window *w, Cut *cut) {
  int count = w->ids.count, first = 0;
  cut->count = cut->limit = 0;
  cut->advance = w->frames;
  for (int i = 1; i < count; i++) {
    if (!is_time(w, i - 1) || !is_time(w, i)) continue;
    cut->segments[cut->count++] = (Segment){first, i, time_at(w, first), time_at(w, i - 1)};
    first = i;
  }
  if (!cut->count) {
    cut_whole(w, cut);
  } else if (is_time(w, count - 1) && !is_time(w, count - 2)) {
    cut->segments[cut->count++] = (Segment){first, count, time_at(w, first), time_at(w, count - 1)};
  } else {
    Segment *last = &cut->segments[cut->count - 1];
    last->last++;
    if (last->end) cut->advance = last->end;
  }
}

static bool is_sparse(const Window *w, Segment segment) {
  int heard = sound(w, segment.start, segment.end, ACTIVITY_FAINT);
  return heard > LONG_STRETCH && window_text_tokens(w, segment.first, segment.last) <
                                     FEWEST_TOKENS * heard / FRAMES_A_SECOND;
}

bool window_is_sparse(const Window *w) {
  return is_sparse(w, (Segment){0, w->ids.count, 0, w->frames});
}

// The middle of the longest pause that has a phrase of the segment on each side, or 0.
static int find_pause(const Window *w, Segment segment) {
  int longest = LEAST_PAUSE - 1, middle = 0, before = 0, quiet = 0;
  int all = sound(w, segment.start, segment.end, ACTIVITY_CLEAR);
  for (int at = segment.start; at < MIN(segment.end, w->frames); at++) {
    if (w->activity[at] < ACTIVITY_CLEAR) {
      quiet++;
      continue;
    }
    if (quiet > longest && before >= PHRASE && all - before >= PHRASE)
      longest = quiet, middle = at - quiet / 2;
    quiet = 0, before++;
  }
  return middle;
}

// The model may stretch one sentence's segment over another that it leaves out, and does so again
// as long as it hears both. So the cut ends before such a segment, and the next window within it.
static void cut_before_skip(const Window *w, bool may_limit, Cut *cut) {
  for (int i = 0; i < cut->count; i++) {
    const Segment *segment = &cut->segments[i];
    bool sparse = is_sparse(w, *segment);
    if (sparse && may_limit) cut->limit = find_pause(w, *segment);
    if (cut->limit ||
        (i && sound(w, segment[-1].end + SLACK, segment->start - SLACK, ACTIVITY_CLEAR) >= PHRASE))
      cut->count = i;
  }
}

static void choose_advance(const Window *w, Cut *cut) {
  const Segment *last = &cut->segments[cut->count - 1];
  int left = sound(w, last->end + SLACK, w->frames, ACTIVITY_CLEAR);
  bool unfinished = window_text_tokens(w, last->last, w->ids.count) > 0;
  if (left >= (w->is_last && !unfinished ? PHRASE : SYLLABLE))
    cut->advance = last->end;
  else if (w->is_last)
    cut->advance = w->frames;
  cut->advance = MIN(MAX(cut->advance, LEAST_ADVANCE), w->frames);
}

void window_mend(const Window *w, bool may_limit, Cut *cut) {
  cut_before_skip(w, may_limit, cut);
  if (cut->count)
    choose_advance(w, cut);
  else
    cut->advance = 0;
  int kept = 0;
  for (int i = 0; i < cut->count; i++) {
    Segment segment = cut->segments[i];
    if (!sound(w, segment.start - FRAMES_A_SECOND, segment.end + FRAMES_A_SECOND, ACTIVITY_FAINT))
      continue;
    segment.start = MIN(segment.start, w->frames);
    segment.end = MIN(MAX(segment.end, segment.start), w->frames);
    cut->segments[kept++] = segment;
  }
  cut->count = kept;
}

static int next_text(const Window *w, int at) {
  while (++at < w->ids.count && w->ids.ids[at] >= w->text_end) continue;
  return at;
}

// Times differ from one round to the next, so only text is compared.
int window_find_loop(const Window *w) {
  int start = next_text(w, -1), ahead = start;
  for (int period = 1; period <= LONGEST_LOOP; period++) {
    ahead = next_text(w, ahead);
    int run = 0, second = 0;
    for (int a = start, b = ahead; b < w->ids.count; a = next_text(w, a), b = next_text(w, b)) {
      if (!run) second = b;
      run = w->ids.ids[a] == w->ids.ids[b] ? run + 1 : 0;
      if (run + period >= MAX(LOOP_TIMES * period, LOOP_TOKENS)) return second;
    }
  }
  return 0;
}

bool window_is_speakable(const Window *w) {
  return window_text_tokens(w, 0, w->ids.count) * FRAMES_A_SECOND <=
         MOST_TOKENS * sound(w, 0, w->frames, ACTIVITY_FAINT);
}
