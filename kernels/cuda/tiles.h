/* The tile sizes and split counts that can be tuned, in one table. gpu_switches.tiles chooses a
 * row, so that tools/gpu-check can time them all with no compiler. */
#pragma once

enum { MOST_SPLIT_BLOCKS = 1024, MOST_SCAN_BLOCKS = 256 };

typedef struct {
    /* matmul.cu */
    int matmul_slots;       /* the most rows of weights in a block: 8, 16 or 32 */
    int matmul_blocks;      /* blocks take fewer rows, if need be, to make this many */
    int matmul_least_warps; /* in a block: 1, 2, 4, 8 or 16 */
    int matmul_grid_warps;  /* blocks take more warps, up to this many in the grid */
    /* decode.cu */
    int decode_warps; /* in a block: 1 to 4 */
    int split_pages;  /* the fewest that are worth a block */
    int split_blocks; /* splitting stops here; at most MOST_SPLIT_BLOCKS */
    /* attention.cu */
    int prompt_warps; /* in a block: 4 or 8 */
    /* experts.cu */
    int expert_rows; /* up to this many rows, each reads its own experts' weights */
    /* grouped.cu */
    int light_assignments; /* up to this mean for each expert, tiles have 32 rows and not 128 */
    /* scan.cu */
    int scan_blocks; /* prompts are cut into chunks to give this many; at most MOST_SCAN_BLOCKS */
} tile_sizes;

/* Row 0 is the default. It is reasoned from an H100's 132 multiprocessors, and not yet measured. */
static const tile_sizes TILE_TABLE[] = {
    {32, 256, 4, 2048, 4, 8, 1024, 4, 4, 16, 256}, {16, 128, 4, 2048, 4, 4, 1024, 8, 8, 32, 128},
    {32, 1, 2, 1024, 2, 4, 512, 4, 2, 8, 0},       {8, 1, 8, 4096, 4, 16, 256, 8, 16, 64, 256},
    {16, 1, 2, 1024, 2, 2, 1024, 4, 0, 0, 64},
};
