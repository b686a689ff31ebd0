// From the items that a caller names to an Input, and from that to the model's tokens.
#include "tasks/ids.h"
#include "tasks/task.h"
#include "text/compose.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

static bool find_text(const xfrun_value *all, const char *name, Slice *text, Error *error) {
  const xfrun_value *value = name ? xfrun_get(all, name) : NULL;
  if (!value) return true;
  if (value->type != XFRUN_TEXT) return FAIL_USAGE(error, "\"%s\" must be a text", name);
  *text = (Slice){value->count ? value->text : "", value->count};
  return utf8_is_valid(*text) || FAIL(error, "\"%s\" is not UTF-8", name);
}

static bool find_ids(const xfrun_value *all, const char *name, IdList *ids, Error *error) {
  const xfrun_value *value = xfrun_get(all, name);
  if (!value) return true;
  if (value->type != XFRUN_IDS || value->count > INT32_MAX)
    return FAIL_USAGE(error, "\"%s\" must be ids", name);
  static const int32_t NONE = 0;
  *ids = (IdList){value->count ? value->ids : &NONE, (int)value->count};
  return true;
}

// A tab at the end of a line stands before an empty column, which a translation keeps.
static bool clean(const Job *job, Slice *line, Text *cleaned, Error *error) {
  if (job->wishes.raw) return true;
  size_t length = utf8_trim_end(*line).length;
  const char *tab =
      job->keeps_layout ? memrchr(line->bytes + length, '\t', line->length - length) : NULL;
  line->length = tab ? (size_t)(tab + 1 - line->bytes) : length;
  if (job->keeps_layout || compose_is_needless(*line)) return true;
  if (!compose_add(cleaned, *line, error)) return false;
  *line = text_slice(cleaned);
  return true;
}

// As transformers' tokenizers give them: a 0 for each id of the first text, then ones.
static bool read_segments(const xfrun_value *all, Tokens *ids, Error *error) {
  IdList types = {0};
  if (!find_ids(all, "token_type_ids", &types, error)) return false;
  if (!types.ids) return true;
  int zeros = 0;
  bool sound = types.count == ids->count;
  for (int i = 0; sound && i < types.count; i++) {
    zeros += zeros == i && types.ids[i] == 0;
    sound = zeros && types.ids[i] == (i >= zeros);
  }
  ids->second_segment = zeros < ids->count ? zeros : 0;
  return sound ||
         FAIL(error, "\"token_type_ids\" must have an entry for each id: zeros, then ones");
}

static bool read_ids(const Job *job, const xfrun_value *all, Input *input, Error *error) {
  IdList ids = {0};
  if (!find_ids(all, "ids", &ids, error)) return false;
  int vocabulary = model_input_vocabulary(job->model);
  bool decodes = job->kind == &TASK_DETOKENIZE;
  if (decodes)
    vocabulary = MAX(model_output_vocabulary(job->model), tokenizer_size(job->tokenizer));
  input->has_ids = ids.ids || job->wishes.ids || decodes;
  if (!input->has_ids) return true;
  input->has_text = false;
  if (!ids.ids) return ids_parse(utf8_trim_end(input->text), vocabulary, &input->ids, error);
  return ids_append(ids, vocabulary, &input->ids, error) && read_segments(all, &input->ids, error);
}

static bool read_second(const Job *job, const xfrun_value *all, Input *input, Text *cleaned,
                        Error *error) {
  if (!job->kind->second) return true;
  if (!find_text(all, "second_line", &input->second, error)) return false;
  if (input->second.bytes) return clean(job, &input->second, cleaned, error);
  return find_text(all, job->kind->second, &input->second, error);
}

// A path has a name of its own, so that no text is ever taken for one.
static bool read_source(const xfrun_value *all, Input *input, Text *path, Error *error) {
  const xfrun_value *named = xfrun_get(all, "path"), *file = xfrun_get(all, "file");
  input->samples = xfrun_get(all, "samples");
  input->start = xfrun_get_number(all, "start", 0);
  input->end = xfrun_get_number(all, "end", INFINITY);
  input->threads = (int)MAX(MIN(xfrun_get_number(all, "threads", 1), 1024), 1);
  if (input->samples)
    return input->samples->type == XFRUN_FLOATS || FAIL_USAGE(error, "\"samples\" must be floats");
  const xfrun_value *given = file ? file : named;
  if (!given || given->type != XFRUN_TEXT)
    return FAIL_USAGE(error, "this model reads files, and the input has no \"path\" or \"file\"");
  if (file)
    input->source.bytes = (Bytes){(const uint8_t *)(file->count ? file->text : ""), file->count};
  if (file || !named->count) return true;
  if (memchr(named->text, 0, named->count)) return FAIL(error, "a path cannot hold a NUL");
  if (!text_add(path, named->text, named->count, error)) return false;
  input->source.path = path->bytes;
  return true;
}

