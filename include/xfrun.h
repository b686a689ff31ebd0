/* libxfrun: runs transformer models on a GPU or the CPU. docs/library.md has examples.
 *
 *   model    weights and tokenizer, on the host         share it between threads
 *   job      a kind of work, with its settings          share it between threads
 *   engine   the model on one device                    one thread at a time
 *   task     one input of a job, and then its result    one thread at a time
 *
 * Each must outlive those made from it. Settings, inputs and results go by name, so that a new one
 * changes nothing here. The library never prints, exits or handles a signal. */
#ifndef XFRUN_H
#define XFRUN_H

#include "xfrun_error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define XFRUN_VERSION "0.1.0"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct xfrun_settings xfrun_settings;
typedef struct xfrun_model xfrun_model;
typedef struct xfrun_job xfrun_job;
typedef struct xfrun_engine xfrun_engine;
typedef struct xfrun_task xfrun_task;
typedef struct xfrun_document xfrun_document;

/* Values: inputs and results are trees of these, shaped like JSON. */

typedef enum {
  XFRUN_NULL,
  XFRUN_FLAG, /* these three are in `number` */
  XFRUN_INTEGER,
  XFRUN_NUMBER,
  XFRUN_TEXT, /* `count` bytes of UTF-8; in a result, a NUL follows them */
  XFRUN_IDS,
  XFRUN_FLOATS,
  XFRUN_LIST,  /* `count` items without names */
  XFRUN_RECORD /* `count` items with names */
} xfrun_type;

typedef struct xfrun_value {
  const char *name;
  xfrun_type type;
  size_t count;
  union {
    double number;
    const char *text;
    const int32_t *ids;
    const float *floats;
    const struct xfrun_value *items;
  };
} xfrun_value;

/* A record's item, or NULL if it has none of that name, or of that type. */
const xfrun_value *xfrun_get(const xfrun_value *record, const char *name);
const char *xfrun_get_text(const xfrun_value *record, const char *name);
double xfrun_get_number(const xfrun_value *record, const char *name, double absent);
/* An item for an input. It borrows both strings. */
xfrun_value xfrun_text(const char *name, const char *text);

/* Settings: the command line's options, with underscores. Whatever takes them reads those that
 * concern it and keeps no pointer to them, and takes NULL for none. */

xfrun_settings *xfrun_settings_create(xfrun_error *);
void xfrun_settings_free(xfrun_settings *);
/* `value` is as on a command line, and "true" or "false" for a flag. For a list such as `stop`,
 * each call adds an item, and NULL leaves it empty. */
bool xfrun_set(xfrun_settings *, const char *name, const char *value, xfrun_error *);
/* The proper name of a search or sampling setting that a user has typed in any letter case, or as
 * transformers or OpenAI name it; else NULL. `type` says what it takes: a number, a text, a list
 * of texts, or a flag or word. */
const char *xfrun_search_setting(const char *typed, xfrun_type *type);

/* Models. */

typedef enum {
  XFRUN_NOTE,
  XFRUN_WARNING,
  XFRUN_PROGRESS /* of a download; `fraction` is negative while its size is unknown */
} xfrun_news;
typedef void xfrun_listener(void *context, xfrun_news, const char *text, double fraction);
/* The listener hears what happens while a model is opened with these settings. */
void xfrun_listen(xfrun_settings *, xfrun_listener *, void *context);

/* `name` is a weight file, a Hugging Face folder or a hub id. With NULL, `from` and `to` choose an
 * OPUS-MT model. */
xfrun_model *xfrun_model_open(const char *name, const xfrun_settings *, xfrun_error *);
void xfrun_model_close(xfrun_model *);
/* Covers all that decides results, and is the same for every format of one model. */
bool xfrun_model_checksum(const xfrun_model *, uint32_t *sum, xfrun_error *);

/* A list of records: "code", "name", and the flags "from" and "to". It lasts as long as the model.
 */
const xfrun_value *xfrun_model_languages(xfrun_model *, xfrun_error *);
/* What a token adds to an output, as a text. That may be part of a character, and no NUL follows.
 */
bool xfrun_model_token(xfrun_model *, int32_t id, xfrun_value *bytes, xfrun_error *);

/* Engines. */

xfrun_engine *xfrun_engine_open(xfrun_model *, const xfrun_settings *, xfrun_error *);
/* Its unfinished tasks can then only be freed. */
void xfrun_engine_close(xfrun_engine *);
/* Its device and its counts. The record lasts until the next call with this engine. */
const xfrun_value *xfrun_engine_status(xfrun_engine *);

/* For simple programs: does one text, and waits for the result. That lasts until the next
 * xfrun_run with this engine, which must have no other task. */
