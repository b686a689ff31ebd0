#include "media/audio.h"

#include "base/tensor.h"
#include "media/containers.h"

#include <math.h>
#include <sndfile.h>
#include <soxr.h>
#include <stdlib.h>
#include <sys/param.h>

enum { BLOCK_VALUES = 1 << 14, LEAST_RATE = 1000, MOST_RATE = 768000, ID3_TAIL = 128 };
enum { MP3_FRAME = 1152 };  // samples; encoders differ in whether they count their tag's frame
static const int64_t ENDLESS = (int64_t)1 << 50;

// The recent power of two channels' sum and of their difference.
typedef struct {
  double sum, difference;
  bool inverted;
} Polarity;

struct Audio {
  MediaFile file;
  // What libsndfile sees as its file: `size` bytes from `start`, of `head` if it has any.
  Slice head;
  int64_t start, size, position;
  int64_t hidden;  // a byte that reads as 0, unless this is 0
  bool inflated;   // `size` is more than the file has
  Error failure;   // of a read that libsndfile made

  SNDFILE *decoder;  // NULL if the file's bytes are the samples
  SF_INFO info;
  int64_t frames, promised;  // the second is 0 if the file does not say
  int64_t last;              // the frame before which reading stops
  int64_t most_seconds, samples_left;
  soxr_t resampler;
  bool ended, mends_polarity;
  Polarity polarity;
  int first, end;  // the part of `block` that the resampler has yet to take
  float block[BLOCK_VALUES];
};

static sf_count_t view_size(void *audio) { return ((Audio *)audio)->size; }
static sf_count_t view_tell(void *audio) { return ((Audio *)audio)->position; }

static sf_count_t view_seek(sf_count_t offset, int whence, void *context) {
  Audio *audio = context;
  int64_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? audio->position : audio->size;
  if (offset < -base || offset > ENDLESS - base) return -1;
  return audio->position = base + offset;
}

static sf_count_t view_read(void *to, sf_count_t size, void *context) {
  Audio *audio = context;
  MediaFile head = {-1, {(const uint8_t *)audio->head.bytes, audio->head.length}, audio->size};
  size = MAX(MIN(size, audio->size - audio->position), 0);
  if (audio->inflated && audio->position >= audio->size - ID3_TAIL) {  // where a tag is looked for
    memset(to, 0, (size_t)size);
    audio->position += size;
    return size;
  }
  size = media_read(head.bytes.data ? &head : &audio->file, audio->start + audio->position, to,
                    size, &audio->failure);
  if (audio->hidden && audio->hidden >= audio->position && audio->hidden < audio->position + size)
    ((char *)to)[audio->hidden - audio->position] = 0;
  audio->position += MAX(size, 0);
  return MAX(size, 0);
}

static bool open_view(Audio *audio, Slice head, int64_t start, int64_t size) {
  SF_VIRTUAL_IO calls = {view_size, view_seek, view_read, NULL, view_tell};
  if (audio->decoder) sf_close(audio->decoder);
  audio->head = head, audio->start = start, audio->size = size, audio->position = 0;
  audio->decoder = sf_open_virtual(&calls, SFM_READ, &audio->info, audio);
  return audio->decoder != NULL;
}

// The header alone gives the format. The samples are then read as a file without one, which need
// not be seekable and may be of any length.
static bool open_plain_wave(Audio *audio, Slice head, WaveData data) {
  if (!data.start || !open_view(audio, head, 0, (int64_t)head.length)) return false;
  int type = audio->info.format & SF_FORMAT_SUBMASK;
  if (type > SF_FORMAT_DOUBLE && type != SF_FORMAT_ULAW && type != SF_FORMAT_ALAW) return false;
  audio->info.format = SF_FORMAT_RAW | SF_ENDIAN_LITTLE | type;
  if (!open_view(audio, (Slice){0}, data.start, data.size < 0 ? ENDLESS : data.size)) return false;
  audio->promised = data.size < 0 ? 0 : audio->info.frames;
  return true;
}

// libsndfile stops at the length that an MP3 file's note gives, or that it estimates from the first
// frame and the file's size. Both can be far too short: the first if files were joined, the second
// if the bit rate varies. So such a note is hidden, and the file is said to be larger than it is.
static bool open_mp3(Audio *audio) {
  enum { MOST_RATE_RATIO = 64 };
  Mp3Note note = container_mp3_note(&audio->file);
  bool trusted = note.size && audio->file.size - note.place <= note.size + note.size / 200;
  audio->hidden = trusted ? 0 : note.place;
  int64_t size = trusted ? audio->file.size : MOST_RATE_RATIO * (audio->file.size + ID3_TAIL);
  audio->inflated = !trusted;
  if (!open_view(audio, (Slice){0}, 0, size)) return false;
  audio->promised = trusted ? audio->info.frames : 0;
  return true;
}

