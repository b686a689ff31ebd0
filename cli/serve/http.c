#include "cli/serve/http.h"

#include "base/machine.h"
#include "cli/report.h"
#include "cli/serve/body.h"
#include "cli/serve/routes.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
  SPARE_CONNECTIONS = 64,  // beyond the limit, to be told so
  SPARE_FILES = 256,
  STREAM_BLOCK = 1 << 14,
  UPLOAD_IDLE_TIMES = 10,  // a whole body may take this many times the idle limit
  LINGER_SECONDS = 2,
  TICK_MILLISECONDS = 10,
};

typedef struct {
  Exchange exchange;
  const Route *route;
  double start_time;
  Text upload;
  size_t held_bytes;  // its share of Server.body_bytes
  size_t dropped;     // bytes of the body that came after its refusal
  Error refusal;
  bool body_is_unread;
  size_t sent;  // of a stream's reply
} Visit;

static const char *header(const Visit *visit, const char *name) {
  return MHD_lookup_connection_value(visit->exchange.connection, MHD_HEADER_KIND, name);
}

// Time that the server spends is not the client's idleness. Setting a limit again restarts it.
static void count_idleness(const Exchange *x, bool counts) {
  MHD_set_connection_option(x->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                            counts ? (unsigned)x->server->limits.idle_seconds : 0U);
}

static ssize_t read_stream(void *context, uint64_t position, char *buffer, size_t room) {
  (void)position;
  Visit *visit = context;
  Exchange *x = &visit->exchange;
  while (visit->sent == x->reply.length) {
    if (!x->more) return MHD_CONTENT_READER_END_OF_STREAM;
    visit->sent = x->reply.length = 0;
    Error error;
    count_idleness(x, false);
    bool ok = x->more(x, &error);
    count_idleness(x, true);
    if (!ok) return MHD_CONTENT_READER_END_WITH_ERROR;
  }
  size_t size = MIN(room, x->reply.length - visit->sent);
  memcpy(buffer, x->reply.bytes + visit->sent, size);
  visit->sent += size;
  return (ssize_t)size;
}

static void add_headers(const Visit *visit, struct MHD_Response *response) {
  const Exchange *x = &visit->exchange;
  const char *origin = header(visit, "Origin");
  bool shared = access_lists_origin(&x->server->access, origin);
  bool busy = x->status == MHD_HTTP_TOO_MANY_REQUESTS || x->status == MHD_HTTP_SERVICE_UNAVAILABLE;
  bool asks = shared && x->status == MHD_HTTP_NO_CONTENT;
  const char *const headers[][2] = {
      {"Content-Type", x->content_type ? x->content_type : "application/json"},
      {"Cache-Control", "no-store"},
      {"X-Content-Type-Options", "nosniff"},
      {"Content-Security-Policy",
       visit->route->answer == route_page ? x->server->page_policy : NULL},
      {"X-Accel-Buffering", x->more ? "no" : NULL},  // or nginx would hold a stream back
      {"Retry-After", busy ? "1" : NULL},
      {"WWW-Authenticate", x->status == MHD_HTTP_UNAUTHORIZED ? "Bearer" : NULL},
      {"Allow", x->status == MHD_HTTP_METHOD_NOT_ALLOWED ? visit->route->method : NULL},
      {"Connection", visit->body_is_unread || x->server->draining ? "close" : NULL},
      {"Access-Control-Allow-Origin", shared ? origin : NULL},
      {"Access-Control-Allow-Methods", asks ? "GET, POST" : NULL},
      {"Access-Control-Allow-Headers",
       asks ? header(visit, "Access-Control-Request-Headers") : NULL}};
  for (size_t i = 0; i < sizeof headers / sizeof *headers; i++)
    if (headers[i][1]) MHD_add_response_header(response, headers[i][0], headers[i][1]);
}

static enum MHD_Result send_reply(Visit *visit) {
  Exchange *x = &visit->exchange;
  if (!x->status) x->status = MHD_HTTP_OK;
  // A slow reader then holds its reply, and no place in the queue.
  if (!x->more) exchange_end(x);
  struct MHD_Response *response =
      x->more ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK, read_stream,
                                                  visit, NULL)
              : MHD_create_response_from_buffer(x->reply.length, x->reply.bytes,
                                                MHD_RESPMEM_PERSISTENT);
  if (!response) return MHD_NO;
  add_headers(visit, response);
  count_idleness(x, true);
  enum MHD_Result queued = MHD_queue_response(x->connection, (unsigned)x->status, response);
  MHD_destroy_response(response);
  return queued;
}

static enum MHD_Result send_error(Visit *visit, const Error *error) {
  Exchange *x = &visit->exchange;
  if (x->status == STATUS_CLIENT_GONE) return MHD_NO;
  if (!x->status)
    x->status = error->fault == FAULT_MEMORY ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_BAD_REQUEST;
  x->more = NULL;
  x->content_type = NULL;
  x->reply.length = 0;
  return exchange_write_json(x, route_error(visit->route, x->status, error), &(Error){0})
             ? send_reply(visit)
             : MHD_NO;
}

