/* The Gated DeltaNet mixer. */
#pragma once

#include "graph/delta.h"
#include "models/blocks.h"

delta_shape deltanet_read(builder *b, const config *c, const model_ends *ends);

value deltanet(builder *b, const char *name, const delta_shape *d, const model_ends *ends, value x);
