// Decides, for each file, between the cache and the network, and explains the hub's refusals.
#include "weights/hub/hub.h"

#include "base/names.h"
#include "base/text.h"
#include "weights/hub/cache.h"
#include "weights/hub/download.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

// A mirror's bare 404 may only mean that it lacks the file. So it is kept apart from the hub's own
// word, which other programs read too, and counts only when there is no new answer.
static const char ABSENT[] = ".no_exist", NOT_SERVED[] = ".not_served";

enum { MAX_NAME = 96, MAX_ETAG = 128, SOURCE_SIZE = 8 * CACHE_NAME_MAX };

struct Hub {
  char repository[2 * MAX_NAME + 2], revision[CACHE_NAME_MAX], commit[SHA1_DIGITS + 1];
  char snapshot[PATH_MAX];
  char named[CACHE_NAME_MAX];  // the one file that holds the model, if the id names one
  HubEnvironment environment;
  LoadOptions options;
  Cache cache;
  Http *http;     // made on first use
  bool usable;    // the commit's weights were cached before, so it can do without the hub
  bool offline;   // no more requests are made
  bool troubled;  // one has failed, so only those that matter are made
  Error why_offline;
  Text not_served;  // names, each closed by a NUL, to which a mirror gave a bare 404
};

// Whether this names something below a folder, in plain steps that all lead down.
static bool is_plain_path(const char *path) {
  if (strlen(path) >= CACHE_NAME_MAX) return false;
  for (const char *c = path; *c; c++)
    if ((unsigned char)*c < ' ' || *c == '\\') return false;
  for (;;) {
    size_t length = strcspn(path, "/");
    if (length <= 2 && strspn(path, ".") == length) return false;
    if (!path[length]) return true;
    path += length + 1;
  }
}

// Skips an owner's or a model's name, or gives NULL. "--" would be ambiguous in the cache.
static const char *skip_name(const char *name) {
  size_t length = strspn(name, NAME_CHARACTERS);
  bool ok = length > 0 && length <= MAX_NAME && !strchr(".-", name[0]) &&
            !strchr(".-", name[length - 1]) && !memmem(name, length, "--", 2) &&
            !memmem(name, length, "..", 2);
  return ok ? name + length : NULL;
}

// Returns where the repository's name ends, or NULL if this is no id. `file` may come out empty.
static const char *split_id(const char *id, char file[CACHE_NAME_MAX]) {
  const char *end = skip_name(id);
  if (end && *end == '/') end = skip_name(end + 1);
  if (!end) return NULL;
  const char *rest = end + (*end == '/' ? strcspn(end, "@") : 0);
  if (rest - end > CACHE_NAME_MAX) return NULL;
  snprintf(file, CACHE_NAME_MAX, "%.*s", rest > end ? (int)(rest - end - 1) : 0,
           end + (rest > end));
  if (rest > end && !(is_plain_path(file) && path_ends_with(file, ".gguf"))) return NULL;
  return !*rest || (*rest == '@' && is_plain_path(rest + 1)) ? end : NULL;
}

bool hub_is_id(const char *name) {
  char file[CACHE_NAME_MAX];
  return split_id(name, file) != NULL;
}

bool hub_names_a_file(const char *name) {
  char file[CACHE_NAME_MAX];
  return split_id(name, file) && *file;
}

// The model must have this file, so asking for it tells the commit.
static const char *first_file(const Hub *hub) { return *hub->named ? hub->named : "config.json"; }

static char *append_escaped(char *out, const char *text, const char *kept) {
  for (; *text; text++)
    out += sprintf(out, strchr(kept, *text) ? "%c" : "%%%02X", (unsigned char)*text);
  return out;
}

static void locate(const Hub *hub, const char *revision, const char *file,
                   char source[SOURCE_SIZE]) {
  char *end = stpcpy(stpcpy(source, hub->repository), "/resolve/");
  end = stpcpy(append_escaped(end, revision, NAME_CHARACTERS), "/");
  append_escaped(end, file, NAME_CHARACTERS "/");
}

static bool says(const Reply *reply, const char *code) { return !strcmp(reply->error_code, code); }

// Mirrors often give no error code.
static bool file_is_absent(const Reply *reply) {
  return reply->status == 404 && (says(reply, "EntryNotFound") || !*reply->error_code);
}

// Replaces the bare status in `error` where there is something more useful to say.
static bool explain(const Hub *hub, const Reply *reply, Error *error) {
  const char *token = *hub->environment.token ? "check that your token (HF_TOKEN) gives access"
                                              : "set HF_TOKEN to a token that gives access";
  if (says(reply, "GatedRepo"))
    return FAIL(error, "the model is gated: accept its terms on its hub page, and %s", token);
  if (says(reply, "RevisionNotFound"))
    return FAIL(error, "the hub has no revision '%s' of this model", hub->revision);
  if (says(reply, "EntryNotFound"))
    return FAIL(error, "the model has no %s%s", first_file(hub),
                *hub->named ? "" : "; a GGUF file is named as OWNER/NAME/FILE.gguf");
  if (reply->status == 401 || reply->status == 404)
    return FAIL(
        error, "not found, as a file, a folder or a model on the hub; if it is a private model, %s",
        token);
  if (reply->status == 403)
    return FAIL(error, "the hub denies access (HTTP status 403); %s", token);
  return false;
}

