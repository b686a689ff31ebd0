#include "weights/checkpoint/torch_file.h"

#include "weights/checkpoint/pickle.h"
#include "weights/checkpoint/zip.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_KEY = 256, MAX_RANK = 8 };

typedef struct {
  const char *name;
  DType type;
  size_t size;
} StorageType;

static const StorageType STORAGE_TYPES[] = {
    {"FloatStorage", DTYPE_F32, 4},     {"HalfStorage", DTYPE_F16, 2},
    {"BFloat16Storage", DTYPE_BF16, 2}, {"DoubleStorage", DTYPE_NONE, 8},
    {"LongStorage", DTYPE_NONE, 8},     {"IntStorage", DTYPE_NONE, 4},
    {"ShortStorage", DTYPE_NONE, 2},    {"CharStorage", DTYPE_NONE, 1},
    {"ByteStorage", DTYPE_NONE, 1},     {"BoolStorage", DTYPE_NONE, 1},
};

typedef struct {
  PickleText key;
  const StorageType *type;
  const char *data;  // NULL until found in the file
  size_t size;
} Storage;

typedef struct {
  PickleHeap heap;
  Storage *storages;  // sorted by key
  size_t storage_count;
} Reader;

static bool is_zip(const void *head, size_t size) {
  return size >= 4 && memcmp(head, "PK\3\4", 4) == 0;
}

bool torch_file_recognise(const void *head, size_t size) {
  static const char MAGIC[] = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";  // as pickled
  return is_zip(head, size) || (size > 0 && *(const uint8_t *)head == 0x80 &&
                                memmem(head, size < 32 ? size : 32, MAGIC, sizeof MAGIC - 1));
}

static bool is_name(const PickleValue *value, const char *module, const char *name) {
  return value && pickle_text_is(value->module, module) && pickle_text_is(value->text, name);
}

static bool is_rebuilder(const PickleValue *name) {
  return is_name(name, "torch._utils", "_rebuild_tensor_v2") ||
         is_name(name, "torch._utils", "_rebuild_tensor");
}

static bool is_parameter(const PickleValue *name) {
  return is_name(name, "torch._utils", "_rebuild_parameter");
}

static const StorageType *storage_type(const PickleValue *name) {
  for (size_t i = 0; i < sizeof STORAGE_TYPES / sizeof *STORAGE_TYPES; i++)
    if (is_name(name, "torch", STORAGE_TYPES[i].name)) return &STORAGE_TYPES[i];
  return NULL;
}

static int shown(PickleText text) { return text.length < MAX_KEY ? (int)text.length : MAX_KEY; }

// An unknown name could not run here, but what it would have made cannot be known either.
static bool check_names(const Reader *reader, Error *error) {
  for (const PickleValue *value = reader->heap.newest; value; value = value->older)
    if (value->kind == PICKLE_NAME && !is_rebuilder(value) && !is_parameter(value) &&
        !storage_type(value) && !is_name(value, "collections", "OrderedDict"))
      return FAIL(error, "the pickle names %.*s.%.*s; xfrun reads plain tensors and runs no code",
                  shown(value->module), value->module.data, shown(value->text), value->text.data);
  return true;
}

static int compare_keys(const void *first, const void *second) {
  PickleText a = ((const Storage *)first)->key, b = ((const Storage *)second)->key;
  if (a.length != b.length) return a.length < b.length ? -1 : 1;
  return memcmp(a.data, b.data, a.length);
}

static Storage *find_storage(const Reader *reader, PickleText key) {
  Storage wanted = {.key = key};
  return bsearch(&wanted, reader->storages, reader->storage_count, sizeof wanted, compare_keys);
}

