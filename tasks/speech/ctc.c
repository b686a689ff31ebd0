// A model of CTC hears a piece at a time. Its frames are searched on the host, and a decoder may
// then choose among the best sequences. Live audio comes in chunks, and a piece ends at a pause.
#include "tasks/speech/ctc_pieces.h"
#include "tasks/speech/ctc_search.h"
#include "tasks/speech/ctc_settings.h"
#include "tasks/speech/ctc_text.h"
#include "tasks/speech/recogniser.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

typedef struct {
  const Model *model;
  CtcWishes wishes;
  CtcPieces pieces;
  bool live;

  // The piece so far.
  int64_t start;      // its first sample
  int frames, quiet;  // the second: blanks at its end
  Text top, rows;     // each frame's TopTokens, and the encoder's output
  Heard past;
  CtcSearch search;
  Tokens units;
  size_t *ends;  // in the text, of the units that have been written
  int written;
} Ctc;

static const TopToken *top_at(const Ctc *c, int frame) {
  return (const TopToken *)(const void *)c->top.bytes + (size_t)frame * c->wishes.width;
}

static bool hear(Hearing *hearing, Features input, Error *error) {
  Ctc *c = hearing->own;
  size_t bytes =
      (size_t)ctc_frames(&c->model->spec.ctc, input.rows) * c->wishes.width * sizeof(TopToken);
  if (!text_reserve(&c->top, bytes + 1, error)) return false;
  Call *call = task_call(hearing->task, c->live ? REQUEST_HEAR_ON : REQUEST_HEAR, error);
  if (!call) return false;
  c->top.length += bytes;
  call->request.features = input;
  call->request.frames = (Frames){c->wishes.width,    (TopToken *)top_at(c, c->frames),
                                  c->wishes.chunk,    c->wishes.left_chunks,
                                  c->wishes.rescores, c->live ? &c->past : NULL};
  return true;
}

static bool hear_chunk(Hearing *hearing, Error *error) {
  Ctc *c = hearing->own;
  if (!ctc_pieces_read_chunk(&c->pieces, hearing->audio, c->wishes.chunk, error)) return false;
  hearing->task->usage.seconds = (double)c->pieces.samples_read / CTC_RATE;
  return hear(hearing, c->pieces.input, error);
}

// Text is reported when a call ends. So one on nothing comes before the wait for more audio.
static bool let_text_out(Hearing *hearing, Error *error) {
  return hear(hearing, (Features){0}, error);
}

static bool begin_piece(Ctc *c, int64_t start, Error *error) {
  c->start = start;
  c->frames = c->quiet = c->written = c->past.count = c->past.position = 0;
  c->top.length = c->rows.length = 0;
  return ctc_search_begin(&c->search, error);
}

static void release(Hearing *hearing) {
  Ctc *c = hearing->own;
  ctc_pieces_free(&c->pieces);
  ctc_search_free(&c->search);
  tokens_free(&c->units);
  free(c->top.bytes);
  free(c->rows.bytes);
  free(c->past.rows);
  free(c->ends);
  memset(c, 0, sizeof *c);
}

static bool begin(Hearing *hearing, Error *error) {
  Ctc *c = hearing->own;
  const Job *job = hearing->task->job;
  const CtcSpec *ctc = &job->model->spec.ctc;
  c->model = job->model;
  c->wishes = ctc_read_wishes(job);
  c->search = (CtcSearch){c->wishes.width, ctc->blank_id};
  c->live = audio_is_live(hearing->audio) && ctc->causal && ctc->bands && c->wishes.chunk &&
            c->wishes.chunk * ctc_frame_seconds(ctc) <= LONGEST_PIECE_SECONDS;
  ctc_pieces_begin(&c->pieces, job->model);
  if (!begin_piece(c, 0, error)) return false;
  if (c->live) return hear_chunk(hearing, error);
  if (!ctc_pieces_read(&c->pieces, hearing->audio, job->wishes.raw, error)) return false;
  audio_close(hearing->audio);
  hearing->audio = NULL;
  hearing->task->usage.seconds = (double)c->pieces.samples_read / CTC_RATE;
  return hear(hearing, c->pieces.input, error);
}

// Writes that prefix, up to so many units.
static bool write_units(Hearing *hearing, int prefix, int most, Error *error) {
  Ctc *c = hearing->own;
  Transcript *t = &hearing->transcript;
  c->units.count = 0;
  if (!ctc_search_read(&c->search, prefix, &c->units, error)) return false;
  size_t *ends = realloc(c->ends, ((size_t)c->units.count + 1) * sizeof *ends);
  if (!ends) return FAIL_MEMORY(error);
  c->ends = ends;
  if (!c->written) ends[0] = t->text.length;
  for (; c->written < MIN(c->units.count, most); ends[++c->written] = t->text.length)
    if (!ctc_write(t, c->model, c->units.ids[c->written], c->written == 0, error)) return false;
  return true;
}

