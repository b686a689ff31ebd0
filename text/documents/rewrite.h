// Making a new skeleton from the old, for formats whose translations need room made for them.
// Segments are then named by their places in the new one.
#pragma once

#include "text/documents/skeleton.h"

typedef struct {
  Document *document;
  Text text;
  size_t copied;  // of the old skeleton
} Rewrite;

// Each returns where the bytes now lie.
static inline Range rewrite_add(Rewrite *rewrite, Slice bytes) {
  size_t start = rewrite->text.length;
  skeleton_append(rewrite->document, &rewrite->text, bytes);
  return (Range){start, rewrite->text.length};
}

static inline Range rewrite_string(Rewrite *rewrite, const char *string) {
  return rewrite_add(rewrite, slice_of(string));
}

static inline Range rewrite_repeat(Rewrite *rewrite, Range old) {
  return rewrite_add(rewrite, skeleton_slice(rewrite->document, old));
}

static inline Range rewrite_copy_until(Rewrite *rewrite, size_t end) {
  Range old = {rewrite->copied, end < rewrite->copied ? rewrite->copied : end};
  rewrite->copied = old.end;
  return rewrite_repeat(rewrite, old);
}

// Copies up to the range, and leaves it out.
static inline void rewrite_drop(Rewrite *rewrite, Range old) {
  rewrite_copy_until(rewrite, old.start);
  if (rewrite->copied < old.end) rewrite->copied = old.end;
}

static inline void rewrite_finish(Rewrite *rewrite) {
  rewrite_copy_until(rewrite, rewrite->document->skeleton.length);
  skeleton_replace(rewrite->document, rewrite->text);
}
