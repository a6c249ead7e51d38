/* The bytes that an op reads and the arithmetic that it does, from its row. The benchmark counts
 * these, and the cost model prices them. */
#pragma once

#include "ops/op_table.h"

typedef struct {
    double bytes, flops;
} op_work;

/* The expected share of its matrices that a step reads. */
double work_read_share(const op_cost *cost, double rows);

/* In one step, apart from its state. */
op_work work_of_rows(const op_cost *cost, double matrix_bytes, double rows);

/* For the rows that one sequence has in a step. */
op_work work_of_state(const op_cost *cost, const op_state *state, dtype cache_type,
                      infer_range positions);
