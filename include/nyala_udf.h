/* The interface of nyala's native functions, for C and C++. docs/functions.md introduces it.
 *
 * A library exports nyala_library(), and needs to link with nothing. Its functions run on many
 * threads at once, inside the server. No exception may leave one. */
#ifndef NYALA_UDF_H
#define NYALA_UDF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The two structs of Apache Arrow's C data interface. */
#ifndef ARROW_C_DATA_INTERFACE
#define ARROW_C_DATA_INTERFACE
#define ARROW_FLAG_DICTIONARY_ORDERED 1
#define ARROW_FLAG_NULLABLE 2
#define ARROW_FLAG_MAP_KEYS_SORTED 4

struct ArrowSchema {
  const char *format, *name, *metadata;
  int64_t flags, n_children;
  struct ArrowSchema **children, *dictionary;
  void (*release)(struct ArrowSchema *);
  void *private_data;
};

struct ArrowArray {
  int64_t length, null_count, offset, n_buffers, n_children;
  const void **buffers;
  struct ArrowArray **children, *dictionary;
  void (*release)(struct ArrowArray *);
  void *private_data;
};
#endif

#define NYALA_VERSION 1
/* A flag: two calls with the same arguments may differ, or a call has an effect. */
#define NYALA_VOLATILE 1

/* NULL, or else the message with which the query fails. nyala copies it before the thread's next call. */
typedef const char *NyalaFailure;

/* A batch of rows. All that it points to is gone once the function returns. */
typedef struct NyalaCall {
  /* A struct array, with a child for each argument. Its length is the number of rows. */
  const struct ArrowArray *arguments;
  const struct ArrowSchema *argument_types;
  /* What the result must be. For a table function: a list of its rows, each a struct. */
  const struct ArrowSchema *result_type;
  /* For each argument: whether it has one value in all rows, of this batch and of those to come. */
  const bool *is_constant;
  /* NULL at first, and kept for later batches of this call, on one thread at a time. An aggregate has
   * neither this nor is_constant. */
  void **state;
} NyalaCall;

/* An aggregate's states, side by side. That of no rows is all zeros. nyala moves states as bytes. */
typedef struct NyalaGroups {
  void *states;
  int64_t count;
  /* The state that each row goes into. NULL if all go into the first. */
  const size_t *of_row;
  /* Add what the states allocate, and take off what they free. It counts against the query's memory. */
  int64_t heap_size;
} NyalaGroups;

typedef struct NyalaAggregate {
  size_t state_size;
  /* It gets no row in which an argument is NULL. */
  NyalaFailure (*update)(const NyalaCall *, NyalaGroups *);
  /* Its one argument is BINARY: states that were saved, perhaps on another machine. */
  NyalaFailure (*merge)(const NyalaCall *, NyalaGroups *);
  /* Gives a row for each state. Unless that of no rows is NULL, none may be. */
  NyalaFailure (*finish)(const NyalaCall *, const NyalaGroups *, struct ArrowArray *result);
  /* These two are for states that hold pointers. Without them, a state is saved as its bytes. */
  NyalaFailure (*save)(const NyalaCall *, const NyalaGroups *, struct ArrowArray *binaries);
  void (*destroy)(NyalaGroups *);
} NyalaAggregate;

typedef struct NyalaFunction {
  /* What SYMBOL names. Overloads may share it. */
  const char *name;
  /* Such as "(INT, STRING...) RETURNS INT" or "(INT) RETURNS TABLE (n INT)". */
  const char *signature;
  uint32_t flags;
  /* Of a scalar or table function. It gets NULLs too, and gives a row for each row. */
  NyalaFailure (*evaluate)(const NyalaCall *, struct ArrowArray *result);
  /* Frees a call's state. It may be NULL. */
  void (*close)(void *state);
  /* Of an aggregate function, in place of those two. */
  const NyalaAggregate *aggregate;
} NyalaFunction;

