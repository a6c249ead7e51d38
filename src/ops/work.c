#include "ops/work.h"

#include <math.h>

#include "base/numbers.h"

double work_read_share(const op_cost *cost, double rows) {
    bool is_certain = cost->read_chance == 0 || cost->read_chance == 1;
    return is_certain ? cost->read_chance : 1 - pow(1 - cost->read_chance, rows);
}

op_work work_of_rows(const op_cost *cost, double matrix_bytes, double rows) {
    return (op_work){matrix_bytes * work_read_share(cost, rows), cost->row_flops * rows};
}

/* The positions that the first `length` tokens of a sequence attend to, in all. */
static double attended(const op_state *state, int length) {
    int window = state->kind == STATE_PAGED ? length : MIN(state->window, length);
    double growing = window * (window + 1.0) / 2;
    if (state->kind != STATE_CHUNKED || length == 0)
        return growing + (double)(length - window) * window;
    int chunks = length / window, rest = length % window;
    return chunks * growing + rest * (rest + 1.0) / 2;
}

op_work work_of_state(const op_cost *cost, const op_state *state, dtype cache_type,
                      infer_range positions) {
    if (!state_is_paged(state) && state->kind != STATE_RECURRENT)
        return (op_work){0};
    double bytes = (double)state_bytes(state, cache_type);
    if (state->kind == STATE_RECURRENT)
        return (op_work){.bytes = bytes};
    /* Some chosen positions count as a window of that many. */
    op_state chosen = {STATE_WINDOWED, .window = cost->most_positions};
    state = chosen.window ? &chosen : state;
    int first_read = state_first_read(state->kind, state->window, positions.first);
    double pairs = attended(state, positions.end) - attended(state, positions.first);
    return (op_work){bytes * (positions.end - first_read), cost->pair_flops * pairs};
}
