/* Random weights in any format. They depend only on their place in the whole tensor. */
#pragma once

#include "random_weight.h"
#include "readers/reader.h"

typedef struct {
    reader base;
    random_block origin; /* of row 0 and column 0 */
} random_matrix;

/* For any plain format, it gives random_weight's values as F32. Others are of about their size. */
random_matrix random_matrix_of(weight_format format, int columns, random_block origin);
