// Every form of a recording against the signal that it was made from, and log-mel features against
// their definition in double precision.
#include "media/activity.h"
#include "media/log_mel.h"

#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sndfile.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

enum { RATE = 16000, SECONDS = 3, MP3 = 0x230082, WAVE_16 = SF_FORMAT_WAV | SF_FORMAT_PCM_16 };

static double signal_at(double t) { return 0.3 * sin(2 * M_PI * (300 + 200 * t) * t); }

typedef struct {
  int format, rate, channels;
  double tolerance;  // of the root of the mean squared error
} Form;

// The channels differ, and only their mean is the signal. Above 8 kHz lies a tone that must go.
static Bytes encode(Form form) {
  int descriptor = memfd_create("audio", 0), count = SECONDS * form.rate;
  SF_INFO info = {.samplerate = form.rate, .channels = form.channels, .format = form.format};
  SNDFILE *file = sf_open_fd(descriptor, SFM_WRITE, &info, false);
  if (!file && form.format == MP3) return close(descriptor), (Bytes){0};
  assert_non_null(file);
  for (int i = 0; i < count; i++) {
    double t = (double)i / form.rate, high = form.rate > 40000 ? 0.1 * sin(2 * M_PI * 11e3 * t) : 0;
    float frame[8];
    for (int c = 0; c < form.channels; c++)
      frame[c] = (float)(signal_at(t) * 2 * (c + 1) / (form.channels + 1) + high);
    sf_writef_float(file, frame, 1);
  }
  sf_close(file);
  off_t size = lseek(descriptor, 0, SEEK_END);
  uint8_t *data = malloc((size_t)size);
  assert_int_equal(pread(descriptor, data, (size_t)size, 0), size);
  close(descriptor);
  return (Bytes){data, (size_t)size};
}

static float decoded[(SECONDS + 1) * RATE];

// The number of samples, or -1.
static int decode(MediaSource source, Error *error) {
  Audio *audio = audio_open(source, RATE, error);
  int total = 0, count = 777;
  bool ok = audio;
  for (; ok && count == 777 && total < SECONDS * RATE + 4000; total += count)
    ok = audio_read(audio, decoded + total, 777, &count, error);
  audio_close(audio);
  return ok ? total : -1;
}

typedef struct {
  int ends[2];
  Bytes bytes;
} Feed;

static void *feed(void *context) {
  Feed *f = context;
  ssize_t written = write(f->ends[1], f->bytes.data, f->bytes.size);
  close(f->ends[1]);
  return written < 0 ? NULL : f;
}

static int decode_piped(Bytes bytes, Error *error) {
  Feed f = {.bytes = bytes};
  pthread_t thread;
  assert_int_equal(pipe(f.ends), 0);
  int reader = dup(STDIN_FILENO);
  dup2(f.ends[0], STDIN_FILENO), close(f.ends[0]);
  assert_int_equal(pthread_create(&thread, NULL, feed, &f), 0);
  int count = decode((MediaSource){"-"}, error);
  dup2(reader, STDIN_FILENO), close(reader);
  pthread_join(thread, NULL);
  return count;
}

static void check_part(int count, double start, double end, double tolerance) {
  int expected = (int)lround((end - start) * RATE);
  assert_in_range(count, expected - 1, expected + 1);
  double squares = 0;
  for (int i = 200; i < count - 200; i++)
    squares += pow(decoded[i] - signal_at(start + (double)i / RATE), 2);
  assert_true(sqrt(squares / count) < tolerance);
}

static void check_signal(int count, double tolerance) { check_part(count, 0, SECONDS, tolerance); }

