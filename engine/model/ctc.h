// A model that gives each frame of a recording a unit or a blank: convolutions, which lower the
// rate, then a transformer (wav2vec2) or a Conformer (WeNet). A decoder only scores its candidates.
//
// Tensors beside those of model.h. A convolution is a product over its inputs side by side: by
// time, then by band, then by channel.
//
//   encoder.feature_{mean,scale}      with bands: a feature becomes (x - mean) * scale
//   encoder.convolution.N             with [encoder.convolution.N.norm], as `norm` says
//   encoder.projection                to the stream, after [encoder.projection.norm]
//   encoder.position.G                a convolution of group G of the stream, which is added to it
//   head.ctc                          the logits of the units
//   reverse.*                         a second decoder, which reads a candidate backwards
//
// A Conformer's layer has these in place of self.{q,k,v}:
//
//   encoder.N.early.{norm,up,down}    a feed-forward before the attention
//   encoder.N.self.qv                 queries, then values
//   encoder.N.self.k                  over the normed row and its position's sinusoid, side by side
//   encoder.N.filter.{norm,in,out}    `in` has two halves, of which the second gates the first
//   encoder.N.filter.{taps,bias}      [filter_taps, D], for each column by itself
//   [encoder.N.filter.inner_norm]
//   encoder.N.final_norm
#pragma once

#include "kernels/ops.h"

enum { MOST_CONVOLUTIONS = 8, MOST_POSITION_GROUPS = 64 };
// Samples a second, and between two frames of bands; the seconds of the longest input.
enum { CTC_RATE = 16000, CTC_BAND_HOP = 160, CTC_LONGEST_SECONDS = 200 };

typedef enum {
  FRONT_NORM_NONE,
  FRONT_NORM_TIME,      // after the first convolution, of each channel over the whole input
  FRONT_NORM_CHANNELS,  // after each, of each row
} FrontNorm;

typedef struct {
  int units;
  int32_t blank_id;
  int bands;  // of Kaldi's filter bank, along which the convolutions move too; 0: samples
  int convolutions;
  int taps[MOST_CONVOLUTIONS], strides[MOST_CONVOLUTIONS], channels[MOST_CONVOLUTIONS];
  FrontNorm norm;
  Activation front_activation;
  int position_taps, position_groups;  // 0 in a Conformer
  int filter_taps;                     // 0 unless it is one
  Activation layer_activation;         // of a Conformer; the model's own is its decoders'
  int chunk;                           // the frames of the chunks that it always works in, or 0
  int reverse_layers;
  float reverse_weight;  // by default
  bool normalizes;       // samples, to a mean of 0 and a variance of 1
  bool causal;           // its filters read no later frame
  bool streams;          // it was trained on chunks
} CtcSpec;

// Steps are the rows of the input: samples, or frames of bands. Frames are the encoder's rows.
int ctc_step_width(const CtcSpec *);
int ctc_frame_stride(const CtcSpec *);             // steps
int64_t ctc_steps(const CtcSpec *, int frames);    // that so many read, 1 or more
int ctc_frames(const CtcSpec *, int64_t steps);    // that so many give
int ctc_bands_before(const CtcSpec *, int index);  // of that convolution's input; 1 for samples
int ctc_inputs(const CtcSpec *, int index);  // of its product; the projection follows the last
double ctc_frame_seconds(const CtcSpec *);
int ctc_most_frames(const CtcSpec *);

struct Model;
// The sizes of the stacks must be in range already.
bool ctc_check(const struct Model *, Error *);
