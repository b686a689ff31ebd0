// Whisper hears a window of 30 seconds at a time, and what it writes says where the next one
// starts.
#include "base/list.h"
#include "base/word_list.h"
#include "media/activity.h"
#include "media/log_mel.h"
#include "tasks/speech/recogniser.h"
#include "tasks/speech/whisper_settings.h"
#include "tasks/speech/whisper_window.h"
#include "tasks/speech/word_times.h"

#include <ctype.h>
#include <stdlib.h>
#include <sys/param.h>

// In frames. The model must start its first segment within a second, so a longer pause is passed
// over, but for a lead-in.
enum { LONG_PAUSE = 100, LEAD_IN = 30, LEAST_SOUND = 8 };
// Shorter windows come on top of the usual ones: a few, and then one for each so many frames.
enum { FIRST_LIMITS = 4, FRAMES_A_LIMIT = 1500 };
enum { MOST_TRIES = 5, FEW_TOKENS = 3, PHRASE_TOKENS = 16 };
static const float LIKELY_SILENCE = 0.6F, POSSIBLE_SILENCE = 0.3F, LEAST_LOGPROB = -1;

typedef struct {
  WhisperWishes wishes;
  LogMel mel;
  int size;           // of a window, in frames
  int64_t seek, end;  // this window's first frame, and the recording's last plus one
  int64_t limit;      // while it lies ahead, windows end there
  int64_t spent;      // on shorter windows, as the frames that earn so many
  float *features, *lifts;
  uint8_t *activity;

  WhisperTry how;
  int tries;  // after this window's first
  Settings settings;
  Call *first_try, *accepted;  // the second while its words are being timed
  Window window;
  Cut cut;
} Whisper;

static const SpeechSpec *speech_of(const Hearing *hearing) {
  return &hearing->task->job->model->spec.speech;
}

static double seconds_at(const Whisper *w, int frame) {
  return (double)(w->seek + frame) / FRAMES_A_SECOND;
}

static Call *call_on_window(Hearing *hearing, RequestKind kind, Error *error) {
  Whisper *w = hearing->own;
  Call *call = task_call(hearing->task, kind, error);
  if (!call) return NULL;
  call->request.settings = &w->settings;
  call->request.features =
      (Features){w->features, w->size / FRAMES_A_POSITION, FRAMES_A_POSITION * w->mel.bands};
  return call;
}

static bool decode(Hearing *hearing, Error *error) {
  Whisper *w = hearing->own;
  Call *call = call_on_window(hearing, REQUEST_GENERATE, error);
  if (!call) return false;
  // A second try draws the same numbers wherever the recording stands in a list.
  uint64_t place = (uint64_t)w->seek * (MOST_TRIES + 1) + (uint64_t)w->tries;
  call->request.stream = (w->tries ? 0 : hearing->task->stream << 36) + place;
  w->how.temperature = (float)w->tries / MOST_TRIES;
  w->how.only_language = w->wishes.hint.count && speech_of(hearing)->language_count &&
                         w->wishes.language_id == LIKELIEST_LANGUAGE;
  return whisper_prepare(hearing->task->job, &w->wishes, w->how, &w->settings, &call->target,
                         error);
}

static void release(Hearing *hearing) {
  Whisper *w = hearing->own;
  log_mel_free(&w->mel);
  tokens_free(&w->wishes.hint);
  free(w->features);
  free(w->lifts);
  free(w->activity);
  free(w->cut.segments);
  *w = (Whisper){0};
}

// The model passes over a speaker who is much quieter than another, or mishears them.
static bool find_and_level_sound(Whisper *w, Error *error) {
  int frames = w->window.frames, first = 0;
  if (!activity_find(w->features, frames, w->mel.bands, log_mel_top(&w->mel), w->activity, w->lifts,
                     error))
    return false;
  while (first < frames && !w->lifts[first]) first++;
  return first == frames || log_mel_read(&w->mel, w->seek, frames, 0, w->lifts, w->features, error);
}

