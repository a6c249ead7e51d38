#include "check_sizes.h"

#include "layout.h"

step_limits check_limits(const step_limits *model) {
    step_limits limits = {.rows = PROMPT_ROWS,
                          .sequences = 1,
                          .outputs = OUTPUTS,
                          .page_stride = CHECK_PAGES,
                          .tables = 1,
                          .page_words = CHECK_PAGES,
                          .query_width = QUERY_HEADS * model->head_size,
                          .head_size = model->head_size};
    limits.linear_columns = MAX(MATMUL_COLUMNS, limits.query_width);
    if (model->quantized.count > 0)
        limits.linear_columns = MAX(limits.linear_columns, QUANTIZED_COLUMNS);
    if (has_experts(model)) {
        limits.rows = FEW_ROUTED_ROWS + 1;
        limits.experts = EXPERTS;
        limits.experts_per_token = TOP_K;
        limits.expert_columns = WIDTH;
        limits.expert_width = EXPERT_WIDTH;
        limits.expert_fn = model->expert_fn;
        limits.sigmoid_router = model->sigmoid_router;
    }
    if (has_mla(model)) {
        limits.rows = MAX(limits.rows, MLA_ROWS);
        limits.mla = (mla_limits){QUERY_HEADS, NARROW, .width = mla_width(model)};
    }
    if (has_sparse_attention(model)) {
        limits.mla.index_heads = INDEX_HEADS;
        limits.mla.index_size = INDEX_SIZE;
    }
    if (has_scan(model)) {
        limits.rows = MAX(limits.rows, SCAN_ROWS);
        limits.scan_width = SCAN_CHANNELS + 2 * STATE_SIZE;
    }
    if (has_delta(model)) {
        limits.rows = MAX(limits.rows, DELTA_PROMPT);
        limits.delta = (delta_sizes){1, DELTA_HEADS, KEY_SIZE, VALUE_SIZE};
    }
    return limits;
}

step_limits with_room_for_self_check(gpu_setup setup, const step_limits *model) {
    step_limits room = *model, needed = check_limits(model);
    if (!setup.self_check)
        return room;
#define RAISE(field) room.field = MAX(room.field, needed.field)
    RAISE(rows);
    RAISE(outputs);
    RAISE(page_stride);
    RAISE(tables);
    RAISE(page_words);
    RAISE(linear_columns);
    RAISE(query_width);
    RAISE(mla.heads);
    RAISE(mla.plain);
    RAISE(mla.width);
    RAISE(mla.index_heads);
    RAISE(mla.index_size);
    RAISE(experts);
    RAISE(experts_per_token);
    RAISE(expert_columns);
    RAISE(expert_width);
    RAISE(scan_width);
    RAISE(delta.key_heads);
    RAISE(delta.value_heads);
    RAISE(delta.key_size);
    RAISE(delta.value_size);
#undef RAISE
    return room;
}
