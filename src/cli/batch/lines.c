#include "cli/batch/lines.h"

#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

#include "cli/input.h"
#include "cli/values.h"

#define SPACE " \t\r"

bool lines_next(line_reader *lines) {
    while (lines->next < lines->end) {
        const char *start = lines->next + strspn(lines->next, SPACE);
        const char *newline = memchr(start, '\n', (size_t)(lines->end - start));
        const char *end = newline ? newline : lines->end;
        lines->next = newline ? newline + 1 : lines->end;
        lines->number++;
        while (end > start && end[-1] && strchr(SPACE, end[-1]))
            end--;
        lines->text = start;
        lines->length = (size_t)(end - start);
        if (lines->length > 0)
            return true;
    }
    return false;
}

const json *lines_parse(const line_reader *lines, arena *memory, infer_error *error) {
    if (lines->length > MAX_INPUT_BYTES) {
        error_set(error, INFER_ERROR_ARGUMENT, "the line is longer than %s",
                  show_bytes(MAX_INPUT_BYTES).text);
        return NULL;
    }
    const json *request = json_parse(memory, "JSON", lines->text, lines->length, error);
    if (request && request->kind != JSON_OBJECT) {
        error_set(error, INFER_ERROR_ARGUMENT,
                  "a request is an object, such as {\"prompt\": \"Hello\"}");
        return NULL;
    }
    return request;
}

line_hash lines_hash(const line_reader *lines) {
    unsigned char digest[SHA256_DIGEST_LENGTH] = {0};
    SHA256((const unsigned char *)lines->text, lines->length, digest);
    line_hash hash;
    for (size_t i = 0; i < HASH_DIGITS / 2; i++)
        snprintf(hash.text + 2 * i, sizeof "ff", "%02x", digest[i]);
    return hash;
}