typedef struct NyalaLibrary {
  uint32_t version;
  size_t function_count;
  const NyalaFunction *functions;
} NyalaLibrary;

__attribute__((visibility("default"))) const NyalaLibrary *nyala_library(void);

/* Defines nyala_library() for an array of NyalaFunction. */
#define NYALA_EXPORT(array)                                                                   \
  const NyalaLibrary *nyala_library(void) {                                                   \
    static const NyalaLibrary library = {NYALA_VERSION, sizeof(array) / sizeof *(array), array}; \
    return &library;                                                                          \
  }

/* The rest only makes arrays easier to read and to build. Any Arrow library does as well. */

#define NYALA_NO_MEMORY "out of memory"

/* The values of a column of numbers, dates or timestamps. Those of NULLs are arbitrary. */
#define NYALA_VALUES(type, array) ((type *)(array)->buffers[1] + (array)->offset)

typedef struct NyalaBytes {
  const char *data;
  size_t size;
} NyalaBytes;

/* How Arrow holds a STRING or BINARY. Up to 12 bytes lie in the view itself, from `prefix` on. */
typedef struct NyalaView {
  int32_t size;
  char prefix[4];
  int32_t buffer, offset;
} NyalaView;

static inline bool nyala_bit(const void *bits, int64_t at) {
  return ((const uint8_t *)bits)[at / 8] >> (at % 8) & 1;
}

static inline bool nyala_is_null(const struct ArrowArray *array, int64_t row) {
  return array->null_count != 0 && array->buffers[0] && !nyala_bit(array->buffers[0], array->offset + row);
}

static inline bool nyala_boolean(const struct ArrowArray *array, int64_t row) {
  return nyala_bit(array->buffers[1], array->offset + row);
}

/* Of a row that is not NULL. No zero follows the bytes. */
static inline NyalaBytes nyala_bytes(const struct ArrowArray *array, int64_t row) {
  const NyalaView *view = NYALA_VALUES(const NyalaView, array) + row;
  NyalaBytes bytes = {(const char *)view + offsetof(NyalaView, prefix), (size_t)view->size};
  if (view->size > 12) bytes.data = (const char *)array->buffers[2 + view->buffer] + view->offset;
  return bytes;
}

static inline size_t nyala_group(const NyalaGroups *groups, int64_t row) {
  return groups->of_row ? groups->of_row[row] : 0;
}

typedef struct NyalaBuilder {
  const void *buffers[4];
  int64_t text_size, text_capacity;
} NyalaBuilder;

static inline void nyala_release(struct ArrowArray *array) {
  NyalaBuilder *builder = (NyalaBuilder *)array->private_data;
  for (int64_t at = 0; array->children && at < array->n_children; at++) {
    struct ArrowArray *child = array->children[at];
    if (child && child->release) child->release(child);
    free(child);
  }
  for (int at = 0; at < 3; at++) free((void *)builder->buffers[at]);
  free(array->children);
  free(builder);
  array->release = NULL;
}

static inline size_t nyala_width(const char *format) {
  switch (format[0]) {
    case 'b': case 'c': return 1;
    case 's': return 2;
    case 'i': case 'f': case '+': return 4;
    case 't': return format[1] == 'd' ? 4 : 8;
    case 'd': return strcmp(strrchr(format, ','), ",64") == 0 ? 8 : 16;
    case 'v': return 16;
    default: return 8;
  }
}

