#include "media/containers.h"

#include <ctype.h>
#include <stdlib.h>
#include <sys/param.h>

enum { CHUNK_HEAD = 8, MOST_HEAD = 1 << 24 };
// Programs that write to a pipe give 0 as the size, or one of several values from here up.
enum { LEAST_PLACEHOLDER = 0x7FFF0000 };
enum { OGG_HEAD = 27, OGG_MOST_PAGE = 65307, OGG_LAST_PAGE = 4 };

// `*whole` says whether there were so many more bytes.
static bool read_on(const MediaFile *file, Text *head, size_t size, bool *whole, Error *error) {
  if (!text_reserve(head, size, error)) return false;
  int64_t count =
      media_read(file, (int64_t)head->length, head->bytes + head->length, (int64_t)size, error);
  head->length += (size_t)MAX(count, 0);
  *whole = count == (int64_t)size;
  return count >= 0;
}

// A length of 64 bits, or 0 for a placeholder.
static int64_t long_size(const void *bytes) {
  return word_at(bytes, 1) >> 18 ? 0 : (int64_t)word_at(bytes, 1) << 32 | word_at(bytes, 0);
}

// RF64 has its sizes in a first chunk of its own.
static WaveData place_long_samples(Slice head) {
  enum { DATA_SIZE = 28 };
  if (!slice_has_at(head, CONTAINER_MARK, "ds64") || head.length < DATA_SIZE + 8)
    return (WaveData){0};
  int64_t size = long_size(head.bytes + DATA_SIZE);
  return (WaveData){(int64_t)head.length, size ? size : -1};
}

// A recorder that was killed leaves the size of an earlier moment. What else may follow the
// samples, a chunk or a tag, starts with its name.
static bool samples_go_on(const MediaFile *file, int64_t end) {
  enum { MOST_PADDING = 4096 };
  uint8_t name[3] = {0};
  if (file->size - end <= MOST_PADDING) return false;
  media_read(file, end + end % 2, name, sizeof name, &(Error){0});
  return !isprint(name[0]) || !isprint(name[1]) || !isprint(name[2]);
}

static WaveData place_samples(const MediaFile *file, Slice head, int64_t size) {
  if (slice_has_at(head, 0, "RF64")) return place_long_samples(head);
  WaveData data = {(int64_t)head.length, size};
  // A file without samples may still have other chunks after them, which its own size then counts.
  int64_t stated = (int64_t)word_at(head.bytes, 1) + CHUNK_HEAD;
  bool is_empty = size == 0 && stated == file->size;
  if ((size == 0 && !is_empty) || (size >= LEAST_PLACEHOLDER && data.start + size > file->size))
    data.size = -1;
  if (stated <= data.start + size + 1 && samples_go_on(file, data.start + size)) data.size = -1;
  // Past 4 GiB the size has wrapped around, or is a placeholder after all.
  if (file->size > (int64_t)UINT32_MAX) data.size = -1;
  return data;
}

bool container_read_head(const MediaFile *file, Text *head, WaveData *data, Error *error) {
  bool whole;
  *data = (WaveData){0};
  if (!read_on(file, head, CONTAINER_MARK, &whole, error)) return false;
  Slice mark = text_slice(head);
  if (!slice_has_at(mark, 0, "RIFF") && !slice_has_at(mark, 0, "RF64")) return true;
  if (!slice_has_at(mark, 8, "WAVE")) return true;
  while (whole) {
    size_t at = head->length;
    if (!read_on(file, head, CHUNK_HEAD, &whole, error)) return false;
    if (!whole) break;
    size_t size = word_at(head->bytes + at, 1);
    if (slice_has_at(text_slice(head), at, "data")) {
      *data = place_samples(file, text_slice(head), (int64_t)size);
      break;
    }
    if (at + size > MOST_HEAD) break;
    if (!read_on(file, head, size + size % 2, &whole, error)) return false;
  }
  return true;
}

// Whether a page starts here and ends with the bytes.
static bool is_final_page(const uint8_t *page, int64_t room) {
  if (room < OGG_HEAD || memcmp(page, "OggS", 4) != 0) return false;
  int64_t parts = page[OGG_HEAD - 1], size = OGG_HEAD + parts;
  for (int64_t i = 0; i < parts && OGG_HEAD + i < room; i++) size += page[OGG_HEAD + i];
  // Some taggers add 128 bytes of ID3 to any file.
  return size == room || (size + 128 == room && memcmp(page + size, "TAG", 3) == 0);
}

// libsndfile reads up to where the pages stop, and only the first of several streams.
static bool check_ogg(const MediaFile *file, Error *error) {
  enum { SERIAL = 14 };
  uint8_t first[OGG_HEAD] = {0}, tail[OGG_MOST_PAGE + 128];
  int64_t size =
      media_read(file, MAX(file->size - (int64_t)sizeof tail, 0), tail, sizeof tail, error);
  if (size < 0 || media_read(file, 0, first, sizeof first, error) < 0) return false;
  int64_t at = size - OGG_HEAD;
  while (at >= 0 && !is_final_page(tail + at, size - at)) at--;
  if (at < 0) return FAIL(error, "the file is cut off: its last Ogg page is not whole");
  return memcmp(first + SERIAL, tail + at + SERIAL, 4) == 0 ||
         FAIL(error, "this Ogg file holds several streams; join them with: ffmpeg -i FILE out.wav");
}

