#include "weights/hub/http.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_REDIRECTS = 20, MAX_RETRIES = 5, MAX_WAIT_SECONDS = 310, ORIGIN_SIZE = 320 };

struct Http {
  const HubEnvironment *environment;
  CURL *curl;  // one handle, so that requests share a connection
  char origin[ORIGIN_SIZE];
  char detail[CURL_ERROR_SIZE];
};

typedef struct {
  Reply *reply;
  Receiver *receive;  // NULL for HEAD
  void *context;
  Error *error;
  bool refused;  // by the receiver
  // Of the response being read. The "linked" headers describe the file behind a redirect.
  bool linked_etag, linked_size;
} Transfer;

// Writes "scheme://host:port", unless the URL is malformed or is not HTTP.
static bool origin_of(const char *url, char origin[ORIGIN_SIZE]) {
  CURLU *parts = curl_url();
  char *scheme = NULL, *host = NULL, *port = NULL;
  bool ok = parts && !curl_url_set(parts, CURLUPART_URL, url, 0) &&
            !curl_url_get(parts, CURLUPART_SCHEME, &scheme, 0) &&
            !curl_url_get(parts, CURLUPART_HOST, &host, 0) &&
            !curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
            (!strcmp(scheme, "https") || !strcmp(scheme, "http")) &&
            snprintf(origin, ORIGIN_SIZE, "%s://%s:%s", scheme, host, port) < ORIGIN_SIZE;
  curl_free(scheme), curl_free(host), curl_free(port);
  curl_url_cleanup(parts);
  return ok;
}

static bool is_secure(const char *origin) { return !strncmp(origin, "https:", 6); }

// The whole number that `text` starts with, or -1.
static int64_t number(const char *text) {
  size_t digits = strspn(text, "0123456789");
  return digits > 0 && digits < 16 ? strtoll(text, NULL, 10) : -1;
}

static void read_etag(Reply *reply, const char *value) {
  if (!strncmp(value, "W/", 2)) value += 2;
  if (*value == '"') value++;
  snprintf(reply->etag, sizeof reply->etag, "%.*s", (int)strcspn(value, "\""), value);
}

static void read_field(Transfer *transfer, const char *name, const char *value) {
  Reply *reply = transfer->reply;
  if (!strcasecmp(name, "x-repo-commit")) {
    snprintf(reply->commit, sizeof reply->commit, "%.64s", value);
  } else if (!strcasecmp(name, "x-error-code")) {
    snprintf(reply->error_code, sizeof reply->error_code, "%.31s", value);
  } else if (!strcasecmp(name, "x-linked-etag")) {
    read_etag(reply, value);
    transfer->linked_etag = true;
  } else if (!strcasecmp(name, "etag") && !transfer->linked_etag) {
    read_etag(reply, value);
  } else if (!strcasecmp(name, "x-linked-size")) {
    reply->size = number(value);
    transfer->linked_size = true;
  } else if (!strcasecmp(name, "content-length")) {
    if (reply->status == 200 && !transfer->linked_size) reply->size = number(value);
  } else if (!strcasecmp(name, "content-range") && reply->status == 206) {
    reply->first_byte = strncasecmp(value, "bytes ", 6) != 0 ? -1 : number(value + 6);
  } else if (!strcasecmp(name, "retry-after")) {
    reply->retry_after = number(value);
  } else if (!strcasecmp(name, "ratelimit") && reply->status == 429 && strstr(value, ";t=")) {
    reply->retry_after = number(strstr(value, ";t=") + 3);
  }
}

static size_t on_header(const char *bytes, size_t one, size_t count, void *context) {
  Transfer *transfer = context;
  char line[256];
  size_t length = count < sizeof line ? count : sizeof line - 1;
  memcpy(line, bytes, length);
  line[length] = '\0';
  line[strcspn(line, "\r\n")] = '\0';
  char *colon = strchr(line, ':'), *space = strchr(line, ' ');
  if (!strncmp(line, "HTTP/", 5) && space) {
    transfer->reply->status = number(space + 1);
  } else if (colon) {
    *colon++ = '\0';
    read_field(transfer, line, colon + strspn(colon, " \t"));
  }
  return one * count;
}

static size_t on_body(const char *bytes, size_t one, size_t count, void *context) {
  Transfer *transfer = context;
  if (transfer->reply->status / 100 == 2 &&
      !transfer->receive(transfer->context, transfer->reply, bytes, count, transfer->error))
    transfer->refused = true;
  return transfer->refused ? 0 : one * count;
}

static void set_options(Http *http) {
  CURL *curl = http->curl;
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "xfrun");
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->detail);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L << 10);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, http->environment->download_timeout);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, http->environment->download_timeout);
  // libcurl reads the proxy variables itself, but not these.
  const char *file = FIRST_VARIABLE("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE");
  const char *folder = FIRST_VARIABLE("SSL_CERT_DIR");
  if (file) curl_easy_setopt(curl, CURLOPT_CAINFO, file);
  if (folder) curl_easy_setopt(curl, CURLOPT_CAPATH, folder);
}

Http *http_create(const HubEnvironment *environment, Error *error) {
  Http *http = calloc(1, sizeof *http);
  if (http) *http = (Http){.environment = environment, .curl = curl_easy_init()};
  bool ok = ((http && http->curl) || FAIL_MEMORY(error)) &&
            (origin_of(environment->endpoint, http->origin) ||
             FAIL(error, "HF_ENDPOINT is not an http:// or https:// address"));
  if (!ok) {
    http_destroy(http);
    return NULL;
  }
  set_options(http);
  return http;
}

