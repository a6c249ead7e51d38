/* The checks of protocol.h's messages, which may be any bytes. Each takes the next message of its
 * channel, and says whether it is of the right kind and safe to use. */
#pragma once

#include "engine/machines/protocol.h"

/* Whether another machine's list of kernel sets has this one. It ends the list first. */
bool kernel_list_has(char names[KERNEL_NAMES_BYTES], const char *name);

/* ---- Orders ---- */

/* The options and the plan are left to the checks that a caller's own would meet. */
bool open_order_is_valid(message got);
bool load_order_is_valid(message got, const step_limits *limits);
/* Any order to a loaded engine. `unfinished` counts steps, and the last had `earlier_outputs`. */
bool step_order_is_valid(message got, const runtime_spec *spec, int unfinished,
                         int earlier_outputs);

/* ---- Replies ---- */

/* For the machine with these ranks. */
bool devices_reply_is_valid(message got, infer_range ranks);
bool loaded_reply_is_valid(message got);
bool observed_reply_is_valid(message got, const step_limits *limits);
bool counted_reply_is_valid(message got);
/* `results` then points into the message. */
bool finished_reply_read(message got, result_counts counts, step_results *results);