Mp3Note container_mp3_note(const MediaFile *file) {
  enum { ID3_HEAD = 10, FRAMES_AND_BYTES = 3 };
  uint8_t start[64] = {0};
  Error ignored;
  int64_t frame = 0;
  media_read(file, 0, start, sizeof start, &ignored);
  if (memcmp(start, "ID3", 3) == 0) {
    frame = ID3_HEAD + (start[6] << 21 | start[7] << 14 | start[8] << 7 | start[9]);
    media_read(file, frame, start, sizeof start, &ignored);
  }
  const char *note = memmem(start, sizeof start - 12, "Xing", 4);
  if (!note) note = memmem(start, sizeof start - 12, "Info", 4);
  if (start[0] != 0xFF || !note || (note[7] & FRAMES_AND_BYTES) != FRAMES_AND_BYTES)
    return (Mp3Note){0};
  return (Mp3Note){frame + (note - (const char *)start), __builtin_bswap32(word_at(note, 3))};
}

static bool check_size(int64_t size, int64_t stated, Error *error) {
  return size >= stated || FAIL(error, "the file is cut off: it has %lld of its %lld bytes",
                                (long long)size, (long long)stated);
}

static int64_t sphere_number(const char *head, const char *name) {
  enum { TYPE = 4 };  // " -i ", or " -s1" and a space
  const char *field = strstr(head, name);
  if (!field || strlen(field) < strlen(name) + TYPE) return 0;
  long long number = strtoll(field + strlen(name) + TYPE, NULL, 10);
  return number > 0 && number <= INT32_MAX ? number : 0;
}

// That of the samples, unless they are compressed.
static int64_t sphere_size(const char *head) {
  int64_t width = sphere_number(head, "sample_n_bytes") * sphere_number(head, "channel_count");
  return strstr(head, "embedded") || width > UINT16_MAX
             ? 0
             : width * sphere_number(head, "sample_count");
}

// The least size that a header gives its file, or 0. libsndfile reads these formats to wherever
// they end.
static int64_t stated_size(const MediaFile *file) {
  enum { HEAD = 1024 };
  char bytes[HEAD + 1] = {0};
  media_read(file, 0, bytes, HEAD, &(Error){0});
  Slice head = {bytes, HEAD};
  if (slice_has_at(head, 0, "NIST_1A")) return HEAD + sphere_size(bytes);
  if (slice_has_at(head, 0, "riff") && slice_has_at(head, 24, "wave")) return long_size(bytes + 16);
  int64_t size = 0;
  if (slice_has_at(head, 0, ".snd")) size = __builtin_bswap32(word_at(bytes, 2));
  if (slice_has_at(head, 0, "FORM") && slice_has_at(head, 8, "AIF"))
    size = __builtin_bswap32(word_at(bytes, 1));
  return size < LEAST_PLACEHOLDER / 2 ? size : 0;
}

bool container_check_whole(const MediaFile *file, Slice head, WaveData data, Error *error) {
  if (slice_has_at(head, 0, "OggS")) return check_ogg(file, error);
  if (data.start) return check_size(file->size, data.start + data.size, error);
  if (!check_size(file->size, stated_size(file), error)) return false;
  // Tag editors leave the stated size a little off. The decoder finds what this lets pass.
  int64_t stated = container_mp3_note(file).size;
  return file->size > stated - stated / 100 || check_size(file->size, stated, error);
}

static const char *describe(Slice head) {
  static const struct {
    size_t at;
    const char *mark, *cause;
  } KNOWN[] = {
      {4, "ftyp", "xfrun does not read MP4, M4A or MOV files"},
      {0, "\x1a\x45\xdf\xa3", "xfrun does not read WebM or Matroska files"},
      {0, "\x30\x26\xb2\x75", "xfrun does not read WMA files"},
      {0, "\xff\xf1", "xfrun does not read AAC files"},
      {0, "\xff\xf9", "xfrun does not read AAC files"},
      {0, "#!AMR", "xfrun does not read AMR files"},
      {8, "AVI ", "xfrun does not read AVI files"},
      {8, "WAVE", "this WAV file is cut off or damaged, or has a codec that xfrun does not read"},
      {0, "OggS", "this Ogg file is cut off or damaged, or has a codec that xfrun does not read"},
      {0, "caff", "this CAF file is cut off or damaged, or has a codec that xfrun does not read"},
      {0, "fLaC", "this FLAC file is cut off or damaged"},
      {0, "ID3", "this MP3 file is cut off or damaged, or libsndfile is older than 1.1"},
  };
  for (size_t i = 0; i < sizeof KNOWN / sizeof *KNOWN; i++)
    if (slice_has_at(head, KNOWN[i].at, KNOWN[i].mark)) return KNOWN[i].cause;
  return "this is not audio that xfrun reads (WAV, FLAC, MP3, Ogg, Opus, AIFF)";
}

bool container_refuse(Slice head, const char *path, Error *error) {
  static const char PLAIN[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./-";
  // The line is there to be pasted into a shell, so it names only a path that means nothing more.
  bool plain = path && *path != '-' && strlen(path) < 200 && !path[strspn(path, PLAIN)];
  return FAIL(error, "%s; convert it with: ffmpeg -i %s -ac 1 -ar 16000 converted.wav",
              describe(head), plain ? path : "FILE");
}
