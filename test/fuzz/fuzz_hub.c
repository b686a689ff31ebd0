// libFuzzer target: the hub's replies, through to the cache. libcurl's transfers are replaced, so
// nothing is sent anywhere. An input's first line names a file to fetch. Then come replies, each
// ended by a form feed: header lines, an empty line and a body.
#include "weights/hub/http.h"
#include "weights/hub/hub.h"

#include <curl/curl.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef size_t Callback(const char *bytes, size_t one, size_t count, void *context);

static struct {
  char *replies;  // those still to come
  const char *location;
  Callback *on_header, *on_body;
  void *context;
  bool head;
} server;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names
CURLcode __wrap_curl_easy_setopt(CURL *curl, CURLoption option, ...) {
  (void)curl;
  va_list value;
  va_start(value, option);
  if (option == CURLOPT_HEADERFUNCTION) server.on_header = va_arg(value, Callback *);
  if (option == CURLOPT_WRITEFUNCTION) server.on_body = va_arg(value, Callback *);
  if (option == CURLOPT_WRITEDATA) server.context = va_arg(value, void *);
  if (option == CURLOPT_NOBODY || option == CURLOPT_HTTPGET) server.head = option == CURLOPT_NOBODY;
  va_end(value);
  return CURLE_OK;
}

CURLcode __wrap_curl_easy_perform(CURL *curl) {
  (void)curl;
  char *reply = strsep(&server.replies, "\f");
  if (!reply) return CURLE_COULDNT_CONNECT;
  server.location = NULL;
  for (char *line; (line = strsep(&reply, "\n")) && *line;) {
    if (!strncmp(line, "location: ", 10)) server.location = line + 10;
    server.on_header(line, 1, strlen(line), server.context);
  }
  if (!reply) return CURLE_RECV_ERROR;
  size_t size = server.head ? 0 : strlen(reply);
  return !size || server.on_body(reply, 1, size, server.context) ? CURLE_OK : CURLE_WRITE_ERROR;
}

CURLcode __wrap_curl_easy_getinfo(CURL *curl, CURLINFO what, const char **value) {
  (void)curl;
  if (what != CURLINFO_REDIRECT_URL) abort();
  *value = server.location;
  return CURLE_OK;
}

bool __real_http_back_off(const Reply *, int failures);

bool __wrap_http_back_off(const Reply *reply, int failures) {
  Reply at_once = *reply;
  at_once.retry_after = 0;
  return __real_http_back_off(&at_once, failures);
}

int __wrap_fsync(int file) { return file < 0 ? -1 : 0; }
// NOLINTEND(bugprone-reserved-identifier)

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

// Only the model's own folder and its locks may have been written.
static void remove_cache(const char *cache) {
  static const char *const OWN[] = {"models--a--b", ".locks/models--a--b", ".locks"};
  char path[PATH_MAX];
  for (int i = 0; i < 3; i++) {
    snprintf(path, sizeof path, "%s/%s", cache, OWN[i]);
    i < 2 ? nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) : rmdir(path);
  }
  if (rmdir(cache) != 0) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char cache[] = "/tmp/xfrun-fuzz-XXXXXX", *text = strndup((const char *)data, size);
  static char setting[64];  // setenv would keep every value
  if (!text || !mkdtemp(cache)) abort();
  snprintf(setting, sizeof setting, "HF_HUB_CACHE=%s", cache);
  clearenv();
  putenv(setting);
  putenv("HF_ENDPOINT=https://hub.invalid");
  putenv("HF_TOKEN=token");
  server.replies = text;
  const char *file = strsep(&server.replies, "\n");
  hub_is_id(file);
  // The second round meets what the first left in the cache.
  for (int round = 0; round < 2; round++) {
    Error error;
    bool found;
    Hub *hub = hub_open("a/b", &(LoadOptions){0}, &error);
    if (!hub) continue;
    hub_fetch(hub, file, round ? NULL : &found, &error);
    hub_close(hub, true);
  }
  remove_cache(cache);
  free(text);
  return 0;
}
