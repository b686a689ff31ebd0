// Turns a request's settings into the rules and the list that its slot holds (kernels/search.h).
#pragma once

#include "engine/request.h"
#include "kernels/search.h"

// Sets the members of `need` that depend on the settings alone.
void rules_measure(const Settings *, Need *need);

// `list` has room for twice the request's need.list. Returns how many words of it the slot needs.
int rules_make(const Request *, const Settings *, int vocabulary, Rules *, int32_t *words);