static bool check_caller(Visit *visit, Error *error) {
  Exchange *x = &visit->exchange;
  const Server *server = x->server;
  const char *host = header(visit, "Host");
  if (!access_takes_host(&server->access, host))
    return REFUSE(x, MHD_HTTP_FORBIDDEN, error,
                  "without --api-key-file, the Host must be localhost or a loopback address");
  if (!access_takes_origin(&server->access, header(visit, "Origin"), host))
    return REFUSE(x, MHD_HTTP_FORBIDDEN, error,
                  "the Origin is another site, and --allow-origin does not name it");
  if (MHD_get_connection_info(x->connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context)
    return REFUSE(x, MHD_HTTP_TOO_MANY_REQUESTS, error,
                  "the server is at its limit of %d connections", server->limits.connections);
  return !server->draining ||
         REFUSE(x, MHD_HTTP_SERVICE_UNAVAILABLE, error, "the server is shutting down");
}

static bool check_method(Visit *visit, const char *method, Error *error) {
  Exchange *x = &visit->exchange;
  const Route *route = visit->route;
  if (!route->method)
    return REFUSE(x, MHD_HTTP_NOT_FOUND, error, "there is no route %.80s", x->path);
  return !strcmp(strcmp(method, "HEAD") ? method : "GET", route->method) ||
         !strcmp(method, "OPTIONS") ||
         REFUSE(x, MHD_HTTP_METHOD_NOT_ALLOWED, error, "%s takes %s", route->path, route->method);
}

static bool has_bearer(Visit *visit) {
  static const char SCHEME[] = "Bearer ";
  const char *given = header(visit, "Authorization");
  given = given && !strncasecmp(given, SCHEME, strlen(SCHEME)) ? given + strlen(SCHEME) : "";
  Exchange *x = &visit->exchange;
  return access_takes_key(&x->server->access, given + strspn(given, " "), &x->tenant);
}

// LibreTranslate's key may come in the body, so those routes are checked once it has been read.
static bool check_key(Visit *visit, Error *error) {
  Exchange *x = &visit->exchange;
  if (visit->route->style == STYLE_OPEN || has_bearer(visit)) return true;
  if (visit->route->style != STYLE_LIBRETRANSLATE)
    return REFUSE(x, MHD_HTTP_UNAUTHORIZED, error, "give a valid API key as a Bearer token");
  return visit->body_is_unread ||
         access_takes_key(&x->server->access,
                          json_string_value(json_object_get(x->body, "api_key")), &x->tenant) ||
         REFUSE(x, MHD_HTTP_FORBIDDEN, error, "give a valid `api_key`");
}

static size_t body_limit(const Visit *visit) {
  const ServerLimits *limits = &visit->exchange.server->limits;
  return visit->route->body == BODY_AUDIO ? limits->audio : limits->body;
}

static bool check_size(Visit *visit, uint64_t size, Error *error) {
  return size <= body_limit(visit) ||
         REFUSE(&visit->exchange, MHD_HTTP_CONTENT_TOO_LARGE, error,
                "the body is larger than the limit of %zu MiB", body_limit(visit) >> 20);
}

static bool check_headers(Visit *visit, const char *method, Error *error) {
  const char *length = header(visit, "Content-Length");
  return check_caller(visit, error) && check_method(visit, method, error) &&
         (!strcmp(method, "OPTIONS") || check_key(visit, error)) &&
         check_size(visit, length ? strtoull(length, NULL, 10) : 0, error);
}

static bool keep_piece(Visit *visit, Slice piece, Error *error) {
  Server *server = visit->exchange.server;
  if (!check_size(visit, visit->upload.length + piece.length, error)) return false;
  visit->held_bytes += piece.length;
  if (atomic_fetch_add(&server->body_bytes, piece.length) + piece.length >
      server->limits.all_bodies)
    return REFUSE(&visit->exchange, MHD_HTTP_TOO_MANY_REQUESTS, error,
                  "the server holds its limit of %zu MiB of bodies; try again",
                  server->limits.all_bodies >> 20);
  return text_add(&visit->upload, piece.bytes, piece.length, error);
}

static void release_body(Visit *visit) {
  visit->exchange.server->body_bytes -= visit->held_bytes;
  visit->held_bytes = 0;
  free(visit->upload.bytes);
  visit->upload = (Text){0};
}

// No reply can be sent in the middle of a body, so the rest of a refused one is dropped.
static bool take_piece(Visit *visit, Slice piece) {
  if (visit->refusal.fault)
    visit->dropped += piece.length;
  else if (!keep_piece(visit, piece, &visit->refusal))
    release_body(visit);
  return visit->dropped <= body_limit(visit) &&
         machine_seconds() - visit->start_time <
             UPLOAD_IDLE_TIMES * visit->exchange.server->limits.idle_seconds;
}

static bool answer(Visit *visit, const char *method, Error *error) {
  Exchange *x = &visit->exchange;
  const Route *route = visit->route;
  visit->body_is_unread = false;
  *error = visit->refusal;
  if (error->fault) return false;
  if (!strcmp(method, "OPTIONS")) {
    x->status = MHD_HTTP_NO_CONTENT;
    return true;
  }
  count_idleness(x, false);
  bool ok = !route->body ||
            (route->body == BODY_JSON ? body_read_json : body_read_form)(x, &visit->upload, error);
  free(visit->upload.bytes);
  visit->upload = (Text){0};
  return ok && check_key(visit, error) && route->answer(x, error);
}

// It is called with the headers, with each piece of the body, and at the body's end.
static enum MHD_Result handle(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *bytes,
                              size_t *size, void **own) {
  (void)version;
  Server *server = context;
  Visit *visit = *own;
  Error error;
  if (!visit) {
    if (!(*own = visit = malloc(sizeof *visit))) return MHD_NO;
    *visit = (Visit){
        {server, connection, path}, route_find(path), machine_seconds(), .body_is_unread = true};
    server->requests++;
    return check_headers(visit, method, &error) ? MHD_YES : send_error(visit, &error);
  }
  if (!*size) return answer(visit, method, &error) ? send_reply(visit) : send_error(visit, &error);
  Slice piece = {bytes, *size};
  *size = 0;
  return take_piece(visit, piece) ? MHD_YES : MHD_NO;
}

// To close a socket with unread bytes resets it, and a client that is still sending would never
// see why it was refused.
static void linger(struct MHD_Connection *connection) {
  struct pollfd client = {
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd, POLLIN};
  char dropped[STREAM_BLOCK];
  shutdown(client.fd, SHUT_WR);
  for (double end = machine_seconds() + LINGER_SECONDS; machine_seconds() < end;)
    if (poll(&client, 1, TICK_MILLISECONDS) > 0 && read(client.fd, dropped, sizeof dropped) <= 0)
      return;
}

static void end_visit(void *context, struct MHD_Connection *connection, void **own,
                      enum MHD_RequestTerminationCode how) {
  Server *server = context;
  Visit *visit = *own;
  if (!visit) return;
  *own = NULL;
  Exchange *x = &visit->exchange;
  exchange_end(x);
  release_body(visit);
  bool whole = how == MHD_REQUEST_TERMINATED_COMPLETED_OK;
  int status = whole ? x->status : STATUS_CLIENT_GONE;
  double seconds = machine_seconds() - visit->start_time;
  server->answers[visit->route - ROUTES][status]++;
  server->microseconds[visit->route - ROUTES] += (long)(seconds * 1e6);
  if (server->options->verbose) report_note("%d %s %.3f s", status, visit->route->path, seconds);
  server->requests--;
  if (whole && visit->body_is_unread) linger(connection);
  free(x->reply.bytes);
  free(visit);
}

// One that came over the limit is marked by a context, and does not count.
static void count_connection(void *context, struct MHD_Connection *connection, void **surplus,
                             enum MHD_ConnectionNotificationCode change) {
  (void)connection;
  Server *server = context;
  bool starts = change == MHD_CONNECTION_NOTIFY_STARTED;
  if (starts) *surplus = server->connections >= server->limits.connections ? server : NULL;
  if (!*surplus) server->connections += starts ? 1 : -1;
}

static bool allow_files(int connections, Error *error) {
  struct rlimit files;
  rlim_t wanted = (rlim_t)connections + SPARE_CONNECTIONS + SPARE_FILES;
  if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur >= wanted) return true;
  files.rlim_cur = wanted;
  return setrlimit(RLIMIT_NOFILE, &files) == 0 ||
         FAIL(error, "this process may open only %lu files; lower --max-connections",
              (unsigned long)files.rlim_max);
}

