#include "cli/documents/links.h"

#include "base/list.h"
#include "cli/documents/round.h"

#include <ctype.h>
#include <stdlib.h>

// Sites spell a page "install.md", "install.html" or "install/", so it goes by its bare name.
typedef struct Link {
  char *page, *anchor;  // one allocation
} Link;

static Slice bare_name(const char *path, size_t length) {
  while (length && path[length - 1] == '/') length--;
  const char *slash = memrchr(path, '/', length), *name = slash ? slash + 1 : path;
  const char *dot = memrchr(name, '.', (size_t)(path + length - name));
  return (Slice){name, (size_t)((dot ? dot : path + length) - name)};
}

static bool add_link(Links *links, const char *target, Error *error) {
  const char *anchor = strchr(target, '#');
  Slice page = bare_name(target, (size_t)(anchor - target));
  Link link = {strdup(page.bytes)};
  if (!link.page) return FAIL_MEMORY(error);
  link.page[page.length] = 0;
  link.anchor = link.page + (anchor + 1 - page.bytes);
  if (LIST_APPEND(links->items, links->count, &link, error)) return true;
  free(link.page);
  return false;
}

// Most files need not be parsed twice.
static bool may_link(const char *text) {
  for (const char *at = text; *at && (at = strchr(at + 1, '#'));)
    if (isalnum((uint8_t)at[-1]) || at[-1] == '/') return true;
  return false;
}

static xfrun_document *open_if_it_links(const File *file, const Options *options) {
  Text bytes = {0};
  Error ignored;
  bool links = option_is(file->format, "md") && file_read(file, options, &bytes, &ignored) &&
               may_link(text_slice(&bytes).bytes);
  xfrun_document *document =
      links ? xfrun_document_open("md", bytes.bytes, bytes.length, NULL, &ignored) : NULL;
  free(bytes.bytes);
  return document;
}

static int by_page(const void *left, const void *right) {
  const Link *a = left, *b = right;
  int order = strcmp(a->page, b->page);
  return order ? order : strcmp(a->anchor, b->anchor);
}

// Many pages link to the same place, and every file of that name would look each link up.
static void sort_without_repeats(Links *links) {
  qsort(links->items, (size_t)links->count, sizeof(Link), by_page);
  int kept = 1;
  for (int i = 1; i < links->count; i++)
    if (by_page(&links->items[kept - 1], &links->items[i]))
      links->items[kept++] = links->items[i];
    else
      free(links->items[i].page);
  links->count = kept;
}

bool links_find(Links *links, const Files *files, const Options *options, Error *error) {
  bool ok = true;
#pragma omp parallel for schedule(dynamic) num_threads(round_threads())
  for (int i = 0; i < files->count; i++) {
    xfrun_document *document = open_if_it_links(&files->items[i], options);
    const char *target;
#pragma omp critical
    for (size_t n = 0; ok && document && (target = xfrun_document_link(document, n)); n++)
      ok = add_link(links, target, error);
    xfrun_document_close(document);
  }
  if (links->count) sort_without_repeats(links);
  return ok;
}

bool links_keep(const Links *links, const File *file, xfrun_document *document, Error *error) {
  if (!links->count) return true;
  Slice name = bare_name(file->input, strlen(file->input));
  int first = 0;
  LIST_SKIP(first, links->count, strncmp(links->items[middle].page, name.bytes, name.length) < 0);
  for (; first < links->count && slice_equals(slice_of(links->items[first].page), name); first++)
    if (!xfrun_document_keep_anchor(document, links->items[first].anchor, error)) return false;
  return true;
}

void links_free(Links *links) {
  for (int i = 0; i < links->count; i++) free(links->items[i].page);
  free(links->items);
}
