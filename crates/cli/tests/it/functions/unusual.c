/* Functions that misbehave, or use the rarer parts of the interface. */
#include "nyala_udf.h"

#ifndef ANSWER
#define ANSWER 1
#endif

static NyalaFailure fails(const NyalaCall *call, struct ArrowArray *result) {
  nyala_allocate(call->result_type, call->arguments->length, result);
  return "no luck";
}

static NyalaFailure too_many(const NyalaCall *call, struct ArrowArray *result) {
  return nyala_allocate(call->result_type, call->arguments->length + 1, result) ? NULL : NYALA_NO_MEMORY;
}

/* Gives its argument's bits, whatever the result's type. */
static NyalaFailure same_bits(const NyalaCall *call, struct ArrowArray *result) {
  if (!nyala_allocate(call->result_type, call->arguments->length, result)) return NYALA_NO_MEMORY;
  memcpy(NYALA_VALUES(int64_t, result), NYALA_VALUES(int64_t, call->arguments->children[0]), 8 * result->length);
  return NULL;
}

static NyalaFailure answer(const NyalaCall *call, struct ArrowArray *result) {
  if (!nyala_allocate(call->result_type, call->arguments->length, result)) return NYALA_NO_MEMORY;
  for (int64_t row = 0; row < result->length; row++) NYALA_VALUES(int64_t, result)[row] = ANSWER;
  return NULL;
}

static NyalaFailure counter(const NyalaCall *call, struct ArrowArray *result) {
  if (!*call->state && !(*call->state = calloc(1, sizeof(int64_t)))) return NYALA_NO_MEMORY;
  if (!nyala_allocate(call->result_type, call->arguments->length, result)) return NYALA_NO_MEMORY;
  for (int64_t row = 0; row < result->length; row++) NYALA_VALUES(int64_t, result)[row] = ++*(int64_t *)*call->state;
  return NULL;
}

static NyalaFailure trues(const NyalaCall *call, struct ArrowArray *result) {
  if (!nyala_allocate(call->result_type, call->arguments->length, result)) return NYALA_NO_MEMORY;
  for (int64_t at = 0; at < call->arguments->n_children; at++) {
    const struct ArrowArray *flags = call->arguments->children[at];
    for (int64_t row = 0; row < result->length; row++)
      NYALA_VALUES(int32_t, result)[row] += !nyala_is_null(flags, row) && nyala_boolean(flags, row);
  }
  return NULL;
}

static NyalaFailure tally_update(const NyalaCall *call, NyalaGroups *groups) {
  for (int64_t row = 0; row < call->arguments->length; row++) ((int64_t *)groups->states)[nyala_group(groups, row)]++;
  return NULL;
}

static NyalaFailure tally_merge(const NyalaCall *call, NyalaGroups *groups) {
  for (int64_t row = 0, part; row < call->arguments->length; row++) {
    memcpy(&part, nyala_bytes(call->arguments->children[0], row).data, sizeof part);
    ((int64_t *)groups->states)[nyala_group(groups, row)] += part;
  }
  return NULL;
}

/* It breaks the rule about NULL for exactly 13 rows. */
static NyalaFailure tally_finish(const NyalaCall *call, const NyalaGroups *groups, struct ArrowArray *result) {
  if (!nyala_allocate(call->result_type, groups->count, result)) return NYALA_NO_MEMORY;
  for (int64_t at = 0; at < groups->count; at++) {
    if ((NYALA_VALUES(int64_t, result)[at] = ((int64_t *)groups->states)[at]) == 13) nyala_set_null(result, at);
  }
  return NULL;
}

static const NyalaAggregate tally = {8, tally_update, tally_merge, tally_finish, NULL, NULL};

static const NyalaFunction functions[] = {
    {.name = "fails", .signature = "(BIGINT) RETURNS INT", .evaluate = fails},
    {.name = "too_many", .signature = "(BIGINT) RETURNS INT", .evaluate = too_many},
    {.name = "same_bits", .signature = "(BIGINT) RETURNS DECIMAL(3,1)", .evaluate = same_bits},
    {.name = "answer", .signature = "(BIGINT) RETURNS BIGINT", .evaluate = answer},
    {.name = "counter", .signature = "() RETURNS BIGINT", .flags = NYALA_VOLATILE, .evaluate = counter, .close = free},
    {.name = "trues", .signature = "(BOOLEAN...) RETURNS INT", .evaluate = trues},
    {.name = "tally", .signature = "(BIGINT...) RETURNS BIGINT", .aggregate = &tally},
};
NYALA_EXPORT(functions)
