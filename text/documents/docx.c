// A Word file is a zip. The parts with text make up the skeleton, and libzip copies the others.
#include "base/list.h"
#include "text/documents/characters.h"
#include "text/documents/formats.h"
#include "text/documents/word_text.h"

#include <stdlib.h>
#include <zip.h>

// The source lives on after the zip is closed, and then holds what was written. It owns a copy of
// the package, since libzip 1.7 frees even a borrowed one once it has reused its first half.
static zip_t *open_zip(const Text *package, zip_source_t **source, Error *error) {
  zip_error_t fault;
  zip_error_init(&fault);
  zip_error_set(&fault, ZIP_ER_MEMORY, 0);
  char *copy = package->length ? malloc(package->length) : NULL;  // it frees no empty one
  if (copy) memcpy(copy, text_slice(package).bytes, package->length);
  *source =
      copy || !package->length ? zip_source_buffer_create(copy, package->length, 1, &fault) : NULL;
  if (!*source) free(copy);
  // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the source frees the copy
  zip_t *zip = *source ? zip_open_from_source(*source, 0, &fault) : NULL;
  if (zip)
    zip_source_keep(*source);
  else
    error_format(error, FAULT_FAILED, "it is no .docx file, or it has a password: %s",
                 zip_error_strerror(&fault));
  zip_error_fini(&fault);
  return zip;
}

static bool has_text(const char *path) {
  if (!path || !starts_with(slice_of(path), "word/")) return false;
  Slice name = {path + 5, strcspn(path + 5, "0123456789.")};
  const char *ending = name.bytes + name.length;
  return is_listed(name, "comments document endnotes footer footnotes header ") &&
         strcmp(ending + strspn(ending, "0123456789"), ".xml") == 0;
}

// The sizes that a zip states are not trusted.
static bool unpack(zip_t *zip, zip_int64_t entry, size_t *room, Text *text, Error *error) {
  zip_file_t *file = zip_fopen_index(zip, (zip_uint64_t)entry, 0);
  if (!file) return FAIL(error, "%s", zip_strerror(zip));
  char block[1 << 14];
  bool ok = text_add(text, "", 0, error);
  for (zip_int64_t size; ok && (size = zip_fread(file, block, sizeof block));) {
    if (size < 0)
      ok = FAIL(error, "%s", zip_file_strerror(file));
    else if ((size_t)size > *room)
      ok = FAIL(error, "the text unpacks to more than %d MiB", MAX_DOCUMENT_BYTES >> 20);
    else
      ok = text_add(text, block, (size_t)size, error);
    *room -= (size_t)size;
  }
  zip_fclose(file);
  return ok;
}

static bool read_parts(zip_t *zip, Rewrite *rewrite) {
  Document *document = rewrite->document;
  Error *error = document->error;
  size_t room = MAX_DOCUMENT_BYTES;
  for (zip_int64_t i = 0; i < zip_get_num_entries(zip, 0); i++) {
    const char *name = zip_get_name(zip, (zip_uint64_t)i, 0);
    if (!has_text(name)) continue;
    DocumentPart part = {{rewrite->text.length, 0}, i};
    document->skeleton.length = 0;
    if (!unpack(zip, i, &room, &document->skeleton, error) || !word_text_parse(rewrite))
      return FAIL_IN(error, "%s", name);
    part.bytes.end = rewrite->text.length;
    if (!LIST_APPEND(document->parts, document->part_count, &part, error)) return false;
  }
  return document->part_count || FAIL(error, "it is no .docx file: it has no word/document.xml");
}

bool docx_parse(Document *document) {
  document->package = document->skeleton;
  document->skeleton = (Text){0};
  zip_source_t *source;
  zip_t *zip = open_zip(&document->package, &source, document->error);
  Rewrite rewrite = {.document = document};
  bool ok = zip && read_parts(zip, &rewrite);
  skeleton_replace(document, rewrite.text);
  if (zip) zip_discard(zip);
  zip_source_free(source);
  return ok;
}

// It keeps its time, so that the same translation makes the same file.
static bool replace_part(zip_t *zip, zip_uint64_t entry, const Text *part) {
  zip_stat_t old;
  if (zip_stat_index(zip, entry, 0, &old) != 0) return false;
  zip_source_t *source = zip_source_buffer(zip, part->bytes, part->length, 0);
  if (source && zip_file_replace(zip, entry, source, 0) == 0)
    return zip_file_set_mtime(zip, entry, old.mtime, 0) == 0;
  zip_source_free(source);
  return false;
}

static bool read_source(zip_source_t *source, Text *file, Error *error) {
  char block[1 << 14];
  zip_int64_t size = zip_source_open(source);
  bool ok = true;
  if (size == 0) {
    while (ok && (size = zip_source_read(source, block, sizeof block)) > 0)
      ok = text_add(file, block, (size_t)size, error);
    zip_source_close(source);
  }
  return ok && (size == 0 || FAIL(error, "%s", zip_error_strerror(zip_source_error(source))));
}

bool docx_pack(const Document *document, const Text *parts, Text *file, Error *error) {
  zip_source_t *source;
  zip_t *zip = open_zip(&document->package, &source, error);
  bool ok = zip != NULL;
  for (int i = 0; ok && i < document->part_count; i++)
    ok = !parts[i].bytes || replace_part(zip, (zip_uint64_t)document->parts[i].entry, &parts[i]);
  ok = ok && zip_close(zip) == 0;
  if (zip && !ok) {
    error_format(error, FAULT_FAILED, "cannot pack the translation: %s", zip_strerror(zip));
    zip_discard(zip);
  }
  ok = ok && read_source(source, file, error);
  zip_source_free(source);
  return ok;
}
