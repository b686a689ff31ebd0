// The server's routes. Each reads an exchange's body and writes its reply.
#pragma once

#include "cli/serve/exchange.h"

// Decides the form of an error, and where a key may stand.
typedef enum { STYLE_OPENAI, STYLE_COHERE, STYLE_LIBRETRANSLATE, STYLE_OPEN } Style;
typedef enum { BODY_NONE, BODY_JSON, BODY_FORM, BODY_AUDIO } BodyKind;

typedef struct {
  const char *method, *path;
  Style style;
  BodyKind body;
  bool (*answer)(Exchange *, Error *);
} Route;

// The last has no method, and stands for every other path.
extern const Route ROUTES[];
extern const int ROUTE_COUNT;

const Route *route_find(const char *path);
json_t *route_error(const Route *, int status, const Error *);

bool route_chat(Exchange *, Error *);
bool route_completions(Exchange *, Error *);
bool route_embeddings(Exchange *, Error *);
bool route_transcriptions(Exchange *, Error *);
bool route_rerank(Exchange *, Error *);
bool route_translate(Exchange *, Error *);
bool route_languages(Exchange *, Error *);
bool route_metrics(Exchange *, Error *);
bool route_page(Exchange *, Error *);

// A Content-Security-Policy under which only the page's own script runs.
void page_write_policy(char *policy, size_t size);