// A reference is ("storage", type, key, device, elements), and in the older form also a view,
// which PyTorch has not written since 0.4.
static bool read_reference(const PickleValue *reference, Storage *storage) {
  const PickleValue *id = reference->argument, *key = pickle_item(id, 2, PICKLE_TEXT);
  if (!key || key->text.length > MAX_KEY || pickle_item(id, 5, PICKLE_SEQUENCE)) return false;
  *storage = (Storage){.key = key->text, .type = storage_type(pickle_item(id, 1, PICKLE_NAME))};
  return storage->type != NULL;
}

static bool list_storages(Reader *reader, Error *error) {
  if (!check_names(reader, error)) return false;
  size_t count = 0;
  for (const PickleValue *value = reader->heap.newest; value; value = value->older)
    count += value->kind == PICKLE_PERSISTENT;
  Storage *storages = reader->storages = calloc(count + 1, sizeof *storages);
  if (!storages) return FAIL_MEMORY(error);
  count = 0;
  for (const PickleValue *value = reader->heap.newest; value; value = value->older)
    if (value->kind == PICKLE_PERSISTENT && !read_reference(value, &storages[count++]))
      return FAIL(error, "a reference to a storage is damaged");
  qsort(storages, count, sizeof *storages, compare_keys);
  for (size_t i = 0; i < count; i++)
    if (i == 0 || compare_keys(&storages[i], &storages[reader->storage_count - 1]) != 0)
      storages[reader->storage_count++] = storages[i];
  return true;
}

// Sets the tensor's shape, if the view lies inside a storage of `room` elements. A view may not
// have more elements than that either, or a few bytes could stand for a huge tensor.
static bool read_view(const PickleValue *arguments, int64_t room, StoredTensor *tensor) {
  const PickleValue *shape = pickle_item(arguments, 2, PICKLE_SEQUENCE);
  const PickleValue *strides = pickle_item(arguments, 3, PICKLE_SEQUENCE);
  if (!shape || shape->count > MAX_RANK) return false;
  int64_t last = 0, elements = 1;
  for (size_t i = 0; i < shape->count; i++) {
    const PickleValue *size = pickle_item(shape, i, PICKLE_INTEGER);
    const PickleValue *stride = pickle_item(strides, i, PICKLE_INTEGER);
    int64_t reach = 0;
    if (!size || !stride || size->integer < 0 || stride->integer < 0 ||
        __builtin_mul_overflow(elements, size->integer, &elements) ||
        __builtin_mul_overflow(size->integer - 1, stride->integer, &reach) ||
        __builtin_add_overflow(last, reach, &last))
      return false;
    if (elements) stored_add_dimension(tensor, size->integer, stride->integer);
  }
  if (!elements) tensor->rank = 0;
  return elements == 0 || (last < room && (elements <= room || tensor->type == DTYPE_NONE));
}

// The arguments are (storage, offset, shape, strides, ...).
static bool read_tensor(const Reader *reader, const PickleValue *arguments, StoredTensor *tensor) {
  const PickleValue *reference = pickle_item(arguments, 0, PICKLE_PERSISTENT);
  const PickleValue *offset = pickle_item(arguments, 1, PICKLE_INTEGER);
  Storage named;
  if (!reference || !offset || !read_reference(reference, &named)) return false;
  const Storage *storage = find_storage(reader, named.key);
  int64_t elements = (int64_t)(storage->size / named.type->size);
  if (!storage->data || offset->integer < 0 || offset->integer > elements) return false;
  tensor->type = named.type->type;
  tensor->type_name = named.type->name;
  tensor->data = storage->data + (size_t)offset->integer * named.type->size;
  return read_view(arguments, elements - offset->integer, tensor);
}

