/* A table function, which gives each day from one date to another.
 *
 *   CREATE FUNCTION days_between(DATE, DATE) RETURNS TABLE (day DATE, is_weekend BOOLEAN)
 *     LOCATION 'table.so' SYMBOL='days_between';
 *   SELECT id, day FROM stays, days_between(stays.arrival, stays.departure); */
#include "nyala_udf.h"

/* A batch's rows are all in memory at once. */
#define MAX_DAYS 10000000

static NyalaFailure days_between(const NyalaCall *call, struct ArrowArray *result) {
  const struct ArrowArray *firsts = call->arguments->children[0], *lasts = call->arguments->children[1];
  int64_t rows = call->arguments->length;
  if (!nyala_allocate(call->result_type, rows, result)) return NYALA_NO_MEMORY;
  int32_t *starts = NYALA_VALUES(int32_t, result);
  for (int64_t row = 0; row < rows; row++) {
    bool is_known = !nyala_is_null(firsts, row) && !nyala_is_null(lasts, row);
    int32_t count = is_known ? NYALA_VALUES(int32_t, lasts)[row] - NYALA_VALUES(int32_t, firsts)[row] + 1 : 0;
    starts[row + 1] = starts[row] + (count > 0 ? count : 0);
    if (starts[row + 1] > MAX_DAYS) return "too many days for one batch. Lower BATCH_SIZE";
  }
  struct ArrowArray *table = nyala_allocate_items(call->result_type, result);
  if (!table) return NYALA_NO_MEMORY;
  for (int64_t row = 0; row < rows; row++) {
    for (int32_t at = starts[row]; at < starts[row + 1]; at++) {
      int32_t day = NYALA_VALUES(int32_t, firsts)[row] + at - starts[row];
      int32_t since_saturday = (day % 7 + 12) % 7;
      NYALA_VALUES(int32_t, table->children[0])[at] = day;
      if (since_saturday < 2) nyala_set_true(table->children[1], at);
    }
  }
  return NULL;
}

static const NyalaFunction functions[] = {
    {.name = "days_between",
     .signature = "(DATE, DATE) RETURNS TABLE (day DATE, is_weekend BOOLEAN)",
     .evaluate = days_between},
};
NYALA_EXPORT(functions)
