/* Compares two fingerprints. */
#include "engine/machines/fingerprint.h"

#include "base/numbers.h"

/* Reads the pair at `*at`, and moves on. An empty name is the padding at the end. */
static bool next_pair(fingerprint print, size_t *at, const char **name, const char **text) {
    const char **parts[] = {name, text};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        const char *end = memchr(print.data + *at, '\0', print.length - *at);
        if (!end)
            return false;
        *parts[i] = print.data + *at;
        *at = (size_t)(end + 1 - print.data);
    }
    return **name;
}

static bool index_values(fingerprint print, map *offsets, infer_error *error) {
    const char *name, *text;
    for (size_t at = 0; next_pair(print, &at, &name, &text) && at < INT32_MAX;)
        if (!map_put(offsets, name, strlen(name), (int)(text - print.data), error))
            return false;
    return true;
}

static const char *value_in(fingerprint print, const map *offsets, const char *name) {
    int offset = map_get(offsets, name, strlen(name));
    return offset == MAP_ABSENT ? NULL : print.data + offset;
}

static bool refuse(const fingerprint prints[2], const char *name, const char *const texts[2],
                   infer_error *error) {
    error_set(error, INFER_ERROR_UNSUPPORTED, "%s differs from %s in %.200s", prints[1].machine,
              prints[0].machine, name);
    if (!texts[0] || !texts[1])
        return FAIL(error, error->status, "%s, which only %s has", error->message,
                    prints[texts[1] != NULL].machine);
    if (*texts[0] != *HASH_MARK)
        error_set(error, error->status, "%s (%.80s, against %.80s)", error->message, texts[1],
                  texts[0]);
    return false;
}

/* It goes through the names of one side. */
static bool values_agree(const fingerprint prints[2], const map offsets[2], int side,
                         infer_error *error) {
    const char *name, *ignored;
    for (size_t at = 0; next_pair(prints[side], &at, &name, &ignored);) {
        const char *texts[] = {value_in(prints[0], &offsets[0], name),
                               value_in(prints[1], &offsets[1], name)};
        if (!texts[0] || !texts[1] || strcmp(texts[0], texts[1]) != 0)
            return refuse(prints, name, texts, error) ||
                   FAIL(error, error->status,
                        "%s; give every machine the same model and the same options",
                        error->message);
    }
    return true;
}

bool fingerprint_compare(fingerprint ours, fingerprint theirs, infer_error *error) {
    const fingerprint prints[] = {ours, theirs};
    map offsets[2] = {0};
    bool ok = index_values(ours, &offsets[0], error) && index_values(theirs, &offsets[1], error) &&
              values_agree(prints, offsets, 0, error) && values_agree(prints, offsets, 1, error);
    map_free(&offsets[0]);
    map_free(&offsets[1]);
    return ok;
}
