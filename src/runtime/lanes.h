/* Where a rank's pages lie. The pool is a row of lanes, each [pages][some of a page's bytes]. A
 * lane ends wherever that cuts no op's state in any table. So a layer's pages lie close together,
 * and reading them takes fewer address translations than if each page were one block. */
#pragma once

#include "runtime/spec.h"

typedef struct {
    size_t first, end; /* of a page's bytes */
} lane;

/* Of an op that has paged state: its arrays follow each other in its part of a page. */
typedef struct {
    size_t offset; /* of its part of page 0, in the pool */
    page_layout layout;
} op_pages;

typedef struct {
    lane *lanes;
    int lane_count;
    size_t page_bytes;
    op_pages *ops; /* [the program's ops] */
} pool_layout;

bool lanes_lay_out(pool_layout *self, const runtime_spec *spec, int rank, arena *memory,
                   infer_error *error);

static inline size_t lane_offset(lane which, int pool_pages, int page) {
    return which.first * (size_t)pool_pages + (size_t)page * (which.end - which.first);
}
