// transcribe: the words of a recording. The model's recogniser does the work.
#include "tasks/speech/ctc_settings.h"
#include "tasks/speech/recogniser.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

enum { MOST_THREADS = 16 };

static const Recogniser *recogniser_of(const Model *model) {
  if (model_is_ctc(&model->spec)) return &CTC;
  return model->spec.encoder.input == INPUT_AUDIO ? &WHISPER : NULL;
}

bool model_hears(const Model *model) { return recogniser_of(model) != NULL; }

static bool check(Job *job, Error *error) {
  job->reads_files = true;
  return (model_is_ctc(&job->model->spec) || ctc_refuse_wishes(job, error)) &&
         recogniser_of(job->model)->check(job, error);
}

static Audio *open_audio(const Input *input, int rate, Error *error) {
  if (input->samples) return audio_of_samples(input->samples->floats, input->samples->count, error);
  return audio_open(input->source, rate, error);
}

static bool begin(Task *task, Input *input, Error *error) {
  task->usage.blank = input_is_blank(input);
  if (task->usage.blank) return true;
  Hearing *hearing = task->state;
  const Recogniser *recogniser = recogniser_of(task->job->model);
  *hearing = (Hearing){task, recogniser, open_audio(input, recogniser->rate, error),
                       MAX(MIN(input->threads, MOST_THREADS), 1)};
  if (!hearing->audio) return false;
  if (!task->job->wishes.raw) audio_mend_polarity(hearing->audio);
  bool is_part = input->start != 0 || input->end != INFINITY;
  if (is_part && !audio_choose_part(hearing->audio, input->start, input->end, error)) return false;
  audio_limit(hearing->audio, (int64_t)task->job->wishes.max_seconds, recogniser->rate);
  task->reports = input->streams;
  hearing->own = calloc(1, recogniser->size);
  return hearing->own ? recogniser->begin(hearing, error) : FAIL_MEMORY(error);
}

static bool resume(Task *task, Call *call, Error *error) {
  Hearing *hearing = task->state;
  pthread_mutex_lock(&task->reported.lock);
  bool ok = hearing->recogniser->resume(hearing, call, error);
  pthread_mutex_unlock(&task->reported.lock);
  return ok;
}

static bool read_result(Task *task, Values *values, Error *error) {
  (void)error;
  const Transcript *transcript = &((Hearing *)task->state)->transcript;
  task->usage.output_tokens = transcript->ids.count;
  task->usage.warned = transcript->warnings.length > 0;
  values_number(values, "duration", task->usage.seconds);
  transcript_read(transcript, task->job->writes_text, task->job->wishes.timestamps, values);
  return true;
}

// It holds back what the end of the text would lose: spaces, and half a character.
static bool read_so_far(Task *task, Text *text, Error *error) {
  pthread_mutex_lock(&task->reported.lock);
  Slice all = text_slice(&((Hearing *)task->state)->transcript.text);
  while (all.length && (all.bytes[all.length - 1] & 0x80)) {
    size_t start = all.length - 1;
    while (start && all.length - start < 4 && utf8_continues(all.bytes[start])) start--;
    if (utf8_is_valid((Slice){all.bytes + start, all.length - start})) break;
    all.length--;
  }
  text->length = 0;
  bool ok = text_add_repaired(text, transcript_trim(all), error);
  pthread_mutex_unlock(&task->reported.lock);
  return ok;
}

static void end(Task *task) {
  Hearing *hearing = task->state;
  if (hearing->own) hearing->recogniser->end(hearing);
  free(hearing->own);
  audio_close(hearing->audio);
  transcript_free(&hearing->transcript);
}

const TaskKind TASK_TRANSCRIBE = {"transcribe", NULL,   true,        sizeof(Hearing), check,
                                  begin,        resume, read_result, read_so_far,     end};
