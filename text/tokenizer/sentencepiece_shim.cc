#include "text/tokenizer/sentencepiece_shim.h"

#include <sentencepiece_processor.h>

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

}  // namespace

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
  return with_model(self, error, [&] {
    std::vector<std::string> pieces;
    if (!check(self->processor.Encode({text.bytes, text.length}, &pieces), error)) return false;
    for (const std::string &piece : pieces)
      if (!take(context, Slice{piece.data(), piece.size()})) return false;
    return true;
  });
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
