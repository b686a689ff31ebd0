/* Part of xfrun.h: how a failure is reported. */
#ifndef XFRUN_ERROR_H
#define XFRUN_ERROR_H

typedef enum {
  XFRUN_OK,
  XFRUN_FAILED,   /* the work could not be done */
  XFRUN_USAGE,    /* the caller asked for something that makes no sense */
  XFRUN_NO_MEMORY /* host or device memory ran out, so a smaller attempt may succeed */
} xfrun_fault;

/* A function that fails returns false or NULL, and leaves a sentence here. It names a setting in
 * backticks, as in `beam`. */
typedef struct {
  xfrun_fault fault;
  char message[1024];
} xfrun_error;

#endif
