/* Quantizes a plain matrix while it loads. A block's codes depend on nothing but its own weights,
 * so they are the same in any slice and on any machine. */
#pragma once

#include "readers/module.h"

enum { INT4_BLOCK = 32, INT8_BLOCK = 128 };

/* For I4 or I8. BF16 scales have the range of any checkpoint's weights. */
static inline weight_format quantizer_format(dtype element) {
    return (weight_format){element, element == DTYPE_I4 ? INT4_BLOCK : INT8_BLOCK,
                           .scale = DTYPE_BF16};
}

typedef struct {
    reader base;
    const reader *original;
    tensor_name name; /* for refusing a weight that is not finite */
} quantized_matrix;

quantized_matrix quantized_matrix_of(const reader *original, dtype element, tensor_name name);

/* Gives the program a copy of its weights, in which matrices are to be quantized to `element`, or
 * to I8 where they are sensitive. */
bool quantizer_choose_formats(program *p, dtype element, arena *memory, infer_error *error);
