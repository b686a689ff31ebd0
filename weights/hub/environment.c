#include "weights/hub/environment.h"

#include <ctype.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *first_variable(const char *const *names) {
  for (; *names; names++) {
    const char *value = getenv(*names);
    if (value && *value) return value;
  }
  return NULL;
}

static bool is_true(const char *value) {
  return value && (!strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") ||
                   !strcasecmp(value, "true"));
}

static long timeout(const char *variable) {
  const char *value = getenv(variable);
  long seconds = value ? strtol(value, NULL, 10) : 0;
  return seconds <= 0 ? 10 : seconds > 3600 ? 3600 : seconds;
}

// Joins the two, with a leading ~ expanded.
static bool join(char path[PATH_MAX], const char *start, const char *rest, Error *error) {
  const char *home = "";
  if (start[0] == '~' && (start[1] == '/' || !start[1])) {
    start++;
    home = FIRST_VARIABLE("HOME");
    const struct passwd *user = home ? NULL : getpwuid(getuid());
    if (user) home = user->pw_dir;
    if (!home) return FAIL(error, "there is no home folder for the download cache; set HF_HOME");
  }
  return snprintf(path, PATH_MAX, "%s%s%s", home, start, rest) < PATH_MAX ||
         FAIL(error, "the download cache's path is too long");
}

// The path `chosen` by a variable, or else `name` in Hugging Face's home folder.
static bool locate(char path[PATH_MAX], const char *chosen, const char *name, Error *error) {
  if (chosen) return join(path, chosen, "", error);
  const char *home = FIRST_VARIABLE("HF_HOME"), *cache = FIRST_VARIABLE("XDG_CACHE_HOME");
  char rest[32];
  snprintf(rest, sizeof rest, "%s/%s", home ? "" : "/huggingface", name);
  return join(path, home ? home : cache ? cache : "~/.cache", rest, error);
}

static void read_token(char *token, size_t size) {
  const char *text = FIRST_VARIABLE("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
  char path[PATH_MAX], stored[1024] = "";
  Error ignored;
  if (!text && locate(path, FIRST_VARIABLE("HF_TOKEN_PATH"), "token", &ignored)) {
    FILE *file = fopen(path, "re");
    if (!file) return;
    stored[fread(stored, 1, sizeof stored - 1, file)] = '\0';
    fclose(file);
    text = stored;
  }
  // A line break in it would end the header that carries it.
  for (size_t length = 0; text && *text && length < size - 1; text++)
    if (isgraph((unsigned char)*text)) token[length++] = *text;
}

bool hub_environment(HubEnvironment *environment, Error *error) {
  const char *endpoint = FIRST_VARIABLE("HF_ENDPOINT");
  *environment = (HubEnvironment){
      .endpoint = endpoint ? endpoint : "https://huggingface.co",
      .offline = is_true(FIRST_VARIABLE("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")),
      .metadata_timeout = timeout("HF_HUB_ETAG_TIMEOUT"),
      .download_timeout = timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
  };
  if (!is_true(getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")))
    read_token(environment->token, sizeof environment->token);
  return locate(environment->cache, FIRST_VARIABLE("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub",
                error);
}
