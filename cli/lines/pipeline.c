#include "cli/lines/pipeline.h"

#include <time.h>

enum { WRITER_WAIT_NANOSECONDS = 100000000, NANOSECONDS = 1000000000 };

void pipeline_init(Pipeline *pipeline, const Work *work) {
  *pipeline = (Pipeline){.work = work,
                         .first_line = 1,
                         .last_line = INT64_MAX,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .changed = PTHREAD_COND_INITIALIZER};
}

void pipeline_free(Pipeline *pipeline) {
  for (int i = 0; i < MAX_WINDOWS; i++) window_free(pipeline->windows[i]);
}

static void unlock_and_tell(Pipeline *pipeline) {
  pthread_cond_broadcast(&pipeline->changed);
  pthread_mutex_unlock(&pipeline->lock);
}

void pipeline_stop(Pipeline *pipeline, const Error *error) {
  pthread_mutex_lock(&pipeline->lock);
  if (!pipeline->stopped) pipeline->error = *error;
  pipeline->stopped = true;
  unlock_and_tell(pipeline);
}

static bool has_room(const Pipeline *pipeline) {
  enum { WAITING_WINDOWS = 2 };  // for each replica
  int64_t replicas = pipeline->replica_count ? pipeline->replica_count : 1;
  return pipeline->windows_read - pipeline->windows_taken < WAITING_WINDOWS * replicas &&
         pipeline->windows_read - pipeline->windows_written <
             pipeline->replica_windows * replicas + SPARE_WINDOWS;
}

bool pipeline_wait_for_room(Pipeline *pipeline) {
  pthread_mutex_lock(&pipeline->lock);
  while (!pipeline->stopped && !has_room(pipeline))
    pthread_cond_wait(&pipeline->changed, &pipeline->lock);
  pthread_mutex_unlock(&pipeline->lock);
  return !pipeline->stopped;
}

void pipeline_add(Pipeline *pipeline, Window *window) {
  pthread_mutex_lock(&pipeline->lock);
  int64_t slot = pipeline->windows_read++ % MAX_WINDOWS;
  pipeline->windows[slot] = window;
  pipeline->finished[slot] = !pipeline->replica_count;
  pipeline->windows_taken += !pipeline->replica_count;
  unlock_and_tell(pipeline);
}

void pipeline_end_input(Pipeline *pipeline) {
  pthread_mutex_lock(&pipeline->lock);
  pipeline->input_ended = true;
  unlock_and_tell(pipeline);
}

static ReadResult look_for(const Pipeline *pipeline, int64_t index, Window **window) {
  if (pipeline->stopped) return READ_END;
  if (index >= pipeline->windows_read) return pipeline->input_ended ? READ_END : READ_NOTHING_YET;
  *window = pipeline->windows[index % MAX_WINDOWS];
  return READ_SOME;
}

ReadResult pipeline_take(Pipeline *pipeline, int64_t index, bool wait, Window **window) {
  pthread_mutex_lock(&pipeline->lock);
  ReadResult result;
  while ((result = look_for(pipeline, index, window)) == READ_NOTHING_YET && wait)
    pthread_cond_wait(&pipeline->changed, &pipeline->lock);
  pipeline->windows_taken += result == READ_SOME;
  unlock_and_tell(pipeline);
  return result;
}

void pipeline_finish(Pipeline *pipeline, int64_t index) {
  pthread_mutex_lock(&pipeline->lock);
  pipeline->finished[index % MAX_WINDOWS] = true;
  unlock_and_tell(pipeline);
}

ReadResult pipeline_oldest(Pipeline *pipeline, Window **window) {
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_nsec += WRITER_WAIT_NANOSECONDS;
  until.tv_sec += until.tv_nsec / NANOSECONDS;
  until.tv_nsec %= NANOSECONDS;
  pthread_mutex_lock(&pipeline->lock);
  int64_t index = pipeline->windows_written;
  ReadResult result;
  do {
    result = look_for(pipeline, index, window);
    if (result == READ_SOME && !pipeline->finished[index % MAX_WINDOWS]) result = READ_NOTHING_YET;
  } while (result == READ_NOTHING_YET &&
           pthread_cond_timedwait(&pipeline->changed, &pipeline->lock, &until) == 0);
  pthread_mutex_unlock(&pipeline->lock);
  return result;
}

// Freeing a window takes longer than writing it, and the last ones make room for nothing.
void pipeline_drop_oldest(Pipeline *pipeline) {
  Window **oldest = &pipeline->windows[pipeline->windows_written % MAX_WINDOWS];
  if (!pipeline->input_ended) {
    window_free(*oldest);
    *oldest = NULL;
  }
  pthread_mutex_lock(&pipeline->lock);
  pipeline->windows_written++;
  unlock_and_tell(pipeline);
}
