/* Random matrices in any quantized format, for any back end. */
#pragma once

#include "test_device.h"

/* Its planes are unaligned, and have every code but NaN. */
weight_view random_view(test_device *dev, weight_format format, int rows, int columns);

/* In uneven pieces, which start and end inside a CPU's panels, with whole panels between. */
void load_into(test_device *dev, const matrix *to, weight_view from);

/* A new dense matrix, which the device must hold in the view's format. */
matrix load_as_it_is(test_device *dev, weight_view from, int rows, int columns);
