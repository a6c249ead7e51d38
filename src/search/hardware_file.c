#include "search/hardware_file.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/strings.h"
#include "plan/yaml_tree.h"
#include "search/hardware_fields.h"
#include "search/units.h"

#define MAX_FILE_BYTES MEBIBYTE
enum { MAX_ENTRIES = 256, CARDS_IN_A_MACHINE = 8, DECIMAL = 10 };

/* configs/hardware/cards.yaml. */
extern const char COMMON_CARDS[];

static bool read_common(hardware_reader *r) {
    r->common =
        yaml_tree_parse(r->memory, "cards.yaml", COMMON_CARDS, strlen(COMMON_CARDS), r->error);
    return r->common;
}

static bool read_named_link(const hardware_reader *r, const char *name, link_spec *link) {
    json node = json_name(name, 0);
    return hardware_read_link(r, &node, link);
}

bool hardware_common_link(link_spec *link, arena *memory, const char *name, infer_error *error) {
    hardware_reader r = {memory, .error = error};
    return read_common(&r) && read_named_link(&r, name, link);
}

const char *hardware_usual_network(const link_spec *inside) {
    return strstr(inside->name, "nvlink") ? "infiniband" : "ethernet-10g";
}

/* ---- Lists of cards ---- */

typedef struct {
    device_spec cards[INFER_MAX_RANKS];
    int count;
} card_list;

static bool add_cards(const hardware_reader *r, const json *node, device_spec card, long count,
                      card_list *list) {
    if (count > INFER_MAX_RANKS - list->count)
        return hardware_refuse(r, node, "there are more than the limit of %d devices",
                               INFER_MAX_RANKS);
    while (count-- > 0)
        list->cards[list->count++] = card;
    return true;
}

/* Takes "8x" off the start of an item. */
static long take_count(char **item) {
    static const char *const signs[] = {"x", "X", "*", "\u00d7"};
    char *rest = *item += strspn(*item, " ");
    long count = *rest >= '0' && *rest <= '9' ? strtol(*item, &rest, DECIMAL) : -1;
    rest += strspn(rest, " ");
    for (size_t i = 0; count >= 0 && i < COUNT_OF(signs); i++) {
        if (starts_with(rest, signs[i])) {
            *item = rest + strlen(signs[i]);
            return count;
        }
    }
    return 1;
}

/* [COUNT x] NAME [: SIZE] */
static bool read_item(const hardware_reader *r, const json *node, char *item, card_list *list) {
    long count = take_count(&item);
    json name = json_name(strsep(&item, ":"), node->line);
    double memory = 0;
    if (count == 0 || !name.text[strspn(name.text, " ")] ||
        (item && !unit_parse(UNIT_BYTES, item, &memory)))
        return hardware_refuse(r, node,
                               "\"%.80s\" is not a list of cards, such as 8xH100, "
                               "2xRTX4090,RTX3060 or, with another size, RTX3060:8GiB",
                               node->text);
    device_spec card;
    if (!hardware_read_card(r, &name, &card))
        return false;
    card.memory = item ? (uint64_t)memory : card.memory;
    return add_cards(r, node, card, count, list);
}

/* Text with commas, a card's map, or a list of those. */
static bool read_cards(const hardware_reader *r, const json *node, card_list *list) {
    if (json_is(node, JSON_OBJECT)) {
        device_spec card;
        return hardware_read_card(r, node, &card) && add_cards(r, node, card, 1, list);
    }
    if (json_is(node, JSON_ARRAY) && node->count > 0) {
        JSON_EACH (item, node)
            if (!read_cards(r, item, list))
                return false;
        return true;
    }
    if (!json_text(node))
        return hardware_refuse(r, node,
                               "gpus must name cards, such as 8xH100 or [RTX4090, RTX3060]");
    char *rest = arena_copy(r->memory, node->text, strlen(node->text), r->error);
    bool ok = rest != NULL;
    while (ok && rest)
        ok = read_item(r, node, strsep(&rest, ",+"), list);
    return ok;
}

/* Numbers them, and finds their link. Only cards of one kind have a faster one than PCIe. */
static bool join_cards(const hardware_reader *r, device_spec *cards, int count, link_spec *link) {
    bool alike = true;
    for (int i = 0; i < count; i++) {
        cards[i].number = i;
        alike &= strcmp(cards[i].link.name, cards->link.name) == 0 &&
                 cards[i].rates->bandwidth.many == cards->rates->bandwidth.many;
    }
    *link = cards->link;
    return alike || read_named_link(r, "pcie4", link);
}

static bool deal_to_machines(const hardware_reader *r, card_list *list, hardware_spec *self) {
    int machines = DIVIDE_UP(list->count, CARDS_IN_A_MACHINE);
    link_spec link;
    for (int i = 0, first = 0; i < machines; i++) {
        int count = DIVIDE_UP(list->count - first, machines - i);
        if (!join_cards(r, list->cards + first, count, &link) ||
            !hardware_add_machine(self, list->cards + first, count, link, r->error))
            return false;
        first += count;
    }
    return read_named_link(r, hardware_usual_network(&self->machines->link), &self->network);
}

bool hardware_read_cards(hardware_spec *self, arena *memory, const char *list, infer_error *error) {
    hardware_reader r = {memory, .error = error};
    json node = json_name(list, 0);
    card_list *cards = ARENA_NEW(memory, card_list, 1, error);
    return cards && read_common(&r) && read_cards(&r, &node, cards) &&
           deal_to_machines(&r, cards, self);
}