/* Makes a result whose rows are all zero, FALSE or empty. Once it is begun, nyala releases it. */
static inline bool nyala_allocate(const struct ArrowSchema *type, int64_t rows, struct ArrowArray *array) {
  bool is_struct = strcmp(type->format, "+s") == 0;
  NyalaBuilder *builder = (NyalaBuilder *)calloc(1, sizeof *builder);
  if (!builder) return false;
  memset(array, 0, sizeof *array);
  array->length = rows;
  array->n_buffers = is_struct ? 1 : type->format[0] == 'v' ? 4 : 2;
  array->n_children = type->n_children;
  array->buffers = builder->buffers;
  array->release = nyala_release;
  array->private_data = builder;
  builder->buffers[3] = &builder->text_size;
  builder->buffers[0] = malloc(rows / 8 + 1);
  if (!builder->buffers[0]) return false;
  memset((void *)builder->buffers[0], 0xff, rows / 8 + 1);
  if (!is_struct && !(builder->buffers[1] = calloc(rows + 1, nyala_width(type->format)))) return false;
  if (type->n_children == 0) return true;
  array->children = (struct ArrowArray **)calloc(type->n_children, sizeof *array->children);
  for (int64_t at = 0; at < type->n_children; at++) {
    if (!array->children || !(array->children[at] = (struct ArrowArray *)calloc(1, sizeof *array))) return false;
    if (!nyala_allocate(type->children[at], is_struct ? rows : 0, array->children[at])) return false;
  }
  return true;
}

/* For a list. Its NYALA_VALUES(int32_t, ...) say where each row's items begin, and then where the last
 * ends. Once those are set, this makes the items. */
static inline struct ArrowArray *nyala_allocate_items(const struct ArrowSchema *type, struct ArrowArray *list) {
  struct ArrowArray *items = list->children[0];
  items->release(items);
  return nyala_allocate(type->children[0], NYALA_VALUES(int32_t, list)[list->length], items) ? items : NULL;
}

static inline void nyala_set_null(struct ArrowArray *result, int64_t row) {
  result->null_count = -1; /* Arrow's mark for a count that is not known. */
  ((uint8_t *)result->buffers[0])[row / 8] &= (uint8_t) ~(1 << (row % 8));
}

/* Makes the result NULL wherever an argument is. */
static inline void nyala_pass_nulls(const NyalaCall *call, struct ArrowArray *result) {
  for (int64_t at = 0; at < call->arguments->n_children; at++) {
    const struct ArrowArray *argument = call->arguments->children[at];
    const uint8_t *valid = (const uint8_t *)argument->buffers[0];
    if (argument->null_count == 0 || !valid) continue;
    int64_t whole_bytes = argument->offset % 8 == 0 ? result->length / 8 : 0;
    for (int64_t byte = 0; byte < whole_bytes; byte++)
      ((uint8_t *)result->buffers[0])[byte] &= valid[argument->offset / 8 + byte];
    for (int64_t row = whole_bytes * 8; row < result->length; row++)
      if (nyala_is_null(argument, row)) nyala_set_null(result, row);
    result->null_count = -1;
  }
}

static inline void nyala_set_true(struct ArrowArray *result, int64_t row) {
  ((uint8_t *)result->buffers[1])[row / 8] |= (uint8_t)(1 << (row % 8));
}

/* Copies the bytes into a result that nyala_allocate() made. False past 2 GB, or without memory. */
static inline bool nyala_set_bytes(struct ArrowArray *result, int64_t row, const void *data, size_t size) {
  NyalaBuilder *builder = (NyalaBuilder *)result->private_data;
  NyalaView *view = NYALA_VALUES(NyalaView, result) + row;
  if (size > (size_t)(INT32_MAX - builder->text_size)) return false;
  memset(view, 0, sizeof *view);
  view->size = (int32_t)size;
  if (size <= 12) {
    if (size > 0) memcpy((char *)view + offsetof(NyalaView, prefix), data, size);
    return true;
  }
  if (builder->text_size + view->size > builder->text_capacity) {
    int64_t capacity = 2 * (builder->text_size + view->size);
    void *text = realloc((void *)builder->buffers[2], capacity);
    if (!text) return false;
    builder->buffers[2] = text;
    builder->text_capacity = capacity;
  }
  memcpy(view->prefix, data, 4);
  view->offset = (int32_t)builder->text_size;
  memcpy((char *)builder->buffers[2] + view->offset, data, size);
  builder->text_size += view->size;
  return true;
}

#ifdef __cplusplus
}
#endif
#endif
