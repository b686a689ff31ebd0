// The ids of a generating request's decoder: its prompt, then what it had written when it last had
// to give up its memory.
#include "engine/lane.h"

int request_generated(const Request *request) {
  return request->hypothesis_count ? request->hypotheses[0].count : 0;
}

int request_known_rows(const Request *request) {
  return request->ticket.need.prompt + request_generated(request);
}

void request_sequence(const Model *model, const Request *request, IdList parts[SEQUENCE_PARTS]) {
  request_prompt(model, request, &parts[0], &parts[1]);
  int generated = request_generated(request);
  parts[2] = (IdList){generated ? request->hypotheses[0].ids : NULL, generated};
}

void request_read_ids(const Model *model, const Request *request, int first, int count,
                      int32_t *ids) {
  IdList parts[SEQUENCE_PARTS];
  request_sequence(model, request, parts);
  for (const IdList *part = parts; part < parts + SEQUENCE_PARTS; first -= part++->count)
    for (; count > 0 && part->ids && first < part->count; count--) *ids++ = part->ids[first++];
}

int request_common_pages(const Model *model, const Request *a, const Request *b) {
  if (a->tenant != b->tenant) return 0;
  int most = min_int(request_known_rows(a), request_known_rows(b)) / PAGE_CELLS, count = 0;
  for (int32_t ids[2][PAGE_CELLS]; count < most; count++) {
    request_read_ids(model, a, count * PAGE_CELLS, PAGE_CELLS, ids[0]);
    request_read_ids(model, b, count * PAGE_CELLS, PAGE_CELLS, ids[1]);
    if (memcmp(ids[0], ids[1], sizeof *ids) != 0) break;
  }
  return count;
}