static const Form FORMS[] = {{SF_FORMAT_WAV | SF_FORMAT_PCM_U8, RATE, 1, 6e-3},
                             {WAVE_16, RATE, 1, 3e-5},
                             {WAVE_16, 8000, 1, 1e-4},
                             {WAVE_16, 44100, 2, 1e-4},
                             {SF_FORMAT_WAVEX | SF_FORMAT_PCM_24, 48000, 6, 1e-4},
                             {SF_FORMAT_WAV | SF_FORMAT_PCM_32, RATE, 1, 1e-6},
                             {SF_FORMAT_WAV | SF_FORMAT_FLOAT, RATE, 2, 1e-6},
                             {SF_FORMAT_WAV | SF_FORMAT_DOUBLE, RATE, 1, 1e-6},
                             {SF_FORMAT_WAV | SF_FORMAT_ULAW, 8000, 1, 6e-3},
                             {SF_FORMAT_RF64 | SF_FORMAT_PCM_24, 48000, 2, 1e-4},
                             {SF_FORMAT_W64 | SF_FORMAT_PCM_16, RATE, 1, 3e-5},
                             {SF_FORMAT_CAF | SF_FORMAT_PCM_16, RATE, 1, 3e-5},
                             {SF_FORMAT_AU | SF_FORMAT_PCM_16, RATE, 1, 3e-5},
                             {SF_FORMAT_NIST | SF_FORMAT_PCM_16, RATE, 2, 3e-5},
                             {SF_FORMAT_NIST | SF_FORMAT_ULAW, 8000, 1, 6e-3},
                             {SF_FORMAT_AIFF | SF_FORMAT_PCM_16, 22050, 1, 1e-4},
                             {SF_FORMAT_FLAC | SF_FORMAT_PCM_24, 44100, 2, 1e-4},
                             {SF_FORMAT_OGG | SF_FORMAT_VORBIS, RATE, 1, 2e-2},
                             {SF_FORMAT_OGG | SF_FORMAT_OPUS, RATE, 1, 2e-2},
                             {MP3, RATE, 1, 2e-2}};

static void every_form_gives_the_signal_and_fails_when_cut(void **state) {
  (void)state;
  for (const Form *form = FORMS; form < FORMS + sizeof FORMS / sizeof *FORMS; form++) {
    Error error;
    Bytes bytes = encode(*form), cut = {bytes.data, bytes.size * 9 / 10};
    if (!bytes.data) continue;
    check_signal(decode((MediaSource){.bytes = bytes}, &error), form->tolerance);
    check_signal(decode_piped(bytes, &error), form->tolerance);
    assert_int_equal(decode((MediaSource){.bytes = cut}, &error), -1);
    assert_non_null(strstr(error.message, "cut off"));
    assert_int_equal(decode_piped(cut, &error), -1);
    assert_non_null(strstr(error.message, "cut off"));
    free((void *)bytes.data);
  }
}

// The number of samples, or -1.
static int decode_part(Bytes bytes, double start, double end, Error *error) {
  Audio *audio = audio_open((MediaSource){.bytes = bytes}, RATE, error);
  int count = 0;
  bool ok = audio && audio_choose_part(audio, start, end, error) &&
            audio_read(audio, decoded, (SECONDS + 1) * RATE, &count, error);
  audio_close(audio);
  return ok ? count : -1;
}

static void a_part_of_every_form_is_that_stretch_of_the_signal(void **state) {
  (void)state;
  for (const Form *form = FORMS; form < FORMS + sizeof FORMS / sizeof *FORMS; form++) {
    Error error;
    Bytes bytes = encode(*form);
    if (!bytes.data) continue;
    // A fifth of a second is a whole number of frames at every rate.
    for (int fifth = 0; fifth <= 5 * (SECONDS - 1); fifth++) {
      double start = fifth / 5.0;
      check_part(decode_part(bytes, start, start + 1, &error), start, start + 1, form->tolerance);
    }
    check_part(decode_part(bytes, 2, 60, &error), 2, SECONDS, form->tolerance);
    assert_int_equal(decode_part(bytes, SECONDS + 0.2, 60, &error), -1);
    assert_non_null(strstr(error.message, "ends before"));
    free((void *)bytes.data);
  }
}

static void a_wave_without_a_true_length_runs_to_its_end(void **state) {
  (void)state;
  static const uint32_t SIZES[] = {0, 0x7FFFF000, 0x80000000, 0xFFFFFFFF};
  Bytes bytes = encode((Form){WAVE_16, RATE, 1});
  for (int i = 0; i < 4; i++) {
    Error error;
    uint32_t whole = SIZES[i] ? SIZES[i] : 36;
    memcpy((uint8_t *)bytes.data + 4, &whole, 4);
    memcpy((uint8_t *)bytes.data + 40, &SIZES[i], 4);
    check_signal(decode((MediaSource){.bytes = bytes}, &error), 3e-5);
    check_signal(decode_piped(bytes, &error), 3e-5);
    check_part(decode_part(bytes, 2, 60, &error), 2, SECONDS, 3e-5);
    assert_int_equal(decode_part(bytes, SECONDS + 0.2, 60, &error), -1);
  }
  free((void *)bytes.data);
}

// ffmpeg leaves the sizes 0 when it writes to a pipe.
static void an_rf64_without_a_length_runs_to_its_end(void **state) {
  (void)state;
  Error error;
  Bytes bytes = encode((Form){SF_FORMAT_RF64 | SF_FORMAT_PCM_16, RATE, 1});
  memset((uint8_t *)bytes.data + 20, 0, 24);
  check_signal(decode((MediaSource){.bytes = bytes}, &error), 3e-5);
  check_signal(decode_piped(bytes, &error), 3e-5);
  free((void *)bytes.data);
}

