/* The parts of a hardware file: a link, a card and a CPU. */
#pragma once

#include "base/json.h"
#include "search/hardware.h"

typedef struct {
    arena *memory;
    const char *file;         /* NULL for a list of cards */
    const json *own, *common; /* the maps that have `cards` and `links`; the first may be NULL */
    infer_error *error;
} hardware_reader;

/* A fault at the node's line, if there is a file. Returns false. */
bool hardware_refuse(const hardware_reader *r, const json *node, const char *format, ...)
    PRINTF_LIKE(3);

/* A member that is not null, under a key in any letter case; or NULL. */
const json *hardware_member(const json *map, const char *key);
/* Refuses anything but a map with only these keys, each once. `keys` ends with NULL. */
bool hardware_check_keys(const hardware_reader *r, const json *map, const char *what,
                         const char *const *keys);
/* Leaves `count` as it is if the node is NULL. */
bool hardware_read_count(const hardware_reader *r, const json *node, int most, int *count);

/* Letter case, spaces and dashes do not count, nor do "NVIDIA", "GeForce" and "RTX". */
bool hardware_names_match(const char *a, const char *b);

/* The node is a name, or a map. */
bool hardware_read_link(const hardware_reader *r, const json *node, link_spec *link);
bool hardware_read_card(const hardware_reader *r, const json *node, device_spec *card);
bool hardware_read_cpu(const hardware_reader *r, const json *node, device_spec *cpu);

static inline json json_name(const char *text, int line) {
    return (json){.kind = JSON_STRING, .text = text, .line = line};
}
