/* The tile sizes and split counts that can be tuned, in one table. gpu_switches.tiles chooses a
 * row, so that tools/gpu-check can time them all with no compiler. */
#pragma once

#include <stdbool.h>

enum { MOST_SPLIT_BLOCKS = 1024, MOST_SCAN_BLOCKS = 256 };

typedef struct {
    /* matmul.cu; tiled_matmul.cu takes its larger blocks from half of `matmul_blocks` on */
    int matmul_slots;       /* the most rows of weights in a block: 8, 16 or 32 */
    int matmul_blocks;      /* blocks take fewer rows, if need be, to make this many */
    int matmul_least_warps; /* in a block: 1, 2, 4, 8 or 16 */
    int matmul_grid_warps;  /* blocks take more warps, up to this many in the grid */
    /* decode.cu */
    int decode_warps; /* in a block: 1 to 4 */
    int split_pages;  /* the fewest that are worth a block */
    int split_blocks; /* splitting stops here; at most MOST_SPLIT_BLOCKS */
    /* attention.cu */
    int prompt_blocks; /* a warp takes 32 queries, if that leaves this many blocks; 0 for always */
    /* experts.cu */
    int expert_rows; /* up to this many rows, each reads its own experts' weights */
    /* grouped.cu */
    int light_assignments; /* up to this mean for each expert, tiles have 32 rows and not 128 */
    /* scan.cu */
    int scan_blocks; /* prompts are cut into chunks to give this many; at most MOST_SCAN_BLOCKS */
    /* every kernel */
    bool pdl; /* programmatic dependent launch, where the GPU has it */
} tile_sizes;

/* Row 0 is the default. It is reasoned from an H100's 132 multiprocessors, and not yet measured.
 * The last row differs from it only in `pdl`, so the two must give the same bits. */
static const tile_sizes TILE_TABLE[] = {
    {32, 256, 4, 2048, 4, 8, 1024, 256, 4, 16, 256, true},
    {16, 128, 4, 2048, 4, 4, 1024, 1, 8, 32, 128, true},
    {32, 1, 2, 1024, 2, 4, 512, 128, 2, 8, 0, true},
    {8, 1, 8, 4096, 4, 16, 256, 512, 16, 64, 256, true},
    {16, 1, 2, 1024, 2, 2, 1024, 1 << 30, 0, 0, 64, true},
    {32, 256, 4, 2048, 4, 8, 1024, 256, 4, 16, 256, false},
};