static bool open_whole_file(Audio *audio, Slice head) {
  const uint8_t *mark = (const uint8_t *)head.bytes;
  audio->info = (SF_INFO){0};
  if (head.length < CONTAINER_MARK) return false;
  // UTF-16 text starts as a frame of MPEG layer I does, which nobody uses.
  if (mark[0] == 0xFF && mark[1] >= 0xFE) return false;
  if (mark[0] == 0xFF || slice_starts_with(head, slice_of("ID3"))) return open_mp3(audio);
  if (!open_view(audio, (Slice){0}, 0, audio->file.size)) return false;
  bool states = (audio->info.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_FLAC;
  audio->promised = states && audio->info.frames < ENDLESS ? audio->info.frames : 0;
  return true;
}

static bool open_decoder(Audio *audio, MediaSource source, Text *start, Error *error) {
  MediaFile *file = &audio->file;
  WaveData data;
  if (!media_open(file, source, error) || !container_read_head(file, start, &data, error))
    return false;
  Slice head = text_slice(start);
  if (!head.length) return FAIL(error, "the file is empty");
  bool plain = open_plain_wave(audio, head, data);
  if (!plain && file->size < 0 &&
      !media_spool(file, (Bytes){(const uint8_t *)head.bytes, head.length}, error))
    return false;
  if (file->size >= 0 && !container_check_whole(file, head, data, error)) return false;
  if (plain || open_whole_file(audio, head)) return true;
  *error = audio->failure;
  return !audio->failure.fault && container_refuse(head, source.path, error);
}

static bool open_resampler(Audio *audio, int rate, Error *error) {
  int own = audio->info.samplerate;
  if (own < LEAST_RATE || own > MOST_RATE)
    return FAIL(error, "a sample rate of %d Hz is not from %d to %d", own, LEAST_RATE, MOST_RATE);
  if (own == rate) return true;
  soxr_error_t failure;
  audio->resampler = soxr_create(own, rate, 1, &failure, NULL, NULL, NULL);
  return !failure || FAIL(error, "cannot resample from %d Hz: %s", own, failure);
}

static Audio *create(Error *error) {
  Audio *audio = calloc(1, sizeof *audio);
  if (!audio) return (void)FAIL_MEMORY(error), NULL;
  audio->last = ENDLESS;
  return audio;
}

Audio *audio_open(MediaSource source, int rate, Error *error) {
  Audio *audio = create(error);
  Text head = {0};
  bool ok =
      audio && open_decoder(audio, source, &head, error) && open_resampler(audio, rate, error);
  free(head.bytes);
  if (ok) return audio;
  audio_close(audio);
  return NULL;
}

Audio *audio_of_samples(const float *samples, size_t count, Error *error) {
  Audio *audio = create(error);
  if (!audio) return NULL;
  audio->size = (int64_t)(count * sizeof *samples);
  audio->file = (MediaFile){-1, {(const uint8_t *)samples, (size_t)audio->size}, audio->size};
  return audio;
}

void audio_close(Audio *audio) {
  if (!audio) return;
  if (audio->decoder) sf_close(audio->decoder);
  soxr_delete(audio->resampler);
  media_close(&audio->file);
  free(audio);
}

bool audio_is_live(const Audio *audio) { return audio->file.size < 0; }

void audio_limit(Audio *audio, int64_t seconds, int rate) {
  audio->most_seconds = seconds;
  audio->samples_left = seconds * rate;
}

void audio_mend_polarity(Audio *audio) { audio->mends_polarity = audio->info.channels == 2; }

// A balanced microphone in a stereo input gives one channel upside down, and the mean is then
// silence. The bounds lie far apart, so that the level does not jump back and forth.
static void mend_polarity(Audio *audio, int count) {
  static const double SECONDS = 0.25, CANCELLED = 100, FLOOR = 1e-20;
  Polarity p = audio->polarity;
  double kept = 1 - 1 / (SECONDS * audio->info.samplerate);
  int64_t unsure =
      audio->info.samplerate / 50 - audio->frames;  // a few frames may cancel by chance
  float *pair = audio->block;
  for (int i = 0; i < count; i++, pair += 2) {
    double sum = (double)pair[0] + pair[1], difference = (double)pair[0] - pair[1];
    p.sum = kept * p.sum + (sum * sum + FLOOR);
    p.difference = kept * p.difference + (difference * difference + FLOOR);
    p.inverted = i >= unsure && p.difference > (p.inverted ? 1 : CANCELLED) * p.sum;
    if (p.inverted) pair[1] = -pair[1];
  }
  audio->polarity = p;
}

static bool check_end(const Audio *audio, Error *error) {
  double rate = audio->info.samplerate, seconds = (double)audio->frames / rate;
  if (audio->failure.fault) return FAIL(error, "%s", audio->failure.message);
  if (audio->promised - audio->frames > MP3_FRAME)
    return FAIL(error, "the file is cut off or damaged after %.1f of its %.1f seconds", seconds,
                (double)audio->promised / rate);
  return audio->promised || !sf_error(audio->decoder) ||
         FAIL(error, "the file is cut off or damaged after %.1f seconds", seconds);
}

// Fills the block with the mean of the channels. It asks for no more than is wanted, since a pipe
// would be waited for.
static bool decode(Audio *audio, int wanted, Error *error) {
  int channels = audio->info.channels;
  float *block = audio->block;
  int64_t left = audio->last - audio->frames;
  wanted = (int)MIN(MIN(wanted, BLOCK_VALUES / channels), left);
  int count = (int)sf_readf_float(audio->decoder, block, wanted);
  if (audio->mends_polarity) mend_polarity(audio, count);
  for (int i = 0; channels > 1 && i < count; i++) {
    float sum = 0;
    for (int channel = 0; channel < channels; channel++) sum += block[i * channels + channel];
    block[i] = sum / (float)channels;
  }
  audio->first = 0, audio->end = count, audio->frames += count;
  audio->ended = count == 0;
  return !audio->ended || !left || check_end(audio, error);
}

static int64_t frame_at(const Audio *audio, double seconds) {
  return llround(fmin(seconds * audio->info.samplerate, (double)ENDLESS));
}

// It seeks, so that a list of a long recording's parts does not decode it once for each. An MP3
// frame borrows bits from earlier ones, so decoding starts a second early.
bool audio_choose_part(Audio *audio, double start, double end, Error *error) {
  if (!audio->decoder || audio_is_live(audio)) return FAIL(error, "only a file has parts");
  if (!(start >= 0 && end > start))
    return FAIL(error, "there is no part from %g to %g seconds", start, end);
  int64_t first = frame_at(audio, start);
  audio->last = MAX(frame_at(audio, end), first + 1);
  audio->frames = MAX(first - audio->info.samplerate, 0);
  audio->ended = audio->frames && sf_seek(audio->decoder, audio->frames, SEEK_SET) != audio->frames;
  // This leaves the part's first frame in the block.
  while (!audio->ended && audio->frames <= first)
    if (!decode(audio, (int)MAX(first - audio->frames, 1), error)) return false;
  return !audio->ended || FAIL(error, "the recording ends before %g seconds", start);
}

static bool read_some(Audio *audio, float *samples, int wanted, int *count, Error *error) {
  if (!audio->decoder) {
    *count = (int)(view_read(samples, wanted * (int64_t)sizeof *samples, audio) / sizeof *samples);
    audio->ended = *count == 0;
    return true;
  }
  if (audio->first == audio->end && !audio->ended && !decode(audio, wanted, error)) return false;
  size_t taken = (size_t)(audio->end - audio->first), made = taken;
  soxr_error_t failure = NULL;
  if (audio->resampler)
    failure = soxr_process(audio->resampler, audio->ended ? NULL : audio->block + audio->first,
                           taken, &taken, samples, (size_t)wanted, &made);
  else
    memcpy(samples, audio->block, made * sizeof *samples);
  audio->first += (int)taken;
  *count = (int)made;
  return !failure || FAIL(error, "cannot resample: %s", failure);
}

bool audio_read(Audio *audio, float *samples, int wanted, int *count, Error *error) {
  int some = 1;
  for (*count = 0; *count < wanted && (some || !audio->ended); *count += some)
    if (!read_some(audio, samples + *count, wanted - *count, &some, error)) return false;
  if (audio->most_seconds && (audio->samples_left -= *count) < 0)
    return FAIL(error, "the recording is longer than `max_seconds=%lld`",
                (long long)audio->most_seconds);
  return floats_are_finite(samples, (size_t)*count) ||
         FAIL(error, "the audio holds a sample that is not finite");
}
