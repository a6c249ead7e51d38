#include "base/numbers.h"
#include "cuda/tiles.h"
#include "layout.h"

bool gpu_check_tiles(int row, infer_error *error) {
    int rows = (int)COUNT_OF(TILE_TABLE);
    return (row >= 0 && row < rows) ||
           FAIL(error, INFER_ERROR_ARGUMENT, "--gpu-tiles is %d, and must be from 0 to %d", row,
                rows - 1);
}

fast_paths gpu_fast_paths(const gpu_switches *switches) {
    fast_paths off = TILE_TABLE[switches->tiles].pdl ? 0 : PATH_BIT(FAST_PDL);
    fast_paths allowed = switches->deterministic ? DETERMINISTIC_PATHS : ALL_FAST_PATHS;
    return switches->plain ? 0 : allowed & ~off;
}

bool gpu_pair_fuses(fast_paths on, op_kind first, op_kind second) {
    static const struct {
        op_kind first, second;
        fast_path path;
    } pairs[] = {
        {OP_LINEAR, OP_POINTWISE, FAST_EPILOGUES},  {OP_LINEAR, OP_ADD, FAST_EPILOGUES},
        {OP_LINEAR, OP_ROUTE, FAST_FUSED_ROUTER},   {OP_ADD, OP_NORM, FAST_FUSED_NORMS},
        {OP_EXPERTS, OP_COMBINE, FAST_FEW_EXPERTS}, {OP_COMBINE, OP_ADD, FAST_FUSED_COMBINE},
        {OP_NORM, OP_ROUTE, FAST_FUSED_ROUTER},     {OP_ALL_REDUCE, OP_ADD, FAST_FUSED_NORMS},
        {OP_ALL_REDUCE, OP_NORM, FAST_FUSED_NORMS},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (pairs[i].first == first && pairs[i].second == second)
            return is_on(on, pairs[i].path);
    return false;
}

bool gpu_wants_oneshot(const gpu_switches *switches, int world, int ranks_per_gpu) {
    bool suits = ranks_per_gpu == 1 && !switches->plain;
    return switches->oneshot && world > 1 && (suits || !switches->oneshot_may_fall_back);
}