static void samples_past_a_stale_length_are_read_and_a_tag_is_not(void **state) {
  (void)state;
  Error error;
  Bytes bytes = encode((Form){WAVE_16, RATE, 1});
  uint8_t *data = (uint8_t *)bytes.data;
  uint32_t second = 2 * RATE, whole = 36 + second;
  memcpy(data + 4, &whole, 4);
  memcpy(data + 40, &second, 4);
  check_signal(decode((MediaSource){.bytes = bytes}, &error), 3e-5);
  memcpy(data + 44 + second, "ID3", sizeof "ID3");
  check_part(decode((MediaSource){.bytes = bytes}, &error), 0, 1, 3e-5);
  free(data);
}

static int count_samples(Bytes bytes) {
  Error error;
  Audio *audio = audio_open((MediaSource){.bytes = bytes}, RATE, &error);
  assert_non_null(audio);
  int total = 0;
  for (int count = RATE; count == RATE; total += count)
    assert_true(audio_read(audio, decoded, RATE, &count, &error));
  audio_close(audio);
  return total;
}

static void an_mp3_without_a_true_length_runs_to_its_end(void **state) {
  (void)state;
  Bytes one = encode((Form){MP3, 44100, 1});
  if (!one.data) {
    skip();
    return;
  }
  uint8_t *two = malloc(2 * one.size);
  for (int i = 0; i < 2; i++) memcpy(two + i * one.size, one.data, one.size);
  assert_in_range(count_samples((Bytes){two, 2 * one.size}), 2 * SECONDS * RATE,
                  2.1 * SECONDS * RATE);
  Error error;
  assert_int_equal(decode_part((Bytes){two, 2 * one.size}, SECONDS + 1, SECONDS + 2, &error), RATE);
  assert_int_equal(decode_part((Bytes){two, 2 * one.size}, 3 * SECONDS, 60, &error), -1);
  // The first frame, which had the note, has a far higher bit rate than the others.
  memset(memmem(two, 64, "Xing", 4), 0, 4);
  assert_in_range(count_samples((Bytes){two, one.size}), SECONDS * RATE, 1.05 * SECONDS * RATE);
  free(two), free((void *)one.data);
}

enum { BANDS = 80, WINDOW = 20 };

static double slaney(double hertz) {
  return hertz < 1000 ? 3 * hertz / 200 : 15 + 27 * log(hertz / 1000) / log(6.4);
}

static double band_edge(int index) {
  double low = 0, high = 8000, wanted = slaney(8000) * index / (BANDS + 1);
  for (int i = 0; i < 60; i++)
    *(slaney((low + high) / 2) < wanted ? &low : &high) = (low + high) / 2;
  return low;
}

static void reference_frame(const float *samples, int count, int padded, int frame, double *out) {
  double powers[201];
  for (int bin = 0; bin <= 200; bin++) {
    double real = 0, imaginary = 0;
    for (int i = 0; i < 400; i++) {
      int at = abs(frame * 160 + i - 200);
      if (at >= padded) at = 2 * (padded - 1) - at;
      double value = (at < count ? samples[at] : 0) * pow(sin(M_PI * i / 400), 2);
      real += value * cos(M_PI * i * bin / 200), imaginary += value * sin(M_PI * i * bin / 200);
    }
    powers[bin] = real * real + imaginary * imaginary;
  }
  for (int band = 0; band < BANDS; band++) {
    double left = band_edge(band), peak = band_edge(band + 1), right = band_edge(band + 2), sum = 0;
    for (int bin = 0; bin <= 200; bin++)
      sum += powers[bin] *
             fmax(0, fmin((40 * bin - left) / (peak - left), (right - 40 * bin) / (right - peak)));
    out[band] = log10(fmax(sum * 2 / (right - left), 1e-10));
  }
}