void http_destroy(Http *http) {
  if (http) curl_easy_cleanup(http->curl);
  free(http);
}

static bool transport_failed(Http *http, CURLcode code, Reply *reply, Error *error) {
  const char *detail = *http->detail ? http->detail : curl_easy_strerror(code);
  reply->status = 0;
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
    return FAIL(error, "%s (SSL_CERT_FILE names the certificates to trust)", detail);
  reply->transient = true;
  reply->unreachable = code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_CONNECT ||
                       code == CURLE_COULDNT_RESOLVE_PROXY;
  return FAIL(error, "%s: %s", reply->unreachable ? "cannot reach the hub" : "the transfer failed",
              detail);
}

// One request and its response. Only the endpoint itself gets the token.
static bool exchange(Http *http, const char *url, const char *origin, Transfer *transfer) {
  const HubEnvironment *environment = http->environment;
  char authorization[sizeof environment->token + 32];
  struct curl_slist *headers = curl_slist_append(NULL, "Accept-Encoding: identity");
  if (headers && *environment->token && !strcasecmp(origin, http->origin)) {
    snprintf(authorization, sizeof authorization, "Authorization: Bearer %s", environment->token);
    curl_slist_append(headers, authorization);
  }
  CURL *curl = http->curl;
  // libcurl passes over the upper-case form of this one variable.
  curl_easy_setopt(curl, CURLOPT_PROXY,
                   is_secure(origin) ? NULL : FIRST_VARIABLE("http_proxy", "HTTP_PROXY"));
  curl_easy_setopt(curl, CURLOPT_URL, url);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
  transfer->linked_etag = transfer->linked_size = false;
  *http->detail = '\0';
  CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, NULL);
  curl_slist_free_all(headers);
  if (transfer->refused) return false;
  return code == CURLE_OK || transport_failed(http, code, transfer->reply, transfer->error);
}

// Redirects are followed here, not by libcurl, whose rules for credentials vary with its version.
static bool follow(Http *http, const char *path, Transfer *transfer) {
  Reply *reply = transfer->reply;
  *reply = (Reply){.size = -1, .retry_after = -1};
  const char *endpoint = http->environment->endpoint;
  int length = (int)strlen(endpoint);
  while (endpoint[length - 1] == '/') length--;
  char url[16384], origin[ORIGIN_SIZE];
  snprintf(url, sizeof url, "%.*s/%s", length, endpoint, path);
  memcpy(origin, http->origin, sizeof origin);
  for (int hops = 0; hops <= MAX_REDIRECTS; hops++) {
    if (!exchange(http, url, origin, transfer)) return false;
    const char *target = NULL;
    curl_easy_getinfo(http->curl, CURLINFO_REDIRECT_URL, &target);
    if (reply->status / 100 == 2) return true;
    if (reply->status / 100 != 3 || !target) {
      reply->transient = reply->status == 408 || reply->status == 429 || reply->status >= 500;
      return FAIL(transfer->error, "the hub answers with HTTP status %ld%s", reply->status,
                  reply->status == 429 ? " (too many requests); try later, or set HF_TOKEN" : "");
    }
    if (snprintf(url, sizeof url, "%s", target) >= (int)sizeof url || !origin_of(url, origin) ||
        (is_secure(http->origin) && !is_secure(origin)))
      return FAIL(transfer->error, "refused a redirect to an unsafe kind of address");
    // The hub has described the file; the storage host's own ETag would not be its hash.
    if (!transfer->receive && *reply->commit && *reply->etag &&
        strcasecmp(origin, http->origin) != 0)
      return true;
  }
  return FAIL(transfer->error, "too many redirects");
}

bool http_head(Http *http, const char *path, Reply *reply, Error *error) {
  curl_easy_setopt(http->curl, CURLOPT_NOBODY, 1L);
  curl_easy_setopt(http->curl, CURLOPT_RANGE, NULL);
  curl_easy_setopt(http->curl, CURLOPT_TIMEOUT, http->environment->metadata_timeout);
  return follow(http, path, &(Transfer){.reply = reply, .error = error});
}

bool http_get(Http *http, const char *path, int64_t first_byte, Receiver *receive, void *context,
              Reply *reply, Error *error) {
  char range[32];
  snprintf(range, sizeof range, "%lld-", (long long)first_byte);
  curl_easy_setopt(http->curl, CURLOPT_HTTPGET, 1L);
  curl_easy_setopt(http->curl, CURLOPT_RANGE, first_byte ? range : NULL);
  curl_easy_setopt(http->curl, CURLOPT_TIMEOUT, 0L);
  Transfer transfer = {.reply = reply, .receive = receive, .context = context, .error = error};
  return follow(http, path, &transfer);
}

bool http_back_off(const Reply *reply, int failures) {
  // A machine with no network should hear so at once.
  int retries = reply->unreachable ? 1 : MAX_RETRIES;
  if (!reply->transient || failures > retries || reply->retry_after > MAX_WAIT_SECONDS)
    return false;
  int64_t milliseconds = reply->retry_after >= 0 ? 1000 * reply->retry_after : 250 << failures;
  nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000}, NULL);
  return true;
}
