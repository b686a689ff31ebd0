// What libsndfile does not tell about a file: whether it is whole, and what it is if not audio that
// it reads.
#pragma once

#include "base/text.h"
#include "media/file.h"

enum { CONTAINER_MARK = 12 };  // bytes that tell the formats apart

// Where a WAV file's samples are.
typedef struct {
  int64_t start;  // 0: this is no such file
  int64_t size;   // -1: its writer did not know, so they run to the end
} WaveData;

// Reads the mark into `head`, and of a WAV file all that comes before its samples.
bool container_read_head(const MediaFile *, Text *head, WaveData *, Error *);

// The note of its length that an MP3 file may have in its first frame.
typedef struct {
  int64_t place, size;  // of the note, and of all frames; both 0 if there is none
} Mp3Note;

Mp3Note container_mp3_note(const MediaFile *);

// Fails for a file that has lost its end, as far as its structure shows. Not for a pipe.
bool container_check_whole(const MediaFile *, Slice head, WaveData, Error *);

// Says why a file with this head cannot be read, and how to convert it. `path` may be NULL.
bool container_refuse(Slice head, const char *path, Error *);
