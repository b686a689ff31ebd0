// The links from one Markdown file of a tree to a heading in another.
#pragma once

#include "cli/documents/files.h"

// Starts zeroed.
typedef struct {
  struct Link *items;
  int count;
} Links;

// A file that cannot be read has none; it fails when its turn comes.
bool links_find(Links *, const Files *, const Options *, Error *);
// Has the file's document keep the anchors that are linked to.
bool links_keep(const Links *, const File *, xfrun_document *, Error *);
void links_free(Links *);
