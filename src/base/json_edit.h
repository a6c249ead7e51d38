/* Changed copies of JSON objects, which share their members with the originals. Each gives NULL
 * for a lack of memory, and for a NULL object, so calls can be chained. */
#pragma once

#include "base/json.h"

/* `member` takes the place of any with its key. */
const json *json_with(arena *memory, const json *object, const json *member, infer_error *error);
const json *json_without(arena *memory, const json *object, const char *key, infer_error *error);

/* With each member of `changes`; but where both have an object under one key, those are merged. */
const json *json_merge(arena *memory, const json *object, const json *changes, infer_error *error);