// Asks what a file is. With something in the cache to fall back on, one try is enough.
static bool ask(Hub *hub, const char *revision, const char *file, bool can_fall_back, Reply *reply,
                Error *error) {
  *reply = (Reply){0};
  if (!hub->http && !(hub->http = http_create(&hub->environment, error))) return false;
  char source[SOURCE_SIZE];
  locate(hub, revision, file, source);
  for (int failures = 1; !http_head(hub->http, source, reply, error); failures++)
    if (can_fall_back || !http_back_off(reply, failures)) return false;
  return true;
}

static bool store(Hub *hub, const char *file, const Reply *reply, Error *error) {
  const char *etag = reply->etag;
  size_t length = strspn(etag, NAME_CHARACTERS);
  if (length == 0 || length > MAX_ETAG || etag[length] || etag[0] == '.')
    return FAIL(error, "%s: the hub's reply has no valid ETag", file);
  int lock = cache_lock_blob(&hub->cache, etag, error);
  if (lock < 0) return false;
  char source[SOURCE_SIZE], blob[PATH_MAX];
  locate(hub, hub->commit, file, source);
  Download download = {source, file, etag, reply->size,
                       cache_path(&hub->cache, blob, "blobs/%s", etag)};
  bool ok =
      (access(blob, F_OK) == 0 || download_file(hub->http, &download, &hub->options, error)) &&
      cache_link(&hub->cache, hub->commit, file, etag, error);
  close(lock);
  return ok || FAIL_IN(error, "%s", file);
}

static bool is_cached(const Hub *hub, const char *area, const char *file) {
  char path[PATH_MAX];
  return access(cache_path(&hub->cache, path, "%s/%s/%s", area, hub->commit, file), F_OK) == 0;
}

static bool holds_weights(const Hub *hub) {
  return *hub->named ? is_cached(hub, "snapshots", hub->named)
                     : cache_has_weights(&hub->cache, hub->commit);
}

static void go_offline(Hub *hub, const Error *why) {
  hub->offline = true;
  hub->why_offline = *why;
}

static void note_miss(const Hub *hub, const Reply *reply) {
  if (!hub->options.miss || hub->usable) return;
  bool hidden = reply->status == 401 && !*hub->environment.token;  // how the hub answers a stranger
  if (says(reply, "RepoNotFound") || hidden || (reply->status == 404 && !*reply->error_code))
    *hub->options.miss = MISS_NO_SUCH_MODEL;
  else if (hub->environment.offline || reply->unreachable || reply->status == 403)
    *hub->options.miss = MISS_OUT_OF_REACH;
}

static bool settle_commit(Hub *hub, Error *error) {
  bool pinned = is_hash(hub->revision, SHA1_DIGITS);
  if (pinned) memcpy(hub->commit, hub->revision, sizeof hub->commit);
  hub->usable =
      (pinned || cache_read_ref(&hub->cache, hub->revision, hub->commit)) && holds_weights(hub);
  if (hub->environment.offline) {
    go_offline(hub, &(Error){FAULT_FAILED, "offline mode (HF_HUB_OFFLINE) forbids downloads"});
    note_miss(hub, &(Reply){0});
    return hub->usable || FAIL(error, "no such file or folder, not in the cache %s, and %s",
                               hub->cache.root, hub->why_offline.message);
  }
  if (pinned && hub->usable) return true;
  Reply reply;
  if (!ask(hub, hub->revision, first_file(hub), hub->usable, &reply, error)) {
    explain(hub, &reply, error);
    note_miss(hub, &reply);
  } else if (!is_hash(reply.commit, SHA1_DIGITS)) {
    error_format(error, FAULT_FAILED,
                 "the hub's reply names no valid commit; check HF_ENDPOINT and any proxy");
  } else {
    if (!pinned) memcpy(hub->commit, reply.commit, sizeof hub->commit);
    hub->usable = holds_weights(hub);
    return is_cached(hub, "snapshots", first_file(hub)) ||
           store(hub, first_file(hub), &reply, error);
  }
  // A hub that is only busy is asked again for any file that matters.
  hub->troubled = true;
  if (!reply.transient) go_offline(hub, error);
  return hub->usable && !says(&reply, "RevisionNotFound");
}

