#include "glue.h"

#include "cli/values.h"
#include "frontend/request_json.h"

void glue_release(void (*close)(void *handle), void **handle) {
    close(*handle);
    *handle = NULL;
}

bool glue_parse_quantity(const char *text, bool is_size, uint64_t *number) {
    return is_size ? parse_size(text, number) : parse_length(text, (int64_t *)number);
}

infer_status glue_constraint_create(const char *fields, size_t length,
                                    infer_constraint **constraint, infer_error *error) {
    arena memory = {0};
    infer_constraint_options options;
    const json *request = json_parse(&memory, "the constraint", fields, length, error);
    *constraint = NULL;
    bool ok = request && request_read_constraint(request, &memory, &options, error) &&
              (!options.name || infer_constraint_create(&options, constraint, error) == INFER_OK);
    arena_free(&memory);
    return ok ? INFER_OK : error->status;
}
