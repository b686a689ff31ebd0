// A LightSeq protobuf file does not name its schema, so that is told from which fields it has.
// Then protobuf-c unpacks one message of each part at a time, and values are found by field name.
#include "weights/container/message.h"
#include "weights/lightseq/lightseq.h"

#include "proto/lightseq.pb-c.h"
#include "weights/lightseq/source.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

// protobuf-c takes some 50 bytes for each item, however short. Only the floats of an array, which
// may come one to an item, have a reason to be many.
enum { MAX_OTHER_ITEMS = 1 << 16 };

typedef struct {
  Source base;
  const WireFile *file;
  const ProtobufCMessageDescriptor *schema;
  ProtobufCMessage *messages[PART_COUNT];
  int message_layers[PART_COUNT];
} ProtobufSource;

// Which fields below 64 a message has, as a mask for each wire type.
typedef struct {
  uint64_t by_type[8], any;
} Fields;

#define FIELD(number) (UINT64_C(1) << (number))

// Adds to `fields`. False if the bytes are no message, or have too many items.
static bool survey(Bytes rest, Fields *fields) {
  int others = 0;
  for (WireItem item; wire_next(&rest, &item);) {
    others += item.type != WIRE_FIXED32 || item.number > 19;
    if (item.number >= 64 || (item.type == WIRE_BYTES && item.payload.size == 0)) continue;
    fields->by_type[item.type] |= FIELD(item.number);
    fields->any |= FIELD(item.number);
  }
  return rest.size == 0 && others <= MAX_OTHER_ITEMS;
}

static bool is_message(const WireItem *item, uint32_t number) {
  return item->number == number && item->type == WIRE_BYTES;
}

static int count_messages(const WireFile *file, uint32_t number) {
  int count = 0;
  for (int i = 0; i < file->count; i++) count += is_message(&file->items[i], number);
  return count;
}

static Fields fields_of(const WireFile *file, uint32_t number) {
  Fields fields = {0};
  for (int i = 0; i < file->count; i++)
    if (is_message(&file->items[i], number)) survey(file->items[i].payload, &fields);
  return fields;
}

// Every schema has an embedding message, with a token table and a norm, as field 1 or 3.
bool lightseq_protobuf_recognise(const WireFile *file) {
  uint64_t needed = FIELD(1) | FIELD(3);
  for (uint32_t number = 1; number <= 3; number += 2) {
    Fields fields = fields_of(file, number);
    uint64_t arrays = fields.by_type[WIRE_BYTES] | fields.by_type[WIRE_FIXED32];
    if ((arrays & needed) == needed && !fields.by_type[WIRE_VARINT]) return true;
  }
  return false;
}

static void choose_with_two_stacks(ProtobufSource *source) {
  Fields target = fields_of(source->file, 3), settings = fields_of(source->file, 5);
  Source *base = &source->base;
  if (!(target.any & FIELD(4)))
    base->schema = target.any & FIELD(9) ? SCHEMA_MT5 : SCHEMA_T5;
  else
    base->schema = settings.any & (FIELD(23) - FIELD(16)) ? SCHEMA_MOE : SCHEMA_TRANSFORMER;
  base->quantized = base->schema == SCHEMA_TRANSFORMER && target.by_type[WIRE_FIXED32] & FIELD(9);
  source->schema = base->quantized ? &lightseq__quant_transformer__descriptor
                                   : &lightseq__transformer__descriptor;
}

static bool choose_with_one_stack(ProtobufSource *source, Error *error) {
  Fields embedding = fields_of(source->file, 1), settings = fields_of(source->file, 3);
  Source *base = &source->base;
  if (!(embedding.any & FIELD(2)))
    return FAIL(error, "this is a LightSeq Llama in protobuf, a form that has no output matrix");
  if (!(embedding.any & FIELD(9)) && embedding.by_type[WIRE_BYTES] & FIELD(5)) {
    base->schema = SCHEMA_VIT;
    base->quantized = fields_of(source->file, 2).by_type[WIRE_FIXED32] & FIELD(13);
    source->schema =
        base->quantized ? &lightseq__quant_vit__descriptor : &lightseq__vit__descriptor;
    return true;
  }
  if (embedding.any & FIELD(9))
    base->schema = SCHEMA_BERT_CRF;
  else if (settings.by_type[WIRE_BYTES] & FIELD(3) || settings.by_type[WIRE_FIXED32] & FIELD(4) ||
           settings.any >= FIELD(6))
    base->schema = SCHEMA_GPT;
  else if (settings.by_type[WIRE_VARINT] & (FIELD(3) | FIELD(4)))
    base->schema = SCHEMA_BERT;
  else if (!settings.any)
    return FAIL(error, "the LightSeq file is cut off or damaged: it has no model_conf");
  else
    return FAIL(error,
                "this LightSeq file could be a GPT or a pre-norm ReLU BERT; to say which, append "
                "bytes to it with printf '\\32\\2\\60\\0' (GPT) or printf '\\32\\2\\30\\0' (BERT)");
  base->quantized = base->schema != SCHEMA_BERT_CRF && embedding.by_type[WIRE_FIXED32] & FIELD(5);
  if (base->schema == SCHEMA_GPT)
    source->schema =
        base->quantized ? &lightseq__quant_gpt__descriptor : &lightseq__gpt__descriptor;
  else
    source->schema =
        base->quantized ? &lightseq__quant_bert__descriptor : &lightseq__bert__descriptor;
  return true;
}

