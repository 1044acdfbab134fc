/* Scalar functions.
 *
 *   CREATE FUNCTION plus(BIGINT, BIGINT) RETURNS BIGINT LOCATION 'scalar.so' SYMBOL='plus';
 *   CREATE FUNCTION backwards(STRING) RETURNS STRING LOCATION 'scalar.so' SYMBOL='backwards'; */
#include "nyala_udf.h"

/* The loop takes no notice of NULLs, so the compiler can vectorize it. */
static NyalaFailure plus(const NyalaCall *call, struct ArrowArray *result) {
  int64_t rows = call->arguments->length;
  if (!nyala_allocate(call->result_type, rows, result)) return NYALA_NO_MEMORY;
  const uint64_t *left = NYALA_VALUES(uint64_t, call->arguments->children[0]);
  const uint64_t *right = NYALA_VALUES(uint64_t, call->arguments->children[1]);
  uint64_t *sums = NYALA_VALUES(uint64_t, result);
  for (int64_t row = 0; row < rows; row++) sums[row] = left[row] + right[row];
  nyala_pass_nulls(call, result);
  return NULL;
}

static NyalaFailure backwards(const NyalaCall *call, struct ArrowArray *result) {
  const struct ArrowArray *texts = call->arguments->children[0];
  if (!nyala_allocate(call->result_type, texts->length, result)) return NYALA_NO_MEMORY;
  for (int64_t row = 0; row < texts->length; row++) {
    if (nyala_is_null(texts, row)) continue;
    NyalaBytes text = nyala_bytes(texts, row);
    char few[256];
    char *reversed = text.size <= sizeof few ? few : malloc(text.size);
    if (!reversed) return NYALA_NO_MEMORY;
    for (size_t at = 0; at < text.size; at++) reversed[at] = text.data[text.size - 1 - at];
    bool is_set = nyala_set_bytes(result, row, reversed, text.size);
    if (reversed != few) free(reversed);
    if (!is_set) return NYALA_NO_MEMORY;
  }
  nyala_pass_nulls(call, result);
  return NULL;
}

static const NyalaFunction functions[] = {
    {.name = "plus", .signature = "(BIGINT, BIGINT) RETURNS BIGINT", .evaluate = plus},
    {.name = "backwards", .signature = "(STRING) RETURNS STRING", .evaluate = backwards},
};
NYALA_EXPORT(functions)
