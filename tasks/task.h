// One call of a user, as a state machine over the engine's requests. What differs between
// translating, scoring and the rest is a TaskKind.
#pragma once

#include "media/file.h"
#include "tasks/job.h"
#include "tasks/values.h"

typedef struct xfrun_task Task;

// A request that a task has made, with the ids that it points to. The task owns it.
typedef struct Call {
  Request request;  // its `user` is this call
  Tokens input, target;
  Task *task;
  void *owner;  // this and the next are the kind's
  int index;
  bool optional;  // if it fails, the task does not
  bool running;
  struct Call *next, **link, *next_unsent;
} Call;

// What a task was given. A text that is absent has NULL bytes.
typedef struct {
  Slice text, given;  // `given` is the text before it was cleaned
  Slice second;       // "target" or "text_pair"
  bool has_text, has_ids;
  bool is_line;  // of a file, where an empty one asks for nothing
  Tokens ids;
  Slice messages, tools;  // JSON
  bool streams, wants_best, wants_links;
  // For a job that reads files: "path" or "file", or else "samples". None is as an empty line.
  MediaSource source;
  const xfrun_value *samples;
  double start, end;  // of a recording's part, in seconds; 0 and infinity for the whole
  int threads;        // that may share the work of `begin`
} Input;

struct TaskKind {
  const char *name;
  const char *second;  // the name of its second text, or NULL
  bool searches;
  size_t size;  // of Task.state, which starts zeroed
  // Once for a job: fails if the model or the settings do not suit this kind.
  bool (*check)(Job *, Error *);
  // On any thread. It makes the first calls, or none if the result is known already.
  bool (*begin)(Task *, Input *, Error *);
  // Optional. On the engine's thread, when a call has ended, so it is kept short. It may make more.
  bool (*resume)(Task *, Call *, Error *);
  // On any thread, once all calls have ended. It adds the fields of the result.
  bool (*read)(Task *, Values *, Error *);
  // Optional: extends the text to as much of the result's as can no longer change. The engine's
  // thread may be running, so it reads only the job and `reported`.
  bool (*read_so_far)(Task *, Text *, Error *);
  // Optional: frees what the state points to.
  void (*end)(Task *);
};

extern const TaskKind TASK_TRANSLATE, TASK_GENERATE, TASK_CHAT, TASK_SCORE, TASK_EMBED,
    TASK_CLASSIFY, TASK_TOKENIZE, TASK_DETOKENIZE, TASK_TRANSCRIBE;

typedef struct {
  int64_t input_tokens, output_tokens, unknown_tokens;
  double logprob;                // of what was scored
  double seconds, seconds_done;  // of a recording
  bool blank, split, truncated, cut_short, warned;
} Usage;

// What a streaming call has reported. It is a copy, since another thread may read it during a step.
typedef struct {
  pthread_mutex_t lock;
  Request request;  // as it was at its first token; only its input, settings and limits are read
  Tokens ids;
  Tokens taken;  // the reader's copy, which `so_far` stands for
} Reported;

struct xfrun_task {
  const TaskKind *kind;
  const Job *job;
  Job *own_job;  // `job`, if the task has settings of its own
  void *state, *user;
  uint64_t stream;  // of its random numbers
  int tenant;
  Usage usage;
  bool reports;  // it has an event whenever a call ends

  Call *calls, *unsent, **unsent_end;
  int open_calls;  // made and not yet ended
  enum { TASK_NEW, TASK_RUNNING, TASK_DONE, TASK_READ } stage;
  Task *next_ended;
  Fault fault;
  char *failure;  // NULL with a fault: there was no memory for it
  Values result;
  Reported reported;
  Text so_far;
  xfrun_value so_far_value;
};

// A new call with the job's settings. The caller fills in its tokens, which become the request's
// input and target unless it has its own. It starts once `begin` or `resume` has returned.
Call *task_call(Task *, RequestKind, Error *);
// The same for the model's exact input, which it takes over and counts.
Call *task_call_with(Task *, RequestKind, Tokens *input, Error *);
// Frees a call that has ended, before the task's own end would.
void task_drop_call(Call *);

// For a kind that makes one call at most: its request, or an empty one.
static inline const Request *task_only_request(const Task *task) {
  static const Request NONE;
  return task->calls ? &task->calls->request : &NONE;
}

// From `begin`: forgets the calls made so far, and what they counted.
void task_start_again(Task *);

// Keeps the first failure.
void task_fail(Task *, const Error *);

// Whether there is nothing in the input for a model to work on.
bool input_is_blank(const Input *);
// Gives the ids, or the text's tokens, whatever their number.
bool task_encode(Task *, Input *, bool spans, Tokens *, Error *);
// The same for a pair, or else that. Of a pair, it keeps at most `limit` tokens.
bool task_encode_pair(Task *, Input *, int limit, Tokens *, Error *);
// Truncates an input that is too long, or fails, as the job says.
bool task_apply_limit(Task *, Tokens *, Error *);

// input.c: finds the named items. The texts may then lie in `cleaned`, which the caller frees, as
// it does the ids.
bool input_read(const Job *, const xfrun_value *all, Input *, Text cleaned[2], Error *);
