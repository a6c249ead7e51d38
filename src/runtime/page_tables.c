#include "runtime/page_tables.h"

#include <math.h>

#include "base/numbers.h"

/* A table costs the scheduler time, so it must save this share of the memory. */
#define TABLE_PRICE (1.0 / 128)
/* A prompt's rows in a step add at most this share of its length to its windows. */
enum { RESERVED_ROWS_DIVISOR = 16 };
/* Two in each of the most layers. A model with more would have one table, and keep all its pages.
 */
enum { MAX_PAGED_OPS = 2048 };

static op_state state_of(const sharding *plan, value x, int rank) {
    op_shard shard = plan_shard(plan, x, rank);
    return OP_TABLE[shard.op->kind].state(&shard);
}

static bool is_of_kind(const page_table *table, state_kind kind, int window) {
    return table->kind == kind && (kind == STATE_PAGED || table->window == window);
}

/* ---- Choosing the tables ---- */

typedef struct {
    page_table alone; /* the table that it would have to itself */
    size_t bytes;     /* for a token, on the rank that has most */
} paged_op;

typedef struct {
    paged_op ops[MAX_PAGED_OPS];
    int count;
    size_t bytes, full_bytes; /* of all, and of those with no window */
} paged_ops;

static bool list_paged_ops(paged_ops *list, const sharding *plan, int max_context) {
    for (value x = 0; x < plan->program.op_count; x++) {
        op_state state = state_of(plan, x, 0);
        if (!state_is_paged(&state))
            continue;
        if (list->count == MAX_PAGED_OPS)
            return false;
        bool full = state.kind == STATE_PAGED || state.window >= max_context;
        paged_op *added = &list->ops[list->count++];
        *added = (paged_op){{full ? STATE_PAGED : state.kind, full ? 0 : state.window}, 0};
        for (int rank = 0; rank < plan->ranks; rank++) {
            state = state_of(plan, x, rank);
            added->bytes = MAX(added->bytes, state_bytes(&state, DTYPE_BF16));
        }
        list->bytes += added->bytes;
        list->full_bytes += full ? added->bytes : 0;
    }
    return true;
}

/* Each op joins the last table of its kind, if that has room. False if this size cannot work. */
static bool fill_tables(page_tables *made, const paged_ops *list, size_t table_bytes) {
    size_t filled[MAX_TABLES];
    made->count = 0;
    for (const paged_op *each = list->ops; each < list->ops + list->count; each++) {
        int table = made->count - 1;
        while (table >= 0 && !is_of_kind(&made->of[table], each->alone.kind, each->alone.window))
            table--;
        if (table < 0 || filled[table] + each->bytes > table_bytes) {
            if (made->count == MAX_TABLES || each->bytes > table_bytes)
                return false;
            table = made->count++;
            filled[table] = 0;
        }
        filled[table] += each->bytes;
        made->of[table] = each->alone;
    }
    return true;
}

/* A short sequence pays for the unused part of every table's pages, and a long one for that of the
 * tables with no window. */
static double cost_of(const page_tables *tables, const paged_ops *list, size_t table_bytes) {
    double cost = 0;
    for (const page_table *table = tables->of; table < tables->of + tables->count; table++) {
        cost += TABLE_PRICE + (double)table_bytes / (double)list->bytes;
        if (table->kind == STATE_PAGED)
            cost += (double)table_bytes / (double)list->full_bytes;
    }
    return cost;
}

/* The sizes worth trying are those that the first ops of some kind fill exactly. */
static size_t bytes_up_to(const paged_ops *list, const paged_op *last) {
    size_t bytes = 0;
    for (const paged_op *each = list->ops; each <= last; each++)
        if (is_of_kind(&each->alone, last->alone.kind, last->alone.window))
            bytes += each->bytes;
    return bytes;
}

page_tables page_tables_choose(const sharding *plan, int max_context) {
    page_tables best = {1, {{STATE_PAGED, 0}}}; /* always right */
    paged_ops list = {0};
    if (!list_paged_ops(&list, plan, max_context) || list.full_bytes == list.bytes)
        return best;
    double least_cost = INFINITY;
    for (const paged_op *last = list.ops; last < list.ops + list.count; last++) {
        size_t bytes = bytes_up_to(&list, last);
        page_tables tried;
        if (fill_tables(&tried, &list, bytes) && cost_of(&tried, &list, bytes) < least_cost) {
            least_cost = cost_of(&tried, &list, bytes);
            best = tried;
        }
    }
    return best;
}

static int find_of_kind(const page_tables *self, state_kind kind, int window,
                        const size_t *filled) {
    int least = -1;
    for (int table = 0; table < self->count; table++)
        if (is_of_kind(&self->of[table], kind, window) &&
            (least < 0 || filled[table] < filled[least]))
            least = table;
    return least;
}

int page_tables_find(const page_tables *self, const op_state *state, const size_t *filled) {
    int table = find_of_kind(self, state->kind, state->window, filled);
    return table >= 0 ? table : find_of_kind(self, STATE_PAGED, 0, filled);
}

/* ---- What a sequence needs ---- */

/* It keeps the window of the start of the page that it is in, so that another can go on from there.
 */
int page_table_most(const page_table *table, int length, int rows) {
    int all = DIVIDE_UP(length, PAGE_TOKENS);
    if (table->kind == STATE_PAGED)
        return all;
    return MIN(all, DIVIDE_UP(table->window - 1, PAGE_TOKENS) + 1 + DIVIDE_UP(rows, PAGE_TOKENS));
}

int page_tables_reserved_rows(int length, int step_rows) {
    return MIN(step_rows, MAX(length / RESERVED_ROWS_DIVISOR, PAGE_TOKENS));
}

int64_t page_tables_needed(const page_tables *self, int length, int step_rows) {
    int64_t pages = 0;
    for (const page_table *table = self->of; table < self->of + self->count; table++)
        pages += page_table_most(table, length, page_tables_reserved_rows(length, step_rows));
    return pages;
}

int page_tables_longest(const page_tables *self, int64_t pages, int longest, int step_rows) {
    int fits = 0, too_long = longest + 1;
    while (too_long - fits > 1) {
        int middle = fits + (too_long - fits) / 2;
        *(page_tables_needed(self, middle, step_rows) <= pages ? &fits : &too_long) = middle;
    }
    return fits == longest ? fits : fits / PAGE_TOKENS * PAGE_TOKENS;
}
