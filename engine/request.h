// One piece of work for an engine, in ids, and its results.
#pragma once

#include "engine/features.h"
#include "engine/guide.h"
#include "engine/hearing.h"
#include "engine/model/model.h"

typedef enum {
  REQUEST_GENERATE,
  REQUEST_SCORE,
  REQUEST_EMBED,
  REQUEST_CLASSIFY,
  REQUEST_ALIGN,
  // For a model of CTC: a whole input, the next chunks of one, and the scores of candidates.
  REQUEST_HEAR,
  REQUEST_HEAR_ON,
  REQUEST_RESCORE,
} RequestKind;

static inline bool request_is_ctc(RequestKind kind) { return kind >= REQUEST_HEAR; }

typedef struct {
  int32_t *ids;  // without the prompt, start token or target prefix; with the end token, if any
  int count;
  float logprob;  // the model's own, before any penalty or forcing
  float score;    // what beam search ranked by; without beams, logprob
  Finish finish;
  // [count][top_logprobs]: the model's own likeliest tokens at each place, best first; or NULL.
  // A token of -1 pads a vocabulary that has fewer.
  TopToken *top;
  float *logprobs;  // with `top`: of each of its own tokens
} Hypothesis;

// What one request takes. For a lane's capacity: the most that any one request may take.
typedef struct {
  int source;                            // encoder tokens
  int prompt;                            // decoder tokens that go through a packed pass
  int max_length;                        // of the decoder's sequence
  int pages;                             // of the cache, if it runs to max_length
  int list, keep, tops;                  // as the strides of kernels/search.h
  int samples, reweighs, stops, guided;  // 0 or 1
} Need;

// The engine's notes on a request.
typedef struct {
  struct Request *previous, *next;  // in its queue
  struct Lane *lane;                // NULL unless it is waiting or running
  int slot;                         // -1 while it waits
  int64_t number;                   // in the order of submission
  Need need;
  int min_length;
  int reached;       // the most tokens that it had when it had to give up its memory
  int common_pages;  // of its prompt and that of the request before it in the queue
} Ticket;

// Starts zeroed. The caller owns it and all that it points to, and leaves them alone from
// engine_submit until its EVENT_DONE.
typedef struct Request {
  RequestKind kind;
  IdList input;           // the encoder's input, or the prompt of a model without one
  Features features;      // in its place, for an encoder of audio
  const uint8_t *pixels;  // for a model of images: the bytes of each patch token in `input`
  // REQUEST_GENERATE: a target prefix, which follows the start token or the prompt.
  // REQUEST_SCORE: the tokens to score. Without an encoder they follow `input`; if there are none,
  // `input` itself is scored from its second token. REQUEST_ALIGN: a translation of `input`.
  // REQUEST_RESCORE: candidates, each closed by -1; `features` is then the encoder's output.
  IdList target;
  Frames frames;  // for a model of CTC
  // To embed or classify, if model_has_segments: where in `input` the second starts; 0: nowhere.
  int second_segment;
  const Settings *settings;  // NULL: the model's. Scoring takes only the start token from them.
  Guide *guide;              // REQUEST_GENERATE: its own, or NULL
  uint64_t stream;           // draws depend on this, the seed and the step alone
  int tenant;                // it shares cached prompts only with requests of the same
  bool streams;              // report tokens as they come; beams and several samples never do
  bool urgent;               // it goes to the front of its queue, as suits a second try
  Pooling pooling;           // REQUEST_EMBED
  bool normalize;
  TopToken *best;  // REQUEST_SCORE, optional: gets the likeliest token in each scored one's place
  void *user;

  // Results, freed by request_clear.
  const char *failure;  // why this request alone failed, or NULL
  Fault fault;
  bool cancelled;
  IdList streamed;         // all tokens reported so far
  Hypothesis *hypotheses;  // REQUEST_GENERATE: up to n_best; beams best first, samples as drawn
  int hypothesis_count;
  float silence;  // with SpeechRules: the probability that there was no speech
  // REQUEST_SCORE: a row with each token's log-probability. REQUEST_EMBED: one vector, or one for
  // each input token. REQUEST_CLASSIFY: the logits, of the sequence or of each token.
  // REQUEST_ALIGN: for each token of the target, how much it attends to each of the input; with
  // alignment heads, to each of the encoder's positions for one head after the other.
  // REQUEST_RESCORE: each candidate's log-probability, by each decoder that was asked for.
  float *values;
  int value_rows, value_columns;
  int32_t *tags;  // REQUEST_CLASSIFY: each row's best label, or the CRF's; -1 at a masked token

  Ticket ticket;  // the engine's
} Request;

void request_clear(Request *);

// Whether the model can do this kind at all. If not, the fault is FAULT_USAGE.
bool request_kind_check(const Model *, RequestKind, Error *);

static inline bool request_head_reads_decoder(const ModelSpec *spec, RequestKind kind) {
  return kind == REQUEST_CLASSIFY && spec->head == HEAD_SEQUENCE && stack_exists(&spec->decoder);
}

// The tokens that a submitted request writes before an end token or a stop string counts.
static inline int request_least_tokens(const Request *request) {
  return request->ticket.min_length - request->ticket.need.prompt - 1;
}
