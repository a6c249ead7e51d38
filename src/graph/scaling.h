/* The builder's ops that scale a value: by a number, or by a norm that spans ranks. */
#pragma once

#include "graph/builder.h"

value scale(builder *b, value x, float factor);
/* By the one number in the tensor `name`. */
value scale_by_tensor(builder *b, const char *name, value x);
/* cap tanh(x / cap) */
value soft_cap(builder *b, value x, float cap);

/* An RMS norm over all of q's heads at once, and another over all of k's. The heads stay split. */
qkv norm_across_heads(builder *b, const char *q_name, const char *k_name, qkv heads, float epsilon);