bool input_read(const Job *job, const xfrun_value *all, Input *input, Text cleaned[2],
                Error *error) {
  *input = (Input){.is_line = xfrun_get(all, "line"),
                   .streams = xfrun_get_number(all, "streams", 0),
                   .wants_best = xfrun_get_number(all, "best", 0),
                   .wants_links = xfrun_get_number(all, "links", 0)};
  if (job->reads_files) return read_source(all, input, &cleaned[0], error);
  if (!find_text(all, input->is_line ? "line" : "text", &input->given, error) ||
      !find_text(all, "messages", &input->messages, error) ||
      !find_text(all, "tools", &input->tools, error))
    return false;
  input->text = input->given;
  input->has_text = input->text.bytes;
  if (!input->has_text && !xfrun_get(all, "ids") && !(job->chat && input->messages.bytes))
    return FAIL_USAGE(error, "the input has no \"text\", \"ids\" or, for chat, \"messages\"");
  return (!input->is_line || !input->text.bytes || clean(job, &input->text, &cleaned[0], error)) &&
         read_ids(job, all, input, error) && read_second(job, all, input, &cleaned[1], error);
}

bool input_is_blank(const Input *input) {
  if (input->source.path || input->source.bytes.data || input->samples) return false;
  if (input->has_ids) return !input->ids.count;
  return input->is_line ? !input->text.length : !utf8_trim_end(input->text).length;
}

bool task_encode(Task *task, Input *input, bool spans, Tokens *tokens, Error *error) {
  const Job *job = task->job;
  if (!input->has_ids)
    return xfrun_job_check_text(job, error) && job_encode(job, input->text, spans, tokens, error);
  *tokens = input->ids;
  input->ids = (Tokens){0};
  // Ids may do without languages, but not with half of them.
  bool half = job->no_direction && (job->wishes.from || job->wishes.to);
  return !half || FAIL_USAGE(error, "%s", job->no_direction);
}

static bool refuse_length(const Job *job, int count, Error *error) {
  return FAIL(error, "%d tokens are more than the limit of %d%s", count, job->input_limit,
              job->long_lines == LONG_TRUNCATE || job->chat
                  ? ""
                  : "; see `long_lines` and `max_input_tokens`");
}

bool xfrun_job_check_pairs(const Job *job, Error *error) {
  if (job->tags_tokens) return FAIL_USAGE(error, "a model that tags tokens takes no pairs");
  return xfrun_job_check_text(job, error) && tokenizer_check_pairs(job->tokenizer, error);
}

bool task_encode_pair(Task *task, Input *input, int limit, Tokens *tokens, Error *error) {
  const Job *job = task->job;
  if (!input->second.bytes) return task_encode(task, input, job->tags_tokens, tokens, error);
  if (input->has_ids) return FAIL_USAGE(error, "a pair is two texts, and does not go with ids");
  bool is_hypothesis = job->wishes.labels.size > 0;  // cut short, it would lose its label
  int dropped = 0;
  Text first = {0};
  bool ok = xfrun_job_check_pairs(job, error) &&
            text_add_string(&first, job->wishes.prefix ? job->wishes.prefix : "", error) &&
            text_add(&first, input->text.bytes, input->text.length, error) &&
            tokenizer_encode_pair(job->tokenizer, text_slice(&first), input->second, limit,
                                  is_hypothesis, tokens, &dropped, error);
  free(first.bytes);
  if (ok && dropped && job->long_lines != LONG_TRUNCATE)
    return refuse_length(job, tokens->count + dropped, error);
  task->usage.truncated = dropped > 0;
  return ok;
}

bool task_apply_limit(Task *task, Tokens *tokens, Error *error) {
  const Job *job = task->job;
  int limit = job->input_limit;
  if (tokens->count <= limit) return true;
  // In ids, nothing says where the two texts of a pair end.
  if (job->long_lines != LONG_TRUNCATE || tokens->opening + tokens->closing >= limit ||
      tokens->second_segment)
    return refuse_length(job, tokens->count, error);
  task->usage.truncated = true;
  tokens_truncate(tokens, limit);
  return true;
}
