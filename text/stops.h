// The text of an output, which ends where its stop string begins.
#pragma once

#include "engine/request.h"
#include "text/tokenizer/tokenizer.h"

// Replaces `text` with that of the request's target prefix and `ids`, which ended by `finish`. With
// FINISH_NONE more ids will follow, and the result is the start of every later one.
// `continues` is for a model without an encoder, whose output goes on from the input.
bool stops_cut(const Tokenizer *, const Request *, bool continues, IdList ids, Finish, Text *,
               Error *);
// The same with FINISH_NONE, for a `text` that is already that of the first `known` ids. Its cost
// does not grow with those.
bool stops_extend(const Tokenizer *, const Request *, bool continues, IdList ids, int known, Text *,
                  Error *);
