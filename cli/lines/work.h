// What a command is to do with each line, settled once from the options and the model. Every thread
// may read it.
#pragma once

#include "cli/files/formats.h"
#include "cli/options.h"

#include <jansson.h>
#include <pthread.h>

// The names of record fields that did nothing.
typedef struct {
  pthread_mutex_t lock;
  json_t *names;  // an object's keys
} Ignored;

typedef struct {
  const Options *options;
  Format input_format, output_format;
  bool gzip_output;
  bool takes_ids, takes_pairs, chats;
  bool verbatim;  // the result of a single argument, which is written unescaped
  bool streams;   // and as it comes
  bool to_terminal;

  xfrun_model *model;
  xfrun_job *job;
  bool reads_files;  // its lines name recordings or pictures
  bool searches, writes_text, keeps_layout, has_languages;
  int vector_width;
  Ignored *ignored;
} Work;

// Chooses the formats and checks all that can be checked without the model.
bool work_begin(Work *, const Options *, Error *);
bool work_set_model(Work *, xfrun_model *, Error *);
void work_end(Work *);

double work_fact(const Work *, const char *name);
