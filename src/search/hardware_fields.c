#include "search/hardware_fields.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/edit_distance.h"
#include "base/quantity.h"
#include "base/strings.h"
#include "search/units.h"

enum { MAX_NAME_BYTES = 160, MAX_NODES = 64, MOST_TYPOS = 3 };

bool hardware_refuse(const hardware_reader *r, const json *node, const char *format, ...) {
    char cause[sizeof r->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (r->file)
        return FAIL(r->error, INFER_ERROR_FILE, "%s:%d: %s", r->file, node->line, cause);
    return FAIL(r->error, INFER_ERROR_ARGUMENT, "%s", cause);
}

/* ---- Keys and values ---- */

const json *hardware_member(const json *map, const char *key) {
    if (!json_is(map, JSON_OBJECT))
        return NULL;
    JSON_EACH (member, map)
        if (strcasecmp(member->key, key) == 0)
            return json_is_set(member) ? member : NULL;
    return NULL;
}

bool hardware_check_keys(const hardware_reader *r, const json *map, const char *what,
                         const char *const *keys) {
    if (!json_is(map, JSON_OBJECT))
        return hardware_refuse(r, map, "%s must be a map, with keys such as %s and %s", what,
                               keys[0], keys[1]);
    unsigned seen = 0;
    JSON_EACH (member, map) {
        suggestion nearest = {.typed = member->key};
        int i = 0;
        for (; keys[i] && strcasecmp(keys[i], member->key) != 0; i++)
            suggestion_consider(&nearest, keys[i]);
        if (!keys[i])
            return hardware_refuse(r, member, "%s has no key \"%.80s\"; did you mean \"%s\"?", what,
                                   member->key, nearest.word);
        if (seen >> i & 1)
            return hardware_refuse(r, member, "the key \"%s\" is repeated", member->key);
        seen |= 1U << i;
    }
    return true;
}

bool hardware_read_count(const hardware_reader *r, const json *node, int most, int *count) {
    int64_t number = *count;
    bool is_whole = !node || (json_text(node) ? parse_whole(node->text, &number)
                                              : json_integer(node, 0, most, &number));
    if (node && !(is_whole && number >= 1 && number <= most))
        return hardware_refuse(r, node, "%s must be a whole number from 1 to %d", node->key, most);
    *count = (int)number;
    return true;
}

static bool read_quantity(const hardware_reader *r, const json *node, const char *key,
                          unit_kind kind, double *number) {
    return (json_text(node) && unit_parse(kind, node->text, number)) ||
           hardware_refuse(r, node, "%s must be %s", key, unit_description(kind));
}

/* Leaves `number` as it is if the key is absent. */
static bool read_optional(const hardware_reader *r, const json *map, const char *key,
                          unit_kind kind, double *number) {
    const json *node = hardware_member(map, key);
    return !node || read_quantity(r, node, key, kind, number);
}

/* A pair; or a single number, from which the ends follow by their `factors`. */
static bool read_figure(const hardware_reader *r, const json *map, const char *key, unit_kind kind,
                        figure factors, figure *ends) {
    const json *node = hardware_member(map, key);
    if (json_is(node, JSON_ARRAY) && node->count == 2)
        return read_quantity(r, &node->items[0], key, kind, &ends->few) &&
               read_quantity(r, &node->items[1], key, kind, &ends->many);
    double number = 0;
    if (!read_optional(r, map, key, kind, &number))
        return false;
    *ends = node ? (figure){number * factors.few, number * factors.many} : *ends;
    return true;
}

/* `keys` ends with NULL. */
static bool require(const hardware_reader *r, const json *map, const char *what,
                    const char *const *keys) {
    for (; *keys; keys++)
        if (!hardware_member(map, *keys))
            return hardware_refuse(r, map, "%s needs its %s", what, *keys);
    return true;
}

/* Names reach terminals, so they have no control characters. */
static bool read_name(const hardware_reader *r, const json *map, const char **name) {
    const json *node = hardware_member(map, "name");
    const char *text = !node ? *name : json_is_c_string(node) ? node->text : "";
    bool is_plain = *text && strlen(text) <= MAX_NAME_BYTES;
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        is_plain &= *c >= ' ' && *c <= '~';
    *name = text;
    return is_plain ||
           hardware_refuse(r, node ? node : map,
                           "a name must be 1 to %d printable ASCII characters", MAX_NAME_BYTES);
}

/* ---- Names ---- */

typedef struct {
    char text[MAX_WORD_BYTES + 1];
} bare_name;

static bare_name strip(const char *name) {
    static const char *const brands[] = {"nvidia", "geforce", "rtx", NULL};
    bare_name bare = {""};
    for (size_t length = 0; *name && length < MAX_WORD_BYTES; name++)
        if (!strchr(" -_", *name))
            bare.text[length++] = (char)tolower((unsigned char)*name);
    for (const char *const *brand = brands; *brand; brand++)
        if (starts_with(bare.text, *brand))
            memmove(bare.text, bare.text + strlen(*brand), sizeof bare.text - strlen(*brand));
    return bare;
}

bool hardware_names_match(const char *a, const char *b) {
    return strcmp(strip(a).text, strip(b).text) == 0;
}

/* The entry of `cards` or `links` that the node names. A file's own come first. */
static const json *look_up(const hardware_reader *r, const char *section, const json *node) {
    const json *maps[] = {hardware_member(r->own, section), hardware_member(r->common, section)};
    bare_name typed = strip(node->text);
    const char *nearest = NULL;
    int least = MOST_TYPOS + 1;
    for (int i = 0; i < 2; i++) {
        if (!maps[i])
            continue;
        JSON_EACH (entry, maps[i]) {
            int distance = edit_distance(typed.text, strip(entry->key).text);
            if (distance == 0)
                return entry;
            nearest = distance < least ? entry->key : nearest;
            least = distance < least ? distance : least;
        }
    }
    buffer known = {0};
    for (uint32_t i = 0; maps[1] && i < maps[1]->count; i++)
        buffer_format(&known, "%s%s", i ? ", " : "", maps[1]->items[i].key);
    if (buffer_check(&known, r->error))
        hardware_refuse(r, node,
                        "unknown %.4s \"%.80s\"; %s%s%sa hardware file can describe others than %s",
                        section, node->text, nearest ? "did you mean \"" : "",
                        nearest ? nearest : "", nearest ? "\"? Only " : "only ", known.data);
    buffer_free(&known);
    return NULL;
}

/* ---- Links, cards and CPUs ---- */

bool hardware_read_link(const hardware_reader *r, const json *node, link_spec *link) {
    static const char *const keys[] = {"latency", "bandwidth", "name", "per_device", NULL};
    const json *map = json_text(node) ? look_up(r, "links", node) : node;
    if (!map || !hardware_check_keys(r, map, "a link", keys) ||
        !require(r, map, "a link", (const char *[]){"latency", "bandwidth", NULL}))
        return false;
    const json *per_device = hardware_member(map, "per_device");
    if (per_device && !json_is(per_device, JSON_BOOL))
        return hardware_refuse(r, per_device, "per_device must be true or false");
    *link = (link_spec){map == node ? "the link described" : map->key,
                        .per_device = json_is_true(per_device)};
    return read_name(r, map, &link->name) &&
           read_figure(r, map, "latency", UNIT_SECONDS, (figure){1, ROUNDS_FOR_EIGHT},
                       &link->latency) &&
           read_figure(r, map, "bandwidth", UNIT_BYTES_PER_SECOND, (figure){1, 1},
                       &link->bandwidth);
}

/* A single number is that of all the cores. */
static bool read_rates(const hardware_reader *r, const json *map, int cores, kernel_rates *rates) {
    figure factors = {1.0 / cores, 1};
    return read_figure(r, map, "bandwidth", UNIT_BYTES_PER_SECOND, factors, &rates->bandwidth) &&
           read_figure(r, map, "flops", UNIT_FLOPS, factors, &rates->flops);
}

/* What cards and CPUs have in common. */
static bool read_device(const hardware_reader *r, const json *map, const char *what,
                        const char *usual_link, device_spec *device) {
    const json *link = hardware_member(map, "link");
    json usual = json_name(usual_link, map->line);
    kernel_rates rates = {0};
    double memory = 0;
    if (!require(r, map, what, (const char *[]){"memory", "bandwidth", "flops", NULL}) ||
        !read_name(r, map, &device->name) ||
        !read_optional(r, map, "memory", UNIT_BYTES, &memory) ||
        !read_rates(r, map, device->cores ? device->cores : 1, &rates))
        return false;
    device->memory = (uint64_t)memory;
    device_set_rates(device, rates);
    return hardware_read_link(r, link ? link : &usual, &device->link);
}

bool hardware_read_card(const hardware_reader *r, const json *node, device_spec *card) {
    static const char *const keys[] = {"memory", "bandwidth", "flops", "link", "name", NULL};
    const json *map = json_text(node) ? look_up(r, "cards", node) : node;
    *card = (device_spec){.name = map && map != node ? map->key : "GPU"};
    return map && hardware_check_keys(r, map, "a card", keys) &&
           read_device(r, map, "a card", "pcie4", card);
}

static bool read_kernels(const hardware_reader *r, const json *map, device_spec *cpu) {
    const char *keys[KERNEL_KINDS + 1] = {0};
    memcpy(keys, KERNEL_NAMES, sizeof KERNEL_NAMES);
    bool ok = !map || hardware_check_keys(r, map, "kernels", keys);
    for (kernel_kind kind = 0; ok && kind < KERNEL_KINDS; kind++) {
        const json *own = hardware_member(map, KERNEL_NAMES[kind]);
        ok = !own ||
             (hardware_check_keys(r, own, own->key, (const char *[]){"bandwidth", "flops", NULL}) &&
              read_rates(r, own, cpu->cores, &cpu->rates[kind]));
    }
    return ok;
}

bool hardware_read_cpu(const hardware_reader *r, const json *node, device_spec *cpu) {
    static const char *const keys[] = {"cores",   "memory",     "bandwidth", "flops",
                                       "kernels", "numa_nodes", "op_time",   "wake_time",
                                       "link",    "name",       NULL};
    *cpu = (device_spec){.name = "CPU",
                         .cores = 1,
                         .nodes = 1,
                         .op_seconds = TYPICAL_OP_SECONDS,
                         .wake_seconds = TYPICAL_WAKE_SECONDS,
                         .is_here = json_text(node) && strcasecmp(node->text, HERE) == 0};
    return cpu->is_here ||
           (hardware_check_keys(r, node, "a cpu that is not \"" HERE "\"", keys) &&
            require(r, node, "a cpu", (const char *[]){"cores", NULL}) &&
            hardware_read_count(r, hardware_member(node, "cores"), INFER_MAX_THREADS,
                                &cpu->cores) &&
            hardware_read_count(r, hardware_member(node, "numa_nodes"), MAX_NODES, &cpu->nodes) &&
            read_device(r, node, "a cpu", "shared-memory", cpu) &&
            read_kernels(r, hardware_member(node, "kernels"), cpu) &&
            read_optional(r, node, "op_time", UNIT_SECONDS, &cpu->op_seconds) &&
            read_optional(r, node, "wake_time", UNIT_SECONDS, &cpu->wake_seconds));
}