struct MHD_Daemon *http_start(Server *server, Error *error) {
  const ServerLimits *limits = &server->limits;
  if (!allow_files(limits->connections, error) || !access_listen(&server->access, error))
    return NULL;
  page_write_policy(server->page_policy, sizeof server->page_policy);
  struct MHD_Daemon *daemon = MHD_start_daemon(
      MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
      handle, server,                                                                    //
      MHD_OPTION_LISTEN_SOCKET, server->access.socket,                                   //
      MHD_OPTION_CONNECTION_LIMIT, (unsigned)(limits->connections + SPARE_CONNECTIONS),  //
      MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)limits->idle_seconds,                     //
      MHD_OPTION_NOTIFY_COMPLETED, end_visit, server,                                    //
      MHD_OPTION_NOTIFY_CONNECTION, count_connection, server, MHD_OPTION_END);
  if (!daemon) (void)FAIL(error, "cannot start the HTTP server");
  return daemon;
}

void http_stop(Server *server, struct MHD_Daemon *daemon) {
  server->draining = true;
  MHD_quiesce_daemon(daemon);
  shutdown(server->access.socket, SHUT_RDWR);  // so that newcomers are refused, not kept waiting
  while (server->requests) poll(NULL, 0, TICK_MILLISECONDS);
  MHD_stop_daemon(daemon);
}
