#include "cli/sweep.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"

#define DEFAULT_PLAN "default"

/* `*index` is a mixed-radix number with a digit for each list. This takes the lowest digit, and
 * returns the item that it selects, or NULL for an empty list. */
static const char *pick(value_list list, size_t *index) {
    if (list.count == 0)
        return NULL;
    const char *item = ((const char **)list.items)[*index % list.count];
    *index /= list.count;
    return item;
}

static void pick_number(value_list list, size_t *index, int *number) {
    const char *item = pick(list, index);
    if (item)
        *number = (int)strtol(item, NULL, 10);
}

settings sweep_settings(const settings *args, size_t index) {
    settings one = *args;
    pick_number(args->sweeps.tp, &index, &one.tp);
    pick_number(args->sweeps.pp, &index, &one.pp);
    one.sharding = pick(args->sweeps.sharding, &index);
    pick_number(args->sweeps.batch, &index, &one.batch);
    pick_number(args->sweeps.prompt_tokens, &index, &one.prompt_tokens);
    pick_number(args->sweeps.depth, &index, &one.depth);
    if (one.sharding && strcmp(one.sharding, DEFAULT_PLAN) == 0 && !file_exists(DEFAULT_PLAN))
        one.sharding = NULL;
    return one;
}

bool sweep_count(const settings *args, size_t *count, infer_error *error) {
    const value_list lists[] = {args->sweeps.tp,
                                args->sweeps.pp,
                                args->sweeps.sharding,
                                args->sweeps.batch,
                                args->sweeps.prompt_tokens,
                                args->sweeps.depth};
    *count = 1;
    for (size_t i = 0; i < COUNT_OF(lists) && *count <= MAX_RESULTS; i++)
        *count *= MAX(lists[i].count, 1);
    return *count <= MAX_RESULTS ||
           FAIL(error, INFER_ERROR_ARGUMENT, "the lists make more than %d results", MAX_RESULTS);
}
