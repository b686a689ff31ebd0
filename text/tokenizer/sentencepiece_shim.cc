#include "text/tokenizer/sentencepiece_shim.h"

#include <sentencepiece_processor.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <new>

struct SentencePiece {
  Slice file{};
  std::once_flag once;
  sentencepiece::util::Status loaded;
  sentencepiece::SentencePieceProcessor processor;
};

namespace {

bool check(const sentencepiece::util::Status &status, Error *error) {
  return status.ok() || FAIL(error, "SentencePiece: %s", status.ToString().c_str());
}

// Does the work once the model is loaded. No exception may reach the C callers.
template <typename Work>
bool with_model(SentencePiece *self, Error *error, Work work) {
  try {
    std::call_once(self->once, [self] {
      self->loaded = self->processor.LoadFromSerializedProto({self->file.bytes, self->file.length});
    });
    return check(self->loaded, error) && work();
  } catch (const std::bad_alloc &) {
    return FAIL_MEMORY(error);
  } catch (const std::exception &exception) {
    return FAIL(error, "SentencePiece: %s", exception.what());
  }
}

// The library takes some 150 bytes for each byte of a text, so a long one is given to it in parts.
// No piece reaches across a space, and the space that it puts before a text stands for the one cut.
Slice first_part(Slice text) {
  const size_t PART = 1 << 16;
  const void *space =
      text.length > PART ? memchr(text.bytes + PART, ' ', text.length - PART) : nullptr;
  return {text.bytes, space ? size_t(static_cast<const char *>(space) - text.bytes) : text.length};
}

bool is_all_unknown(const SentencePiece *self, Slice text) {
  std::vector<int> ids;
  if (memchr(text.bytes, ' ', text.length) ||
      !self->processor.Encode({text.bytes, text.length}, &ids).ok())
    return false;
  return !ids.empty() && self->processor.IsUnknown(ids.back()) &&
         (ids.size() == 1 || (ids.size() == 2 && self->processor.IdToPiece(ids[0]) == "\u2581"));
}

}  // namespace

// The library joins a run of unknown characters into one piece by copying it again for each of
// them. No vocabulary has a piece of two blocks, so the rest of such a run can be left out.
bool sentencepiece_shorten(SentencePiece *self, Slice text, Text *shorter, Error *error) {
  const size_t BLOCK = 512;
  return with_model(self, error, [&] {
    int run = 0;
    for (size_t at = 0, end, last = 0; at < text.length; at = end) {
      end = std::min(at + BLOCK, text.length);
      while (end < text.length && utf8_continues(text.bytes[end])) end++;
      run = is_all_unknown(self, {text.bytes + at, end - at}) ? run + 1 : 0;
      if (run > 2) shorter->length = last;
      last = shorter->length;
      if (!text_add(shorter, text.bytes + at, end - at, error)) return false;
    }
    return true;
  });
}

SentencePiece *sentencepiece_create(Slice file, Error *error) {
  auto *self = new (std::nothrow) SentencePiece;
  if (self)
    self->file = file;
  else
    (void)FAIL_MEMORY(error);
  return self;
}

void sentencepiece_destroy(SentencePiece *self) { delete self; }

bool sentencepiece_load(SentencePiece *self, Error *error) {
  return with_model(self, error, [] { return true; });
}

bool sentencepiece_encode(SentencePiece *self, Slice text, bool (*take)(void *, Slice),
                          void *context, Error *error) {
  const size_t LONG = 4096;
  Text shorter{};
  bool ok = text.length <= LONG || sentencepiece_shorten(self, text, &shorter, error);
  if (text.length > LONG) text = text_slice(&shorter);
  ok = ok && with_model(self, error, [&] {
         std::vector<std::string> pieces;
         for (Slice part; text.length;
              text = {text.bytes + part.length, text.length - part.length}) {
           part = first_part(text);
           if (!check(self->processor.Encode({part.bytes, part.length}, &pieces), error))
             return false;
           for (const std::string &piece : pieces)
             if (!take(context, Slice{piece.data(), piece.size()})) return false;
         }
         return true;
       });
  free(shorter.bytes);
  return ok;
}

bool sentencepiece_decode(SentencePiece *self, const Slice *pieces, size_t count, Text *text,
                          Error *error) {
  return with_model(self, error, [&] {
    std::vector<std::string> copies;
    copies.reserve(count);
    for (size_t i = 0; i < count; i++) copies.emplace_back(pieces[i].bytes, pieces[i].length);
    std::string result;
    return check(self->processor.Decode(copies, &result), error) &&
           text_add_repaired(text, Slice{result.data(), result.size()}, error);
  });
}
