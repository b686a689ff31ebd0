// JPEG through libjpeg, which reports a failure by jumping out of its own calls.
#include "media/image_formats.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>
// Its codes are numbered by the version, which only the header above defines.
#include <jerror.h>

// Each scan of a progressive file sweeps the whole image, however few bytes it has.
enum { MAX_SCANS = 100 };

typedef struct {
  struct jpeg_decompress_struct jpeg;
  struct jpeg_error_mgr handlers;
  struct jpeg_progress_mgr progress;
  jmp_buf way_out;
  bool may_lack_end;
  Error *error;
} Decoder;

static void give_up(j_common_ptr common) {
  Decoder *decoder = common->client_data;
  char message[JMSG_LENGTH_MAX];
  common->err->format_message(common, message);
  if (common->err->msg_code == JERR_OUT_OF_MEMORY)
    (void)FAIL_MEMORY(decoder->error);
  else
    (void)FAIL(decoder->error, "cannot decode this JPEG: %s", message);
  longjmp(decoder->way_out, 1);
}

// libjpeg only warns of lost data, and paints it grey. Oddities that lose nothing are common.
static void judge_warning(j_common_ptr common, int level) {
  const Decoder *decoder = common->client_data;
  int code = common->err->msg_code;
  bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                  code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL ||
                  (code == JWRN_JPEG_EOF && decoder->may_lack_end);
  if (level < 0 && !harmless) give_up(common);
}

static void count_scans(j_common_ptr common) {
  Decoder *decoder = common->client_data;
  if (decoder->jpeg.input_scan_number <= MAX_SCANS) return;
  (void)FAIL(decoder->error, "this JPEG has more than %d scans", MAX_SCANS);
  longjmp(decoder->way_out, 1);
}

static void find_orientation(const struct jpeg_decompress_struct *jpeg, int *orientation) {
  static const char START[6] = "Exif\0";
  for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next) {
    if (marker->data_length < sizeof START || memcmp(marker->data, START, sizeof START) != 0)
      continue;
    *orientation =
        exif_orientation((Bytes){marker->data + sizeof START, marker->data_length - sizeof START});
    return;
  }
}

// The inks are stored inverted, as Adobe's programs write them and all others expect.
static void inks_to_rgb(uint8_t *row, size_t pixels) {
  for (size_t i = 0; i < pixels; i++) {
    int light = row[4 * i + 3];
    for (size_t c = 0; c < 3; c++) row[3 * i + c] = (uint8_t)((row[4 * i + c] * light + 127) / 255);
  }
}

static bool decode(Decoder *decoder, Bytes file, Image *image, int *orientation) {
  struct jpeg_decompress_struct *jpeg = &decoder->jpeg;
  if (setjmp(decoder->way_out)) return false;
  jpeg_create_decompress(jpeg);
  jpeg->progress = &decoder->progress;
  jpeg_mem_src(jpeg, file.data, file.size);
  jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xFFFF);
  jpeg_read_header(jpeg, TRUE);
  find_orientation(jpeg, orientation);
  // In one Huffman scan, missing pixels get a warning of their own.
  decoder->may_lack_end = !jpeg_has_multiple_scans(jpeg) && !jpeg->arith_code;
  bool inks = jpeg->out_color_space == JCS_CMYK;
  if (!inks) jpeg->out_color_space = JCS_RGB;
  // A row of inks is read in place, and reaches into the next row's room.
  if (!image_allocate(image, jpeg->image_width, jpeg->image_height, inks ? 4 : 3, decoder->error))
    return false;
  jpeg_start_decompress(jpeg);
  while (jpeg->output_scanline < jpeg->output_height) {
    uint8_t *row = image->pixels + (size_t)jpeg->output_scanline * jpeg->output_width * 3;
    jpeg_read_scanlines(jpeg, &row, 1);
    if (inks) inks_to_rgb(row, jpeg->output_width);
  }
  return true;
}

bool jpeg_decode(Bytes file, Image *image, int *orientation, Error *error) {
  Decoder decoder = {.progress.progress_monitor = count_scans, .error = error};
  decoder.jpeg.err = jpeg_std_error(&decoder.handlers);
  decoder.jpeg.client_data = &decoder;
  decoder.handlers.error_exit = give_up;
  decoder.handlers.emit_message = judge_warning;
  bool ok = decode(&decoder, file, image, orientation);
  jpeg_destroy_decompress(&decoder.jpeg);
  return ok;
}
