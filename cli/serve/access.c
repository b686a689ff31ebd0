#include "cli/serve/access.h"

#include "base/list.h"
#include "base/names.h"
#include "cli/files/whole_file.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <nettle/memops.h>
#include <stdlib.h>
#include <unistd.h>

enum { DEFAULT_PORT = 8080, MOST_KEY_BYTES = 1 << 16 };

static void digest_key(Slice key, uint8_t digest[SHA256_DIGEST_SIZE]) {
  struct sha256_ctx state;
  sha256_init(&state);
  sha256_update(&state, key.length, (const uint8_t *)key.bytes);
  sha256_digest(&state, SHA256_DIGEST_SIZE, digest);
}

static bool add_key(Access *access, Slice key, Error *error) {
  for (size_t i = 0; i < key.length; i++)
    if (!isgraph((unsigned char)key.bytes[i]))
      return FAIL(error, "a key is one word of ASCII, on a line of its own");
  uint8_t digest[SHA256_DIGEST_SIZE];
  digest_key(key, digest);
  return !key.length || LIST_APPEND(access->keys, access->key_count, digest, error);
}

static bool read_keys(Access *access, const char *path, Error *error) {
  Text text = {0};
  bool ok = whole_file_read_text(path, NULL, MOST_KEY_BYTES, &text, error) &&
            (utf8_is_valid(text_slice(&text)) || FAIL(error, "%s is not text", path));
  for (char *rest = text.bytes; ok && rest;)
    ok = add_key(access, utf8_trim(utf8_skip_mark(slice_of(strsep(&rest, "\r\n")))), error);
  if (text.bytes) explicit_bzero(text.bytes, text.length);
  free(text.bytes);
  return (ok && (access->key_count || FAIL(error, "%s holds no key", path))) ||
         FAIL_IN(error, "--api-key-file");
}

static bool check_origins(const Access *access, Error *error) {
  for (int i = 0; i < access->origins->count; i++) {
    const char *origin = access->origins->values[i], *host = strstr(origin, "://");
    if (strcmp(origin, "*") != 0 && (!host || !host[3] || strpbrk(host + 3, "/*, ")))
      return FAIL_USAGE(error,
                        "--allow-origin takes * or a site without a path, as in "
                        "https://example.org, not '%.80s'",
                        origin);
    if (!host && !access->key_count)
      return FAIL_USAGE(error, "--allow-origin '*' lets in every web site: give --api-key-file");
  }
  return true;
}

static bool is_loopback(int family, const void *address) {
  return family == AF_INET ? *(const uint8_t *)address == IN_LOOPBACKNET
                           : IN6_IS_ADDR_LOOPBACK((const struct in6_addr *)address);
}

static bool take_address(Access *access, const struct addrinfo *at, const char *host,
                         const char *port, Error *error) {
  union {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
  } own = {0};
  socklen_t size = at->ai_addrlen;
  memcpy(&own, at->ai_addr, size);
  bool four = at->ai_family == AF_INET;
  const void *address = four ? (void *)&own.four.sin_addr : &own.six.sin6_addr;
  if (!is_loopback(at->ai_family, address) && !access->key_count)
    return FAIL_USAGE(error, "other machines can reach --host %.80s: give --api-key-file", host);
  int on = 1;
  access->socket = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (access->socket < 0 || setsockopt(access->socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) ||
      setsockopt(access->socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) ||
      bind(access->socket, &own.any, size) || getsockname(access->socket, &own.any, &size))
    return FAIL(error, "cannot listen on %.80s, port %s: %s", host, port, strerror(errno));
  char number[INET6_ADDRSTRLEN];
  snprintf(access->url, sizeof access->url, four ? "http://%s:%d" : "http://[%s]:%d",
           inet_ntop(at->ai_family, address, number, sizeof number),
           ntohs(four ? own.four.sin_port : own.six.sin6_port));
  return true;
}

bool access_open(Access *access, const Options *options, Error *error) {
  *access = (Access){.socket = -1, .origins = &options->origins};
  if ((options->key_file && !read_keys(access, options->key_file, error)) ||
      !check_origins(access, error))
    return false;
  const char *host = options->host ? options->host : "127.0.0.1";
  char port[8];
  snprintf(port, sizeof port, "%d", option_value(options, "port") ? options->port : DEFAULT_PORT);
  struct addrinfo *found;
  int cause = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
  if (cause) return FAIL_USAGE(error, "--host %.80s: %s", host, gai_strerror(cause));
  bool ok = take_address(access, found, host, port, error);
  freeaddrinfo(found);
  return ok;
}

bool access_listen(const Access *access, Error *error) {
  return listen(access->socket, SOMAXCONN) == 0 ||
         FAIL(error, "cannot listen on %s: %s", access->url, strerror(errno));
}

void access_close(Access *access) {
  if (access->socket >= 0) close(access->socket);
  free(access->keys);
  access->socket = -1;
  access->keys = NULL;
}

bool access_takes_key(const Access *access, const char *key, uint16_t *tenant) {
  uint8_t digest[SHA256_DIGEST_SIZE];
  digest_key(slice_of(key ? key : ""), digest);
  int found = -1;
  for (int i = 0; i < access->key_count; i++)
    if (memeql_sec(digest, access->keys[i], sizeof digest)) found = i;
  if (found >= 0) *tenant = (uint16_t)found;
  return found >= 0 || !access->key_count;
}

// A site can point its own name at 127.0.0.1, and is then no other origin to a browser. It still
// has no key, so with keys any name will do, as a proxy needs.
bool access_takes_host(const Access *access, const char *host) {
  if (access->key_count || !host) return true;
  bool six = *host == '[';
  size_t size = strcspn(host + six, six ? "]" : ":");
  char name[256];
  struct in6_addr address;
  if (size >= sizeof name) return false;
  snprintf(name, sizeof name, "%.*s", (int)size, host + six);
  if (!strcasecmp(name, "localhost") || path_ends_with(name, ".localhost")) return true;
  int family = six ? AF_INET6 : AF_INET;
  return inet_pton(family, name, &address) == 1 && is_loopback(family, &address);
}

bool access_lists_origin(const Access *access, const char *origin) {
  for (int i = 0; origin && i < access->origins->count; i++)
    if (!strcmp(access->origins->values[i], "*") || !strcasecmp(access->origins->values[i], origin))
      return true;
  return false;
}

bool access_takes_origin(const Access *access, const char *origin, const char *host) {
  if (!origin || access_lists_origin(access, origin)) return true;
  const char *site = strstr(origin, "://");
  return site && host && !strcasecmp(site + 3, host);
}
