/* Hardware as people write it: a list of cards, or a YAML file. docs/planning.md describes both. */
#pragma once

#include "search/hardware.h"

/* These fill a zeroed `self`, whose names then lie in `memory`. A CPU that a file gives as "here"
 * is left for the caller to measure. */
bool hardware_read_cards(hardware_spec *self, arena *memory, const char *list, infer_error *error);
bool hardware_read_file(hardware_spec *self, arena *memory, const char *path, infer_error *error);
bool hardware_read_text(hardware_spec *self, arena *memory, const char *file, const char *text,
                        size_t length, infer_error *error);

/* One of configs/hardware/cards.yaml. */
bool hardware_common_link(link_spec *link, arena *memory, const char *name, infer_error *error);
/* What machines with such a link inside them are taken to be joined by, if nothing says. */
const char *hardware_usual_network(const link_spec *inside);

/* As a file that reads back the same. */
void hardware_write(const hardware_spec *self, buffer *out);
