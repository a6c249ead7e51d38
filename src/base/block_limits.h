/* The largest blocks that models may have and that every device's kernels take. */
#pragma once

enum {
    MAX_EXPERTS = 1024,
    MAX_ROUTER_TOP_K = 32, /* experts for each token */
    MAX_TAPS = 8,          /* of a Mamba or DeltaNet convolution */
    MAX_STATE_SIZE = 256, /* of a Mamba head's channel; and of a DeltaNet head's keys, and values */
    MAX_LATENT_WIDTH = 1152, /* of MLA's latent and RoPE key together */
};
