/* Aggregate functions: one whose state is plain bytes, and one whose state holds a pointer.
 *
 *   CREATE AGGREGATE FUNCTION mean(DOUBLE) RETURNS DOUBLE LOCATION 'aggregate.so' SYMBOL='mean';
 *   CREATE AGGREGATE FUNCTION longest(STRING) RETURNS STRING LOCATION 'aggregate.so' SYMBOL='longest'; */
#include "nyala_udf.h"

typedef struct Mean {
  double total;
  int64_t count;
} Mean;

static NyalaFailure mean_update(const NyalaCall *call, NyalaGroups *groups) {
  const double *values = NYALA_VALUES(double, call->arguments->children[0]);
  int64_t rows = call->arguments->length;
  Mean *means = groups->states;
  if (!groups->of_row) {
    double total = 0;
    for (int64_t row = 0; row < rows; row++) total += values[row];
    *means = (Mean){means->total + total, means->count + rows};
    return NULL;
  }
  for (int64_t row = 0; row < rows; row++) {
    means[groups->of_row[row]].total += values[row];
    means[groups->of_row[row]].count++;
  }
  return NULL;
}

static NyalaFailure mean_merge(const NyalaCall *call, NyalaGroups *groups) {
  for (int64_t row = 0; row < call->arguments->length; row++) {
    Mean part, *whole = (Mean *)groups->states + nyala_group(groups, row);
    memcpy(&part, nyala_bytes(call->arguments->children[0], row).data, sizeof part);
    *whole = (Mean){whole->total + part.total, whole->count + part.count};
  }
  return NULL;
}

static NyalaFailure mean_finish(const NyalaCall *call, const NyalaGroups *groups, struct ArrowArray *result) {
  const Mean *means = groups->states;
  if (!nyala_allocate(call->result_type, groups->count, result)) return NYALA_NO_MEMORY;
  for (int64_t at = 0; at < groups->count; at++) {
    if (means[at].count == 0) nyala_set_null(result, at);
    else NYALA_VALUES(double, result)[at] = means[at].total / (double)means[at].count;
  }
  return NULL;
}

/* Of equally long strings it keeps the least, so the order of the rows does not matter. */
typedef struct Longest {
  char *data;
  size_t size;
} Longest;

static NyalaFailure longest_update(const NyalaCall *call, NyalaGroups *groups) {
  for (int64_t row = 0; row < call->arguments->length; row++) {
    NyalaBytes text = nyala_bytes(call->arguments->children[0], row);
    Longest *kept = (Longest *)groups->states + nyala_group(groups, row);
    if (kept->data && text.size < kept->size) continue;
    if (kept->data && text.size == kept->size && memcmp(text.data, kept->data, text.size) >= 0) continue;
    char *copy = realloc(kept->data, text.size + 1);
    if (!copy) return NYALA_NO_MEMORY;
    groups->heap_size += (int64_t)(text.size - kept->size);
    *kept = (Longest){memcpy(copy, text.data, text.size), text.size};
  }
  return NULL;
}

static NyalaFailure longest_finish(const NyalaCall *call, const NyalaGroups *groups, struct ArrowArray *result) {
  const Longest *kept = groups->states;
  if (!nyala_allocate(call->result_type, groups->count, result)) return NYALA_NO_MEMORY;
  for (int64_t at = 0; at < groups->count; at++) {
    if (!kept[at].data) nyala_set_null(result, at);
    else if (!nyala_set_bytes(result, at, kept[at].data, kept[at].size)) return NYALA_NO_MEMORY;
  }
  return NULL;
}

static void longest_destroy(NyalaGroups *groups) {
  Longest *kept = groups->states;
  for (int64_t at = 0; at < groups->count; at++) {
    groups->heap_size -= (int64_t)kept[at].size;
    free(kept[at].data);
  }
}

static const NyalaAggregate mean = {
    .state_size = sizeof(Mean), .update = mean_update, .merge = mean_merge, .finish = mean_finish};

/* A saved state is just the string, so merging is updating, and saving is finishing. */
static const NyalaAggregate longest = {.state_size = sizeof(Longest),
                                       .update = longest_update,
                                       .merge = longest_update,
                                       .finish = longest_finish,
                                       .save = longest_finish,
                                       .destroy = longest_destroy};

static const NyalaFunction functions[] = {
    {.name = "mean", .signature = "(DOUBLE) RETURNS DOUBLE", .aggregate = &mean},
    {.name = "longest", .signature = "(STRING) RETURNS STRING", .aggregate = &longest},
};
NYALA_EXPORT(functions)