static bool time_units(Hearing *hearing, Error *error) {
  Ctc *c = hearing->own;
  double start = (double)c->start / CTC_RATE, frame = ctc_frame_seconds(&c->model->spec.ctc);
  FrameSpan *spans = calloc((size_t)c->units.count + 1, sizeof *spans);
  if (!spans) return FAIL_MEMORY(error);
  bool ok = ctc_align(&c->search, top_at(c, 0), c->frames, tokens_ids(&c->units), spans, error);
  for (int i = 0; ok && i < c->units.count; i++)
    ok = ctc_time(&hearing->transcript,
                  (TimedText){start + spans[i].first * frame, start + spans[i].end * frame,
                              c->ends[i], c->ends[i + 1]},
                  error);
  free(spans);
  return ok;
}

static bool end_piece(Hearing *hearing, int prefix, Error *error) {
  Ctc *c = hearing->own;
  bool timed = hearing->task->job->wishes.timestamps;
  if (!write_units(hearing, prefix, INT32_MAX, error) || (timed && !time_units(hearing, error)) ||
      !begin_piece(c, c->pieces.end, error))
    return false;
  if (c->live && !c->pieces.ended) return let_text_out(hearing, error);
  if (ctc_pieces_remain(&c->pieces))
    return ctc_pieces_next(&c->pieces, error) && hear(hearing, c->pieces.input, error);
  release(hearing);
  return !timed || ctc_make_segments(&hearing->transcript, error);
}

static bool rescore(Hearing *hearing, Error *error) {
  Ctc *c = hearing->own;
  Call *call = task_call(hearing->task, REQUEST_RESCORE, error);
  if (!call) return false;
  call->request.features = (Features){(const float *)(const void *)c->rows.bytes, c->frames,
                                      c->model->spec.encoder.width};
  call->request.frames.reverses = c->wishes.reverse_weight > 0;
  for (int i = 0; i < c->search.count; i++)
    if (!ctc_search_read(&c->search, i, &call->target, error) ||
        !tokens_append(&call->target, -1, error))
      return false;
  return true;
}

static int best_rescored(const Ctc *c, const Request *scored) {
  int best = 0;
  double highest = -INFINITY, reverse = c->wishes.reverse_weight;
  for (int i = 0; i < scored->value_rows; i++) {
    const float *own = scored->values + (size_t)i * scored->value_columns;
    double score = (1 - reverse) * own[0] + (reverse > 0 ? reverse * own[1] : 0) +
                   c->wishes.ctc_weight * ctc_search_logprob(&c->search, i);
    if (score > highest) highest = score, best = i;
  }
  return best;
}

// The longer a live piece has become, the shorter the pause that ends it.
static bool has_paused(const Hearing *hearing) {
  const Ctc *c = hearing->own;
  double frame = ctc_frame_seconds(&c->model->spec.ctc);
  double length = c->frames * frame, quiet = c->quiet * frame;
  if (hearing->task->job->wishes.raw) return false;
  return (quiet >= 1 && (c->quiet < c->frames || length >= 5)) || (quiet >= 0.3 && length >= 20) ||
         length >= LONGEST_PIECE_SECONDS;
}

static bool take_frames(Hearing *hearing, const Request *heard, Error *error) {
  Ctc *c = hearing->own;
  int frames = ctc_frames(&c->model->spec.ctc, heard->features.rows);
  size_t floats = (size_t)heard->value_rows * (size_t)heard->value_columns;
  if (!ctc_search_advance(&c->search, top_at(c, c->frames), frames, error) ||
      (floats && !text_add(&c->rows, heard->values, floats * sizeof(float), error)))
    return false;
  for (; frames > 0; frames--)
    c->quiet = top_at(c, c->frames++)->token == c->search.blank_id ? c->quiet + 1 : 0;
  hearing->task->usage.seconds_done = (double)c->pieces.end / CTC_RATE;
  if (c->live && !c->pieces.ended && !has_paused(hearing))
    return write_units(hearing, 0, ctc_search_settled(&c->search), error) &&
           let_text_out(hearing, error);
  return c->wishes.rescores && c->search.count > 1 ? rescore(hearing, error)
                                                   : end_piece(hearing, 0, error);
}

static bool resume(Hearing *hearing, Call *call, Error *error) {
  const Request *request = &call->request;
  bool ok = request->kind == REQUEST_RESCORE
                ? end_piece(hearing, best_rescored(hearing->own, request), error)
            : request->features.values ? take_frames(hearing, request, error)
                                       : hear_chunk(hearing, error);
  task_drop_call(call);
  return ok;
}

const Recogniser CTC = {CTC_RATE, sizeof(Ctc), ctc_check_job, begin, resume, release};
