/* The time of one op on one rank, and of one message between ranks. docs/planning.md gives the
 * formulas, and where their constants come from. */
#pragma once

#include "ops/op_table.h"
#include "search/hardware.h"

typedef struct {
    double parts[INFER_TIME_PARTS];
} duration;

double duration_seconds(const duration *self);
void duration_add(duration *self, const duration *other, double times);

/* Steps that are all alike, in which some sequences go through a run of positions. */
typedef struct {
    double steps, rows;
    double output_steps, outputs; /* those of the steps that have any outputs, and how many */
    double sequences;
    infer_range positions;
    int chunk;     /* the rows that a sequence has in a step */
    int in_flight; /* steps, each in another stage */
} phase;

/* What a rank reaches while others share its device. */
typedef struct {
    double bandwidth[KERNEL_KINDS], flops[KERNEL_KINDS];
    double launch_seconds;
    double wake_seconds; /* for each collective */
    bool on_gpu;
} rank_speed;

/* At most `busy_ranks` of its machine's ranks work at once. */
rank_speed rank_speed_of(const rank_place *place, int busy_ranks);

/* What an op asks of a rank, whatever the step. */
typedef struct {
    op_cost cost;
    op_state state;
    dtype cache_type;
    kernel_kind matmul;
    double matrix_bytes; /* in whole tiles, as the cost's row_flops are */
    double row_values;   /* that a light op reads and writes */
    int launches;
    int experts, expert_groups; /* how many it has, and how many sets of ranks have others */
    bool on_outputs;
} op_demand;

op_demand op_demand_of(const op_shard *shard, dtype cache_type, bool on_gpu);

/* Adds the op's time in the whole phase. */
void price_op(const op_demand *need, const rank_speed *speed, const phase *in, duration *total);

/* A collective in which each of these ranks would send `bytes` on a ring. */
double price_collective(const hardware_spec *hardware, const rank_place *places, int ranks,
                        double bytes);
/* Each of `ranks` ranks sends `bytes` to the one that many places on. */
double price_send(const hardware_spec *hardware, const rank_place *places, int ranks, double bytes);