static bool add_tensors(const Reader *reader, const PickleValue *root, StateDict *dict,
                        Error *error) {
  if (root->kind != PICKLE_DICT && root->kind != PICKLE_CALL)
    return FAIL(error, "the pickle is not a dictionary of tensors");
  for (size_t i = 0; i < root->count; i += 2) {
    const PickleValue *key = pickle_item(root, i, PICKLE_TEXT);
    const PickleValue *call = pickle_item(root, i + 1, PICKLE_CALL);
    if (call && is_parameter(call->function)) call = pickle_item(call->argument, 0, PICKLE_CALL);
    if (!key || !call || !is_rebuilder(call->function)) continue;
    StoredTensor tensor = {.name = key->text.data};
    if (!read_tensor(reader, call->argument, &tensor))
      return FAIL(error, "tensor %.*s is damaged or lies outside its storage", shown(key->text),
                  key->text.data);
    if (!state_dict_add(dict, tensor, key->text.length, error)) return false;
  }
  return true;
}

// Entries lie in one folder, of any name.
static PickleText inner_name(const ZipEntry *entry) {
  const char *slash = memchr(entry->name, '/', entry->name_length);
  size_t skipped = slash ? (size_t)(slash + 1 - entry->name) : 0;
  return (PickleText){entry->name + skipped, entry->name_length - skipped};
}

static bool read_entries(Reader *reader, const ZipEntry *entries, size_t count, StateDict *dict,
                         Error *error) {
  Cursor pickle = {0};
  for (size_t i = 0; i < count; i++) {
    PickleText name = inner_name(&entries[i]), content = {entries[i].data, entries[i].size};
    if (pickle_text_is(name, "data.pkl")) pickle = (Cursor){content.data, content.length, 0, false};
    if (pickle_text_is(name, "byteorder") && !pickle_text_is(content, "little"))
      return FAIL(error, "the tensors are not little-endian");
  }
  if (!pickle.data) return FAIL(error, "this zip file has no data.pkl, so it is not PyTorch's");
  const PickleValue *root = pickle_read(&reader->heap, &pickle, error);
  if (!root || !list_storages(reader, error)) return false;
  for (size_t i = 0; i < count; i++) {
    PickleText name = inner_name(&entries[i]);
    if (name.length < 5 || memcmp(name.data, "data/", 5) != 0) continue;
    Storage *storage = find_storage(reader, (PickleText){name.data + 5, name.length - 5});
    if (!storage) continue;
    storage->data = entries[i].data;
    storage->size = entries[i].size;
  }
  return add_tensors(reader, root, dict, error);
}

static bool read_zip(Reader *reader, Cursor file, StateDict *dict, Error *error) {
  ZipEntry *entries = NULL;
  size_t count = 0;
  bool ok = zip_list(file.data, file.size, &entries, &count, error) &&
            read_entries(reader, entries, count, dict, error);
  free(entries);
  return ok;
}

static bool read_legacy(Reader *reader, Cursor file, StateDict *dict, Error *error) {
  enum { MAGIC, VERSION, SYSTEM, TENSORS, KEYS, PICKLES };
  const PickleValue *pickles[PICKLES];
  for (int i = 0; i < PICKLES; i++) {
    pickles[i] = pickle_read(&reader->heap, &file, error);
    if (!pickles[i]) return false;
  }
  if (!list_storages(reader, error)) return false;
  for (size_t i = 0; i < pickles[KEYS]->count; i++) {
    const PickleValue *key = pickle_item(pickles[KEYS], i, PICKLE_TEXT);
    Storage *storage = key ? find_storage(reader, key->text) : NULL;
    if (!storage) return FAIL(error, "the list of storages is damaged");
    uint64_t elements = cursor_number(&file, 8);
    file.overrun |= __builtin_mul_overflow(elements, storage->type->size, &storage->size);
    storage->data = cursor_take(&file, storage->size);
    if (!storage->data) return FAIL(error, "the file is cut off inside its tensors");
  }
  return add_tensors(reader, pickles[TENSORS], dict, error);
}

bool torch_file_read(StateDict *dict, const char *data, size_t size, Error *error) {
  Reader reader = {0};
  Cursor file = {.data = data, .size = size};
  bool ok = (is_zip(data, size) ? read_zip : read_legacy)(&reader, file, dict, error);
  pickle_free(&reader.heap);
  free(reader.storages);
  return ok;
}
