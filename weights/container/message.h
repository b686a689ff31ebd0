// Has protobuf-c unpack a message, and tells a lack of memory from damage, which it does not.
#pragma once

#include "base/bytes.h"
#include "base/error.h"

#include <errno.h>
#include <protobuf-c/protobuf-c.h>

// False if memory ran out. Otherwise `*message` is NULL if the bytes are no such message.
static inline bool message_unpack(const ProtobufCMessageDescriptor *type, Bytes bytes,
                                  ProtobufCMessage **message, Error *error) {
  errno = 0;
  *message = protobuf_c_message_unpack(type, NULL, bytes.size, bytes.data);
  return *message || errno != ENOMEM || FAIL_MEMORY(error);
}
