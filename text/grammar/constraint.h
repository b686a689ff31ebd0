// Schemas, regexes and choices, compiled once for all requests, and a guide for each request.
// Any thread may call these.
#pragma once

#include "engine/guide.h"
#include "engine/model/settings.h"

typedef enum {
  CONSTRAINT_SCHEMA,
  CONSTRAINT_REGEX,
  CONSTRAINT_CHOICE,
  CONSTRAINT_TAGGED_CALLS,  // these two take a schema, as tool_calls.h says
  CONSTRAINT_BARE_CALLS
} ConstraintKind;
typedef struct Constraint Constraint;
// Those of one vocabulary. It keeps the latest that nobody holds, with the masks that they have
// found.
typedef struct Constraints Constraints;

// The texts must outlive it. A constraint forgets its states and masks when they pass `room` bytes,
// and those that nobody holds keep four times that together.
Constraints *constraints_create(const TokenTexts *, size_t room, Error *);
void constraints_free(Constraints *);

// Choices each end with a NUL. A fault of the source is FAULT_USAGE.
Constraint *constraint_hold(Constraints *, ConstraintKind, Slice source, Error *);
void constraint_release(Constraint *);
bool constraint_may_start_with_space(const Constraint *);

typedef struct {
  IdList prefix;     // which the output starts with
  IdList end_ids;    // allowed just where the output is whole
  bool drops_space;  // a first space is allowed, and is no part of the output
} GuideOptions;

// The constraint and the lists must outlive it. Fails if the prefix breaks the constraint.
Guide *guide_create(Constraint *, GuideOptions, Error *);
void guide_free(Guide *);