// NULL for a part that the schema lacks.
static const ProtobufCFieldDescriptor *part_field(const ProtobufSource *source, Part part) {
  return protobuf_c_message_descriptor_get_field_by_name(source->schema, PART_NAMES[part]);
}

// The bytes of a place's message. Protobuf merges the occurrences of a field that is not repeated,
// which is the same as joining their bytes; only then is `joined` set, for the caller to free.
static bool gather(const WireFile *file, uint32_t number, Place place, Bytes *bytes,
                   uint8_t **joined, Error *error) {
  *bytes = (Bytes){(const uint8_t *)"", 0};
  size_t total = 0;
  int seen = 0;
  for (const WireItem *item = file->items; item < file->items + file->count; item++) {
    if (!is_message(item, number)) continue;
    if (seen++ == place.layer) *bytes = item->payload;
    total += item->payload.size;
  }
  if (part_has_layers(place.part) || seen <= 1) return true;
  *joined = malloc(total + 1);
  if (!*joined) return FAIL_MEMORY(error);
  *bytes = (Bytes){*joined, 0};
  for (const WireItem *item = file->items; item < file->items + file->count; item++) {
    if (!is_message(item, number)) continue;
    memcpy(*joined + bytes->size, item->payload.data, item->payload.size);
    bytes->size += item->payload.size;
  }
  return true;
}

static bool unpack(ProtobufSource *source, Place place, Error *error) {
  ProtobufCMessage **message = &source->messages[place.part];
  if (*message && source->message_layers[place.part] == place.layer) return true;
  protobuf_c_message_free_unpacked(*message, NULL);
  *message = NULL;
  const ProtobufCFieldDescriptor *field = part_field(source, place.part);
  Bytes bytes;
  uint8_t *joined = NULL;
  if (!gather(source->file, field->id, place, &bytes, &joined, error)) return false;
  bool plausible = bytes.size <= INT_MAX && survey(bytes, &(Fields){0});
  bool ok = !plausible || message_unpack(field->descriptor, bytes, message, error);
  source->message_layers[place.part] = place.layer;
  Array used = array_of_bytes(bytes.data, bytes.size, !joined && !source->file->gzipped);
  array_evict(&used);
  free(joined);
  return ok && (*message || FAIL(error, "%s is damaged", value_path(place, "").text));
}

static Array array_of_field(const ProtobufCMessage *message,
                            const ProtobufCFieldDescriptor *field) {
  const void *member = (const char *)message + field->offset;
  ElementKind kind = field->type == PROTOBUF_C_TYPE_FLOAT ? ELEMENT_FLOAT : ELEMENT_SIGNED;
  if (field->label == PROTOBUF_C_LABEL_REPEATED) {
    size_t count = *(const size_t *)((const char *)message + field->quantifier_offset);
    return (Array){kind, 4, (int64_t)count, *(const void *const *)member, false};
  }
  if (field->type == PROTOBUF_C_TYPE_BYTES) {
    const ProtobufCBinaryData *bytes = member;
    return array_of_bytes(bytes->data, bytes->len, false);
  }
  // The rest are floats, integers and booleans, all of four bytes. Zero is how absence shows.
  uint32_t bits;
  memcpy(&bits, member, sizeof bits);
  return (Array){kind, 4, bits != 0, member, false};
}

// A MoE has two fields under numbers that T5 and MT5 use for others.
static const char *field_name(Place place, const char *name) {
  if (strcmp(name, "expert_num_encoder") == 0) return "max_step";
  return place.part == PART_DECODER && strcmp(name, "gate_kernel") == 0 ? "ffn_third_kernel" : name;
}

static bool find(Source *base, Place place, const char *name, Array *array, Error *error) {
  ProtobufSource *source = (ProtobufSource *)base;
  if (!unpack(source, place, error)) return false;
  const ProtobufCMessage *message = source->messages[place.part];
  const ProtobufCFieldDescriptor *field =
      protobuf_c_message_descriptor_get_field_by_name(message->descriptor, field_name(place, name));
  *array = field ? array_of_field(message, field) : (Array){0};
  return true;
}

bool lightseq_protobuf_read(Model *model, const WireFile *file, Error *error) {
  ProtobufSource source = {.base = {.format = "LightSeq protobuf", .find = find}, .file = file};
  source.base.layers[PART_ENCODER] = count_messages(file, 2);
  source.base.layers[PART_DECODER] = count_messages(file, 4);
  if (source.base.layers[PART_DECODER] > 0)
    choose_with_two_stacks(&source);
  else if (!choose_with_one_stack(&source, error))
    return false;
  bool ok =
      source_describe(&source.base, model, error) && source_add_tensors(&source.base, model, error);
  for (Part part = 0; part < PART_COUNT; part++)
    protobuf_c_message_free_unpacked(source.messages[part], NULL);
  return ok;
}