// Sets `*skipped` to the frames at the window's start that need not be heard.
static bool load_window(Hearing *hearing, int *skipped, Error *error) {
  Whisper *w = hearing->own;
  bool raw = hearing->task->job->wishes.raw;
  int64_t end = w->limit > w->seek ? w->limit : w->end;
  int frames = w->window.frames = (int)MIN(end - w->seek, w->size);
  w->window.is_last = w->seek + frames == end;
  *skipped = 0;
  // transformers pads a long recording with features of 0, and a short one with silence.
  float padding = raw || (w->mel.frames > w->size && end == w->end) ? 0 : log_mel_silence(&w->mel);
  int read = end == w->end ? w->size : frames;
  if (!log_mel_read(&w->mel, w->seek, read, padding, NULL, w->features, error)) return false;
  for (int i = read * w->mel.bands; i < w->size * w->mel.bands; i++) w->features[i] = padding;
  if (raw) return true;
  if (!find_and_level_sound(w, error)) return false;
  int quiet = 0;
  while (quiet < frames && !w->activity[quiet]) quiet++;
  if (w->how.timed && quiet > LONG_PAUSE)
    *skipped = quiet - LEAD_IN;
  else if (activity_count(w->activity, frames, 0, frames, ACTIVITY_FAINT) < LEAST_SOUND)
    *skipped = frames;
  return true;
}

static bool advance(Hearing *hearing, int frames, Error *error) {
  Whisper *w = hearing->own;
  Usage *usage = &hearing->task->usage;
  while (hearing->task->calls) task_drop_call(hearing->task->calls);
  w->first_try = w->accepted = NULL;
  w->tries = 0;
  for (w->seek += frames; w->seek < w->end; w->seek += frames) {
    if (!load_window(hearing, &frames, error)) return false;
    usage->seconds_done = MIN(seconds_at(w, 0), usage->seconds);
    if (!frames) return decode(hearing, error);
  }
  usage->seconds_done = usage->seconds;
  release(hearing);
  return true;
}

static bool begin(Hearing *hearing, Error *error) {
  Whisper *w = hearing->own;
  const Job *job = hearing->task->job;
  const ModelSpec *spec = &job->model->spec;
  w->size = spec->encoder.max_positions * FRAMES_A_POSITION;
  if (!whisper_read_wishes(job, &w->wishes, error) ||
      !log_mel_compute(&w->mel, hearing->audio, spec->speech.bands, w->size, hearing->threads,
                       error))
    return false;
  audio_close(hearing->audio);
  hearing->audio = NULL;
  hearing->task->usage.seconds = (double)w->mel.samples / LOG_MEL_RATE;
  if (w->wishes.language_id != LIKELIEST_LANGUAGE || !spec->speech.language_count)
    hearing->transcript.language = whisper_language_code(&spec->speech, w->wishes.language_id);
  w->end = job->wishes.raw ? w->mel.frames : w->mel.samples / LOG_MEL_HOP;
  w->how.timed = job->wishes.timestamps || w->mel.frames > w->size;
  w->features = malloc((size_t)w->size * (size_t)w->mel.bands * sizeof *w->features);
  w->lifts = calloc((size_t)w->size, sizeof *w->lifts);
  w->activity = malloc((size_t)w->size);
  w->cut.segments = calloc((size_t)spec->decoder.max_positions + 1, sizeof(Segment));
  w->window = (Window){.text_end = job->settings.end_ids.ids[0],
                       .first_time = spec->speech.untimed_id + 1,
                       .activity = w->activity};
  if (!w->features || !w->lifts || !w->activity || !w->cut.segments) return FAIL_MEMORY(error);
  return advance(hearing, 0, error);
}

// `ends` has the position at which each of the window's ids ends, or is NULL.
static bool write_segment(Hearing *hearing, Segment segment, const int *ends, TimedToken *tokens,
                          Error *error) {
  Whisper *w = hearing->own;
  const Job *job = hearing->task->job;
  Transcript *t = &hearing->transcript;
  const TokenTexts *texts = job->writes_text ? model_token_texts(job->held, error) : NULL;
  TimedText whole = {seconds_at(w, segment.start), seconds_at(w, segment.end), t->text.length};
  int count = 0;
  for (int i = segment.first; i < segment.last; i++) {
    int32_t id = w->window.ids.ids[i];
    size_t first = t->text.length;
    if (!tokens_append(&t->ids, id, error) ||
        (texts && id < w->window.text_end &&
         !text_add(&t->text, texts->bytes + texts->starts[id],
                   (size_t)(texts->starts[id + 1] - texts->starts[id]), error)))
      return false;
    if (ends)
      tokens[count++] =
          (TimedToken){seconds_at(w, i ? ends[i - 1] * FRAMES_A_POSITION : 0),
                       seconds_at(w, ends[i] * FRAMES_A_POSITION), first, t->text.length};
  }
  whole.last = t->text.length;
  if (!job->wishes.timestamps || !window_text_tokens(&w->window, segment.first, segment.last))
    return true;
  bool has_spaces = w->wishes.translates || !t->language ||
                    !is_listed(slice_of(t->language), "zh ja th lo my yue");
  return LIST_APPEND(t->segments, t->segment_count, &whole, error) &&
         add_words(t, tokens, count, has_spaces, error);
}