/* ---- Files ---- */

static bool read_devices(const hardware_reader *r, const json *map, card_list *list,
                         link_spec *link) {
    const json *gpus = hardware_member(map, "gpus"), *cpu = hardware_member(map, "cpu");
    if (!gpus == !cpu)
        return hardware_refuse(r, map,
                               "a machine needs either gpus or cpu, as in \"gpus: 8xH100\"");
    list->count = cpu != NULL;
    if (gpus)
        return read_cards(r, gpus, list) && join_cards(r, list->cards, list->count, link);
    if (!hardware_read_cpu(r, cpu, list->cards))
        return false;
    *link = list->cards->link;
    return true;
}

static bool read_machine(const hardware_reader *r, const json *map, card_list *scratch,
                         hardware_spec *self) {
    const json *own_link = hardware_member(map, "link");
    link_spec link;
    int copies = 1;
    if (!read_devices(r, map, scratch, &link) ||
        (own_link && !hardware_read_link(r, own_link, &link)) ||
        !hardware_read_count(r, hardware_member(map, "count"), INFER_MAX_RANKS, &copies))
        return false;
    if (self->machine_count > 0 && hardware_has_gpus(self) != (scratch->cards->cores == 0))
        return hardware_refuse(r, map, "all machines must have gpus, or all a cpu");
    while (copies-- > 0)
        if (!hardware_add_machine(self, scratch->cards, scratch->count, link, r->error))
            return hardware_refuse(r, map, "%s", r->error->message);
    return true;
}

static bool read_machines(const hardware_reader *r, const json *root, hardware_spec *self) {
    static const char *const keys[] = {"gpus", "cpu", "link", "count", NULL};
    const json *machines = hardware_member(root, "machines");
    card_list *scratch = ARENA_NEW(r->memory, card_list, 1, r->error);
    if (!scratch || !machines)
        return scratch && read_machine(r, root, scratch, self);
    for (const char *const *key = keys; *key; key++)
        if (hardware_member(root, *key))
            return hardware_refuse(r, hardware_member(root, *key),
                                   "%s belongs inside one of the machines", *key);
    if (!json_is(machines, JSON_ARRAY) || machines->count == 0)
        return hardware_refuse(r, machines,
                               "machines must be a list, such as [{gpus: 8xH100, count: 2}]");
    JSON_EACH (map, machines)
        if (!hardware_check_keys(r, map, "a machine", keys) || !read_machine(r, map, scratch, self))
            return false;
    return true;
}

static bool check_names(const hardware_reader *r, const json *map) {
    if (map && (!json_is(map, JSON_OBJECT) || map->count > MAX_ENTRIES))
        return hardware_refuse(r, map, "%s must be a map, with at most %d names", map->key,
                               MAX_ENTRIES);
    for (uint32_t i = 0; map && i < map->count; i++)
        for (const json *entry = &map->items[i], *earlier = map->items; earlier < entry; earlier++)
            if (hardware_names_match(earlier->key, entry->key))
                return hardware_refuse(r, entry, "\"%.80s\" is repeated from line %d", entry->key,
                                       earlier->line);
    return true;
}

/* A fault in one counts even while no machine uses it. */
static bool check_entries(const hardware_reader *r) {
    const json *links = hardware_member(r->own, "links"), *cards = hardware_member(r->own, "cards");
    if (!check_names(r, links) || !check_names(r, cards))
        return false;
    JSON_EACH (entry, links)
        if (!hardware_read_link(r, entry, &(link_spec){0}))
            return false;
    JSON_EACH (entry, cards)
        if (!hardware_read_card(r, entry, &(device_spec){0}))
            return false;
    return true;
}

static bool read_text(hardware_spec *self, arena *memory, const char *file, const char *text,
                      size_t length, infer_error *error) {
    static const char *const keys[] = {"machines", "network", "gpus",  "cpu", "link",
                                       "count",    "cards",   "links", NULL};
    if (length > MAX_FILE_BYTES)
        return FAIL(error, INFER_ERROR_FILE, "%s is larger than the limit of 1 MiB", file);
    hardware_reader r = {memory, file, yaml_tree_parse(memory, file, text, length, error),
                         .error = error};
    if (r.own && !json_is_set(r.own))
        return FAIL(error, INFER_ERROR_FILE, "%s is empty", file);
    if (!r.own || !read_common(&r) || !hardware_check_keys(&r, r.own, "a hardware file", keys) ||
        !check_entries(&r) || !read_machines(&r, r.own, self))
        return false;
    const json *network = hardware_member(r.own, "network");
    if (network)
        return hardware_read_link(&r, network, &self->network);
    return self->machine_count == 1 ||
           hardware_refuse(&r, r.own,
                           "several machines need a network, such as infiniband or {latency: 30us, "
                           "bandwidth: 10Gb/s}");
}

bool hardware_read_text(hardware_spec *self, arena *memory, const char *file, const char *text,
                        size_t length, infer_error *error) {
    bool ok = read_text(self, memory, file, text, length, error);
    if (!ok)
        yaml_tree_explain(text, length, error);
    return ok;
}

bool hardware_read_file(hardware_spec *self, arena *memory, const char *path, infer_error *error) {
    buffer text = {0};
    bool ok = file_read(path, MAX_FILE_BYTES, &text, error) &&
              hardware_read_text(self, memory, path, text.data, text.length, error);
    buffer_free(&text);
    return ok;
}