const xfrun_value *xfrun_run(xfrun_engine *, const char *kind, const char *text,
                             const xfrun_settings *, xfrun_error *);

/* Jobs and tasks: many inputs at once. */

/* `kind`: translate, generate, chat, transcribe, score, embed, classify, tokenize or detokenize. */
xfrun_job *xfrun_job_open(xfrun_model *, const char *kind, const xfrun_settings *, xfrun_error *);
/* The same with further settings on top. It is quick, as it borrows what the first has prepared. */
xfrun_job *xfrun_job_derive(const xfrun_job *, const xfrun_settings *, xfrun_error *);
void xfrun_job_close(xfrun_job *);
/* What the model and the settings come to. */
const xfrun_value *xfrun_job_facts(const xfrun_job *);
/* A job may leave its languages to each task, or have no tokenizer and take only ids. This fails
 * if so, as a text without settings of its own would. */
bool xfrun_job_check_text(const xfrun_job *, xfrun_error *);
/* Fails if an input with a "text_pair" would, for that reason. */
bool xfrun_job_check_pairs(const xfrun_job *, xfrun_error *);
/* Whether the model has languages, and this is the code or name of one, be it the model's or not.
 */
bool xfrun_job_is_language(const xfrun_job *, const char *code);

/* Tokenizes the input, which is `count` named items, and keeps no pointer into it. The settings go
 * on top of the job's. */
xfrun_task *xfrun_task_create(const xfrun_job *, const xfrun_value *input, size_t count,
                              const xfrun_settings *, xfrun_error *);
/* Not between its submission and the event that says it is done. */
void xfrun_task_free(xfrun_task *);
/* A pointer of the caller's own. */
void **xfrun_task_user(xfrun_task *);
/* Before it is submitted; at first it is 0. Tenants share no cached prompts, so none can tell from
 * the time of an answer what another has asked. */
void xfrun_task_set_tenant(xfrun_task *, uint16_t tenant);

typedef struct {
  xfrun_task *task;
  bool done; /* if not, a task that was given "streams" has more text */
} xfrun_event;

/* Tasks that are submitted together run faster, as they are sorted by length. */
void xfrun_submit(xfrun_engine *, xfrun_task *const *tasks, size_t count);
/* The task still ends with its event, and then reads as failed. */
void xfrun_cancel(xfrun_engine *, xfrun_task *);
/* Takes every task a step further. The events last until the next step. False means that the
 * engine as a whole has failed. */
bool xfrun_step(xfrun_engine *, const xfrun_event **events, size_t *count, xfrun_error *);

/* The result of a task that is done, with the fields of a JSON Lines record; it lasts as long as
 * the task. NULL if the task has failed. Tokenizing needs no engine, and is done at once. */
const xfrun_value *xfrun_task_read(xfrun_task *, xfrun_error *);
/* The text of a running task, as far as it can no longer change. It lasts until the next call.
 * One other thread may call this while the engine steps. */
const xfrun_value *xfrun_task_read_so_far(xfrun_task *, xfrun_error *);
/* One of the counts that docs/library.md lists, such as "output_tokens"; 0 for any other name. */
double xfrun_task_count(const xfrun_task *, const char *name);

/* Documents: a file's texts are translated by tasks, and put back between its markup. */

/* The format that a file's name suggests, such as "md"; or NULL. */
const char *xfrun_document_format(const char *path);
/* It reads `from`, `to` and `column`, and keeps no pointer into `bytes`. With `only_reads` it is
 * not to be rendered, and every cell of a column is a text. A NULL format is an error. */
xfrun_document *xfrun_document_open(const char *format, const void *bytes, size_t size,
                                    const xfrun_settings *, xfrun_error *);
void xfrun_document_close(xfrun_document *);
size_t xfrun_document_count(const xfrun_document *);
/* It is named "text", or "phrase" if it only repeats the marked words of another. */
xfrun_value xfrun_document_text(const xfrun_document *, size_t index);
/* Make a task for each text, run it, and hand it back before it is freed. Threads may do so for
 * different texts at once. */
xfrun_task *xfrun_document_task(const xfrun_document *, size_t index, const xfrun_job *,
                                xfrun_error *);
bool xfrun_document_take(xfrun_document *, size_t index, xfrun_task *, xfrun_error *);
/* A Markdown heading that is linked to keeps its old name as an anchor. For links between files,
 * the first lists those that leave a document, such as "install.md#building", up to a NULL. Give
 * "building" to the other document before it is rendered. */
const char *xfrun_document_link(const xfrun_document *, size_t index);
bool xfrun_document_keep_anchor(xfrun_document *, const char *name, xfrun_error *);
/* The bytes of the translated file. They last as long as the document. */
const xfrun_value *xfrun_document_render(xfrun_document *, xfrun_error *);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
