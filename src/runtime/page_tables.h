/* Which ops share a page table, and how many pages a sequence needs.
 *
 * Ops with the same kind of paged state share a table. All tables draw on one pool, so all pages
 * have one size, and a kind with more state than a page holds gets several tables. */
#pragma once

#include "plan/plan.h"

enum { MAX_TABLES = 32 };

typedef struct {
    state_kind kind;
    int window; /* 0 for STATE_PAGED */
} page_table;

typedef struct {
    int count; /* at least 1, even if no op has paged state */
    page_table of[MAX_TABLES];
} page_tables;

/* A window that no sequence of `max_context` tokens outgrows counts as none. */
page_tables page_tables_choose(const sharding *plan, int max_context);

/* The table for a rank's next op with this paged state: that of its kind which is least `filled`.
 * So a stage spreads its own layers over all the tables, and its pages are no larger than need be.
 */
int page_tables_find(const page_tables *self, const op_state *state, const size_t *filled);

/* The first page that the row at `position` reads. */
static inline int page_table_first(const page_table *table, int position) {
    return state_first_read(table->kind, table->window, position) / PAGE_TOKENS;
}

/* The most of a table's pages that a sequence of `length` tokens holds, with `rows` rows ahead. */
int page_table_most(const page_table *table, int length, int rows);

/* The rows of a step that a sequence always has pages for. It gets more if pages are free. */
int page_tables_reserved_rows(int length, int step_rows);

/* The pages, of all tables, with which a sequence can reach `length` tokens. */
int64_t page_tables_needed(const page_tables *self, int length, int step_rows);

/* The longest sequence that needs no more than `pages`, up to `longest`. */
int page_tables_longest(const page_tables *self, int64_t pages, int longest, int step_rows);