static bool write_window(Hearing *hearing, const int *ends, TimedToken *tokens, Error *error) {
  Whisper *w = hearing->own;
  for (int i = 0; i < w->cut.count; i++)
    if (!write_segment(hearing, w->cut.segments[i], ends, tokens, error)) return false;
  return advance(hearing, w->cut.advance, error);
}

// The rows are those of the tokens written, but for the last, which was never read.
static bool time_words(Hearing *hearing, const Request *aligned, Error *error) {
  Whisper *w = hearing->own;
  int heads = speech_of(hearing)->alignment_heads.count / 2, count = w->window.ids.count;
  int rows = w->accepted->request.hypotheses->count - 1 - w->settings.speech.opening_count;
  int64_t own = (w->mel.samples + LOG_MEL_HOP - 1) / LOG_MEL_HOP - w->seek;
  Attention attention = {
      aligned->values + (int64_t)(aligned->value_rows - rows) * aligned->value_columns,
      rows,
      heads,
      (int)MAX(MIN(own, w->window.frames) / FRAMES_A_POSITION, 1),
      aligned->value_columns,
      aligned->value_columns / heads};
  int *ends = calloc((size_t)count + 1, sizeof *ends);
  TimedToken *tokens = calloc((size_t)count + 1, sizeof *tokens);
  bool ok = ends && tokens ? find_token_ends(attention, ends, error) : FAIL_MEMORY(error);
  if (ok && rows && rows < count) ends[rows] = ends[rows - 1];
  ok = ok && write_window(hearing, ends, tokens, error);
  free(ends);
  free(tokens);
  return ok;
}

static void take_language(Hearing *hearing, const Call *call) {
  Whisper *w = hearing->own;
  if (!speech_of(hearing)->language_count) return;
  w->wishes.language_id = call->request.hypotheses->ids[0];
  hearing->transcript.language = whisper_language_code(speech_of(hearing), w->wishes.language_id);
}

// Goes on with the window's ids, which are this call's.
static bool accept(Hearing *hearing, Call *call, Error *error) {
  Whisper *w = hearing->own;
  const Wishes *wishes = &hearing->task->job->wishes;
  const Hypothesis *best = call->request.hypotheses;
  take_language(hearing, call);
  window_cut(&w->window, &w->cut);
  // A window that has lost its end to the length limit is heard on from its last closed segment.
  hearing->task->usage.cut_short |= best->finish == FINISH_LENGTH &&
                                    w->cut.segments[w->cut.count - 1].last == w->window.ids.count;
  w->spent = MAX(w->spent, w->seek);
  if (!wishes->raw)
    window_mend(&w->window, w->how.timed && w->spent < w->seek + FIRST_LIMITS * FRAMES_A_LIMIT,
                &w->cut);
  if (w->cut.limit) w->limit = w->seek + w->cut.limit, w->spent += FRAMES_A_LIMIT;
  if (wishes->timestamps != TIMESTAMPS_WORD || !w->cut.count || !w->window.ids.count)
    return write_window(hearing, NULL, NULL, error);
  w->accepted = call;
  Call *aligning = call_on_window(hearing, REQUEST_ALIGN, error);
  return aligning && tokens_append_all(&aligning->target, tokens_ids(&call->target), error) &&
         tokens_append_all(&aligning->target, (IdList){best->ids, best->count - 1}, error);
}

static void look_at(Whisper *w, const Call *call) {
  const Hypothesis *best = call->request.hypotheses;
  int opening = MIN(w->settings.speech.opening_count, best->count);
  w->window.ids =
      (IdList){best->ids + opening, best->count - opening - (best->finish == FINISH_EOS)};
}

static bool is_credible(const Whisper *w, const Call *call) {
  return call->request.hypotheses->logprob >= LEAST_LOGPROB * (float)(w->window.ids.count + 1);
}