static bool start(Hub *hub, const char *id, Error *error) {
  const char *end = split_id(id, hub->named), *revision = strchr(id, '@');
  if (!end) return FAIL(error, "not a hub id, which is [OWNER/]NAME[@REVISION]");
  snprintf(hub->repository, sizeof hub->repository, "%.*s", (int)(end - id), id);
  snprintf(hub->revision, sizeof hub->revision, "%s", revision ? revision + 1 : "main");
  return hub_environment(&hub->environment, error) &&
         cache_init(&hub->cache, hub->environment.cache, hub->repository, error) &&
         settle_commit(hub, error);
}

static void destroy(Hub *hub) {
  if (!hub) return;
  http_destroy(hub->http);
  free(hub->not_served.bytes);
  free(hub);
}

Hub *hub_open(const char *id, const LoadOptions *options, Error *error) {
  Hub *hub = calloc(1, sizeof *hub);
  if (hub) hub->options = *options;
  if ((hub || FAIL_MEMORY(error)) && start(hub, id, error)) {
    cache_path(&hub->cache, hub->snapshot, "snapshots/%s", hub->commit);
    return hub;
  }
  error_prepend(error, "%s", id);
  destroy(hub);
  return NULL;
}

void hub_close(Hub *hub, bool loaded) {
  const Text *names = &hub->not_served;
  for (size_t at = 0; loaded && at < names->length; at += strlen(names->bytes + at) + 1)
    cache_note(&hub->cache, NOT_SERVED, hub->commit, names->bytes + at);
  // The name moves last, so that a failed update leaves the older commit usable offline.
  if (strcmp(hub->revision, hub->commit) != 0 && holds_weights(hub))
    cache_write_ref(&hub->cache, hub->revision, hub->commit);
  destroy(hub);
}

const char *hub_folder(const Hub *hub) { return hub->snapshot; }

const char *hub_named_file(const Hub *hub) { return *hub->named ? hub->named : NULL; }

bool hub_has_weights(const Hub *hub) { return hub->usable; }

static bool was_not_served(const Hub *hub, const char *file) {
  const Text *names = &hub->not_served;
  for (size_t at = 0; at < names->length; at += strlen(names->bytes + at) + 1)
    if (strcmp(names->bytes + at, file) == 0) return true;
  return false;
}

typedef enum { FILE_FETCHED, FILE_ABSENT, FILE_UNKNOWN, FILE_FAILED } FileState;

// For an unknown file, `error` says why the hub gave no answer.
static FileState request_file(Hub *hub, const char *file, bool can_fall_back, Error *error) {
  if (hub->offline) *error = hub->why_offline;
  if (hub->offline || (hub->troubled && can_fall_back)) return FILE_UNKNOWN;
  Reply reply;
  if (ask(hub, hub->commit, file, can_fall_back, &reply, error))
    return store(hub, file, &reply, error) ? FILE_FETCHED : FILE_FAILED;
  if (!file_is_absent(&reply)) {
    explain(hub, &reply, error);
    hub->troubled = true;
    return FILE_UNKNOWN;
  }
  if (*reply.error_code)
    cache_note(&hub->cache, ABSENT, hub->commit, file);
  else if (!text_add(&hub->not_served, file, strlen(file) + 1, error))
    return FILE_FAILED;
  return FILE_ABSENT;
}

static bool fetch(Hub *hub, const char *file, bool matters, bool *found, Error *error) {
  if (!is_plain_path(file)) return FAIL(error, "the path '%s' leaves the model's folder", file);
  if (found) *found = true;
  if (is_cached(hub, "snapshots", file)) return true;
  bool absent = is_cached(hub, ABSENT, file) || was_not_served(hub, file) ||
                cache_tree_lacks(&hub->cache, hub->commit, file);
  bool can_fall_back = found && hub->usable && (!matters || is_cached(hub, NOT_SERVED, file));
  FileState state = absent ? FILE_ABSENT : request_file(hub, file, can_fall_back, error);
  if (state == FILE_FETCHED || state == FILE_FAILED) return state == FILE_FETCHED;
  if (found) *found = false;
  if (state == FILE_ABSENT)
    return found || FAIL(error, "%s is missing from the model on the hub", file);
  if (can_fall_back) return true;
  if (!hub->usable) return FAIL_IN(error, "%s", file);
  if (!found) return FAIL_IN(error, "%s is not in the cache", file);
  Error why = *error;
  return FAIL(error,
              "the cache does not show whether this model has %s, which would change its results, "
              "and %.200s. Load the model once while the hub can be reached, or name this folder "
              "as the model to take it as it is: %.500s",
              file, why.message, hub->snapshot);
}

bool hub_fetch(Hub *hub, const char *file, bool *found, Error *error) {
  return fetch(hub, file, true, found, error);
}

bool hub_try(Hub *hub, const char *file, bool *found, Error *error) {
  return fetch(hub, file, false, found, error);
}
