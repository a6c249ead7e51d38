/* The quantities of a hardware file. Each must have its unit, as a bare 80 could mean anything.
 * Neither reading nor writing depends on the locale. */
#pragma once

#include "base/buffer.h"

typedef enum { UNIT_BYTES, UNIT_BYTES_PER_SECOND, UNIT_FLOPS, UNIT_SECONDS } unit_kind;

/* In bytes, FLOPs and seconds. False unless the whole text is one, of a plausible size. */
bool unit_parse(unit_kind kind, const char *text, double *number);
/* "a size, such as 80GiB". */
const char *unit_description(unit_kind kind);
void unit_format(buffer *out, unit_kind kind, double number);
