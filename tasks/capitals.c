#include "tasks/capitals.h"

#include "base/list.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_HOLES = 8, CHOICES = MAX_CAPITALS + 1 };

typedef struct Guess {
  Draft *draft;
  Hole hole;
  double scores[CHOICES];
} Guess;

static bool ask_about(Capitals *capitals, Guess *guess, const Call *source, Error *error) {
  Task *task = source->task;
  Text probe = {0};
  bool ok = LIST_APPEND(capitals->guesses, capitals->count, guess, error);
  for (int i = 0; ok && i < guess->hole.count; i++) {
    ok = holes_probe(text_slice(&guess->draft->text), &guess->hole, guess->hole.letters[i], &probe,
                     error);
    capitals->guesses[capitals->count - 1].scores[i] = -INFINITY;
    if (!ok || !probe.length) continue;
    Call *call = task_call(task, REQUEST_SCORE, error);
    ok = call &&
         job_encode_output(task->job, text_slice(&probe), TEXT_TARGET_PREFIX, &call->target, error);
    if (!ok) break;
    call->request.input = source->request.input;
    call->owner = source->owner;
    call->index = (capitals->count - 1) * CHOICES + i;
    call->optional = true;
    capitals->waiting++;
  }
  free(probe.bytes);
  return ok;
}

bool capitals_ask(Capitals *capitals, Draft *draft, const Call *source, Error *error) {
  const Alphabet *alphabet = source->task->job->protector.alphabet;
  Guess guesses[MOST_HOLES];
  int count = 0;
  Hole hole;
  for (size_t at = draft->head; holes_next(alphabet, text_slice(&draft->text), at, &hole);) {
    if (!hole.count || count == MOST_HOLES) {
      draft->flaw = DRAFT_HAS_HOLE;
      return true;
    }
    guesses[count++] = (Guess){.draft = draft, .hole = hole};
    at = hole.at + 1;
  }
  for (int i = 0; i < count; i++)
    if (!ask_about(capitals, &guesses[i], source, error)) return false;
  return true;
}

void capitals_hear(Capitals *capitals, Call *call) {
  const Request *request = &call->request;
  double sum = request->failure ? -INFINITY : 0;
  for (int i = 0; !request->failure && i < request->value_rows * request->value_columns; i++)
    sum += request->values[i];
  capitals->guesses[call->index / CHOICES].scores[call->index % CHOICES] = sum;
  capitals->waiting--;
  task_drop_call(call);
}

// From the last to the first, since filling a hole moves those after it.
bool capitals_fill(Capitals *capitals, Error *error) {
  for (int i = capitals->count - 1; i >= 0; i--) {
    const Guess *guess = &capitals->guesses[i];
    int best = guess->hole.count - 1;  // no letter
    for (int j = 0; j < guess->hole.count; j++)
      if (guess->scores[j] > guess->scores[best]) best = j;
    int32_t letter = guess->hole.letters[best];
    if (!letter)
      guess->draft->flaw = DRAFT_HAS_HOLE;
    else if (!holes_fill(&guess->draft->text, guess->hole.at, letter, error))
      return false;
  }
  return true;
}

void capitals_free(Capitals *capitals) {
  free(capitals->guesses);
  *capitals = (Capitals){0};
}
