// A scalar function in C++, which prepares a constant argument once and keeps it in the call's state.
//
//   CREATE FUNCTION is_one_of(STRING, STRING) RETURNS BOOLEAN LOCATION 'lists.so' SYMBOL='is_one_of';
//   SELECT is_one_of(colour, 'red,green,blue') FROM paints;
#include <exception>
#include <sstream>
#include <string>
#include <unordered_set>

#include "nyala_udf.h"

namespace {

using Words = std::unordered_set<std::string>;

std::string text_at(const ArrowArray *array, int64_t row) {
  NyalaBytes bytes = nyala_bytes(array, row);
  return {bytes.data, bytes.size};
}

Words words_of(const std::string &list) {
  Words words;
  std::istringstream stream(list);
  for (std::string word; std::getline(stream, word, ',');) words.insert(word);
  return words;
}

NyalaFailure is_one_of(const NyalaCall *call, ArrowArray *result) try {
  const ArrowArray *texts = call->arguments->children[0], *lists = call->arguments->children[1];
  if (!call->is_constant[1] || nyala_is_null(lists, 0)) return "the list must be a constant";
  if (!*call->state) *call->state = new Words(words_of(text_at(lists, 0)));
  const Words &words = *static_cast<Words *>(*call->state);
  if (!nyala_allocate(call->result_type, texts->length, result)) return NYALA_NO_MEMORY;
  for (int64_t row = 0; row < texts->length; row++) {
    if (!nyala_is_null(texts, row) && words.count(text_at(texts, row))) nyala_set_true(result, row);
  }
  nyala_pass_nulls(call, result);
  return nullptr;
} catch (const std::exception &error) {
  thread_local std::string message;
  message = error.what();
  return message.c_str();
}

const NyalaFunction functions[] = {
    {"is_one_of", "(STRING, STRING) RETURNS BOOLEAN", 0, is_one_of,
     [](void *state) { delete static_cast<Words *>(state); }},
};

}  // namespace

NYALA_EXPORT(functions)