static bool has_words(const Hearing *hearing) {
  const Window *window = &((const Whisper *)hearing->own)->window;
  const Job *job = hearing->task->job;
  const TokenTexts *texts = job->writes_text ? model_token_texts(job->held, &(Error){0}) : NULL;
  for (const int32_t *id = window->ids.ids; id < window->ids.ids + window->ids.count; id++) {
    if (*id >= window->text_end) continue;
    if (!texts) return true;
    for (int at = texts->starts[*id]; at < texts->starts[*id + 1]; at++)
      if (isalnum((uint8_t)texts->bytes[at]) || texts->bytes[at] & 0x80) return true;
  }
  return false;
}

// For sound that is no speech, the model is unsure, or writes "you", "Thank you." or a full stop.
// Or it repeats itself, which makes it sure.
static bool is_noise(const Hearing *hearing, const Call *call) {
  const Whisper *w = hearing->own;
  bool is_little = window_text_tokens(&w->window, 0, w->window.ids.count) <= FEW_TOKENS;
  bool is_doubtful = is_little || !is_credible(w, call) || window_find_loop(&w->window) > 0;
  return !has_words(hearing) || (call->request.silence > LIKELY_SILENCE && is_doubtful);
}

// The newest models never rate a window as no speech, and write a stock phrase for noise. A longer
// text is believed, since a voice can be lost in loud noise.
static bool is_stock_phrase(const Whisper *w) {
  return window_text_tokens(&w->window, 0, w->window.ids.count) <= PHRASE_TOKENS &&
         !activity_has_voice(w->features, w->window.frames, w->mel.bands);
}

static bool warn(Hearing *hearing, const char *what, Error *error) {
  Whisper *w = hearing->own;
  double end = MIN(seconds_at(w, w->window.frames), hearing->task->usage.seconds);
  return transcript_warn(&hearing->transcript, seconds_at(w, 0), end, what, error);
}

// Speech may begin after the noise, so only a part of the window is passed.
static bool pass_noise(Hearing *hearing, Error *error) {
  Whisper *w = hearing->own;
  w->how.timed = true;
  return advance(hearing, MIN(w->window.frames, w->size / 2), error);
}

// If every try repeats itself, so may the speaker have.
static bool give_up(Hearing *hearing, Error *error) {
  Whisper *w = hearing->own;
  look_at(w, w->first_try);
  bool real =
      w->first_try->request.hypotheses->finish == FINISH_EOS && window_is_speakable(&w->window);
  if (!real && w->first_try->request.silence > POSSIBLE_SILENCE)
    return warn(hearing, "the model kept repeating itself, and may have heard only noise", error) &&
           pass_noise(hearing, error);
  if (!real) w->window.ids.count = window_find_loop(&w->window);
  return warn(hearing,
              real ? "the text repeats itself, and so did other tries"
                   : "the model kept repeating itself; the repeats were left out",
              error) &&
         accept(hearing, w->first_try, error);
}

static bool judge(Hearing *hearing, Call *call, Error *error) {
  Whisper *w = hearing->own;
  if (!w->tries && is_noise(hearing, call)) return pass_noise(hearing, error);
  if (!w->tries && is_stock_phrase(w))
    return warn(hearing, "no voice was found, so the model's few words were left out", error) &&
           pass_noise(hearing, error);
  bool loops = window_find_loop(&w->window) > 0;
  bool unfinished = call->request.hypotheses->finish == FINISH_LENGTH &&
                    !job_was_given(hearing->task->job, offsetof(Settings, max_tokens));
  // Only times show what was left out, and where to go on.
  if (!w->how.timed && (loops || unfinished || window_is_sparse(&w->window))) {
    w->how.timed = true;
    return (!loops || warn(hearing, "the model repeated itself, and tried again", error)) &&
           advance(hearing, 0, error);
  }
  if (!w->tries) w->first_try = call;
  if (!loops && !w->tries) return accept(hearing, call, error);
  if (!loops && is_credible(w, call))
    return warn(hearing, "the model repeated itself, and tried again", error) &&
           accept(hearing, call, error);
  return ++w->tries <= MOST_TRIES ? decode(hearing, error) : give_up(hearing, error);
}

static bool resume(Hearing *hearing, Call *call, Error *error) {
  Whisper *w = hearing->own;
  if (call->request.kind == REQUEST_ALIGN) return time_words(hearing, &call->request, error);
  if (w->how.only_language) {
    take_language(hearing, call);
    return decode(hearing, error);
  }
  look_at(w, call);
  return (hearing->task->job->wishes.raw ? accept : judge)(hearing, call, error);
}

const Recogniser WHISPER = {LOG_MEL_RATE, sizeof(Whisper), whisper_check, begin, resume, release};
