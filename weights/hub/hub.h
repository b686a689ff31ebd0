// Files of a Hugging Face hub repository, kept in the cache that the hub's own client uses.
#pragma once

#include "weights/load.h"

typedef struct Hub Hub;

// Whether `name` has the form of a hub id: [owner/]model[@revision], or
// owner/model/file.gguf[@revision], which names a file.
bool hub_is_id(const char *name);
bool hub_names_a_file(const char *name);

// Settles which commit `id` means. For a cached model that takes one request, or none offline or
// for a full commit hash; when the hub cannot be reached, the cached commit is taken. Of the
// options only `miss` and the progress callback are used.
Hub *hub_open(const char *id, const LoadOptions *, Error *);
// If the model was `loaded`, what a mirror lacked is recorded for runs that cannot ask it.
void hub_close(Hub *, bool loaded);

// The commit's folder in the cache. It holds the files that have been fetched, now or earlier.
const char *hub_folder(const Hub *);

// The file that the id names, which is in the folder; or NULL.
const char *hub_named_file(const Hub *);

// Whether the commit's weights were in the cache before.
bool hub_has_weights(const Hub *);

// Makes `file`, a path inside the repository, appear in the folder. A file that is cached, or
// known not to exist, costs no request. With `found` NULL the file is required. Otherwise *found
// says whether the repository has it, and if that cannot be learnt the call fails.
bool hub_fetch(Hub *, const char *file, bool *found, Error *);
// The same for a file that cannot change the result: if the weights are cached and the hub gives no
// answer, it counts as absent.
bool hub_try(Hub *, const char *file, bool *found, Error *);
