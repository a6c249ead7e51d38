/* This machine, as hardware. */
#pragma once

#include "search/hardware.h"

/* Fills a zeroed `self` with the devices that an engine with these options could use, on each of
 * that many machines. */
bool hardware_find_here(hardware_spec *self, arena *memory, int machines,
                        const infer_engine_options *options, bool untimed, infer_error *error);

/* Fills in each CPU that a file gave as "here". */
bool hardware_fill_in_here(hardware_spec *self, arena *memory, const infer_engine_options *options,
                           bool untimed, infer_error *error);