// The loudest part comes last, so it has to floor what was computed long before.
static void features_follow_their_definition(void **state) {
  (void)state;
  static const int COUNTS[] = {90, 1000, 3200, 3201, 4039, 4040, 7300};
  static float samples[7300], features[50 * BANDS];
  static double expected[50 * BANDS];
  unsigned seed = 1;
  for (size_t c = 0; c < sizeof COUNTS / sizeof *COUNTS; c++) {
    int count = COUNTS[c], padded = count < WINDOW * 160 ? WINDOW * 160 : count;
    for (int i = 0; i < count; i++)
      samples[i] =
          (float)((rand_r(&seed) / (double)RAND_MAX - 0.5) * pow(1e-6, 1 - 1.0 * i / count));
    double loudest = -10;
    for (int f = 0; f < padded / 160; f++)
      reference_frame(samples, count, padded, f, expected + f * BANDS);
    for (int i = 0; i < padded / 160 * BANDS; i++) loudest = fmax(loudest, expected[i]);
    Error error;
    LogMel mel;
    Audio *audio = audio_of_samples(samples, (size_t)count, &error);
    assert_true(log_mel_compute(&mel, audio, BANDS, WINDOW, 1, &error));
    assert_int_equal(mel.frames, padded / 160);
    for (int first = 0; first < 50; first += 13) {
      assert_true(log_mel_read(&mel, first, 50 - first, 7, NULL, features, &error));
      for (int i = first * BANDS; i < 50 * BANDS; i++) {
        double wanted = i < mel.frames * BANDS ? (fmax(expected[i], loudest - 8) + 4) / 4 : 7;
        assert_true(fabs(features[i - first * BANDS] - wanted) < 2e-5);
      }
    }
    log_mel_free(&mel);
    audio_close(audio);
  }
}

typedef enum { SYLLABLES, NOTES, BREATHS } Sound;

// Two seconds of sounds that swell and fade. A syllable's pitch glides, and a note's does not.
static void make_sound(Sound kind, double amplitude, float *samples) {
  unsigned seed = 1;
  double phase = 0;
  for (int i = 0; i < 2 * RATE; i++) {
    double part = i % (RATE / 2) / (RATE / 2.0), noise = rand_r(&seed) / (double)RAND_MAX - 0.5;
    phase += 2 * M_PI * (kind == NOTES ? 200 : 130 + 150 * part) / RATE;
    double tone = 0;
    for (int k = 1; k <= 10; k++) tone += sin(k * phase) / 10;
    samples[i] = (float)(amplitude * pow(sin(M_PI * part), 4) * (kind == BREATHS ? noise : tone));
  }
}

// After a loud voice comes a sound that is 40 dB quieter. Returns the greatest feature of that
// sound less that of the voice, in dB, as the model gets them.
static double level_after_a_voice(Sound kind) {
  enum { FRAMES = 400 };
  static float samples[4 * RATE], features[FRAMES * BANDS], lifts[FRAMES];
  make_sound(SYLLABLES, 0.5, samples);
  make_sound(kind, 0.005, samples + 2 * RATE);
  Error error;
  LogMel mel;
  uint8_t activity[FRAMES];
  Audio *audio = audio_of_samples(samples, 4 * RATE, &error);
  assert_true(log_mel_compute(&mel, audio, BANDS, FRAMES, 1, &error) &&
              log_mel_read(&mel, 0, FRAMES, 0, NULL, features, &error) &&
              activity_find(features, FRAMES, BANDS, log_mel_top(&mel), activity, lifts, &error) &&
              log_mel_read(&mel, 0, FRAMES, 0, lifts, features, &error));
  log_mel_free(&mel);
  audio_close(audio);
  for (int i = 0; i < FRAMES / 2; i++) assert_true(lifts[i] == 0);
  float greatest[2] = {-9, -9};
  for (int i = 0; i < FRAMES * BANDS; i++)
    greatest[2 * i >= FRAMES * BANDS] = fmaxf(greatest[2 * i >= FRAMES * BANDS], features[i]);
  return 40 * (greatest[1] - greatest[0]);
}

static void a_quiet_voice_is_lifted_and_other_sounds_are_not(void **state) {
  (void)state;
  // The vowels are 10 dB down on average, and 4 at their peak.
  assert_float_equal(level_after_a_voice(SYLLABLES), -7, 3.5);
  assert_true(level_after_a_voice(NOTES) < -35);
  assert_true(level_after_a_voice(BREATHS) < -35);
}

int main(void) {
  signal(SIGPIPE, SIG_IGN);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_form_gives_the_signal_and_fails_when_cut),
      cmocka_unit_test(a_part_of_every_form_is_that_stretch_of_the_signal),
      cmocka_unit_test(a_wave_without_a_true_length_runs_to_its_end),
      cmocka_unit_test(an_rf64_without_a_length_runs_to_its_end),
      cmocka_unit_test(samples_past_a_stale_length_are_read_and_a_tag_is_not),
      cmocka_unit_test(an_mp3_without_a_true_length_runs_to_its_end),
      cmocka_unit_test(features_follow_their_definition),
      cmocka_unit_test(a_quiet_voice_is_lifted_and_other_sounds_are_not)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
