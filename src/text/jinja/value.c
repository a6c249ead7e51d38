#include "text/jinja/value.h"

#include <assert.h>

#include "base/map.h"
#include "base/numbers.h"

enum { FIRST_CAPACITY = 2, SEARCHED_ENTRIES = 8, SLOTS_PER_ENTRY = 2 };

/* ---- Lists ---- */

struct list_store {
    size_t used, capacity;
    bool was_read; /* for a generator, which has its own store and can be read once */
    value items[];
};

void jinja_push(job *j, list *out, value item) {
    struct list_store *store = out->store;
    if (!store || store->used == store->capacity ||
        out->items + out->count != store->items + store->used) {
        size_t capacity = MAX(2 * out->count, (size_t)FIRST_CAPACITY);
        store = jinja_allocate(j, sizeof *store + capacity * sizeof(value), 1);
        store->capacity = capacity;
        for (; store->used < out->count; store->used++)
            store->items[store->used] = out->items[store->used];
        out->items = store->items;
        out->store = store;
    }
    store->items[store->used++] = item;
    out->count++;
}

/* ---- Dicts ---- */

static uint64_t hash_value(job *j, value key) {
    if (key.kind == VALUE_STRING) {
        jinja_spend_bytes(j, key.text.length);
        return hash_bytes(key.text.data, key.text.length);
    }
    double number = is_number(key) ? real_of(key) + 0.0 : 0; /* the sum turns -0 into 0 */
    return hash_bytes(&number, sizeof number);
}

/* The key's slot in the hash index, or the empty slot where it would go. A slot holds an entry's
 * index plus 1. */
static uint32_t *find_slot(job *j, const dict *members, value key) {
    for (uint64_t i = hash_value(j, key);; i++) {
        uint32_t *slot = &members->slots[i & (SLOTS_PER_ENTRY * members->capacity - 1)];
        if (!*slot || jinja_equal(j, members->entries[*slot - 1].key, key))
            return slot;
        jinja_spend(j, 1);
    }
}

static dict_entry *find_entry(job *j, const dict *members, value key) {
    if (members->slots) {
        uint32_t number = *find_slot(j, members, key);
        return number ? &members->entries[number - 1] : NULL;
    }
    for (size_t i = 0; i < members->count; i++)
        if (jinja_equal(j, members->entries[i].key, key))
            return &members->entries[i];
    return NULL;
}

static void grow(job *j, dict *members) {
    const dict_entry *old = members->entries;
    members->capacity = MAX(2 * members->capacity, (size_t)FIRST_CAPACITY);
    members->entries = JINJA_NEW(j, dict_entry, members->capacity);
    if (members->capacity > SEARCHED_ENTRIES)
        members->slots = JINJA_NEW(j, uint32_t, SLOTS_PER_ENTRY * members->capacity);
    for (size_t i = 0; i < members->count; i++) {
        members->entries[i] = old[i];
        if (members->slots)
            *find_slot(j, members, old[i].key) = (uint32_t)i + 1;
    }
}

value jinja_get(job *j, const dict *members, value key) {
    const dict_entry *entry = find_entry(j, members, key);
    return entry ? entry->item : (value){0};
}

void jinja_put(job *j, dict *members, value key, value item) {
    assert(members->entries || !members->capacity);
    assert(members->count <= members->capacity);
    dict_entry *entry = find_entry(j, members, key);
    if (entry) {
        entry->item = item;
        return;
    }
    if (members->count == members->capacity)
        grow(j, members);
    members->entries[members->count++] = (dict_entry){key, item};
    if (members->slots)
        *find_slot(j, members, key) = (uint32_t)members->count;
}

void jinja_clear(job *j, dict *members) {
    members->count = 0;
    if (members->slots) {
        size_t bytes = SLOTS_PER_ENTRY * members->capacity * sizeof *members->slots;
        jinja_spend_bytes(j, bytes);
        memset(members->slots, 0, bytes);
    }
}

list jinja_pairs(job *j, const dict *members) {
    list pairs = {0};
    for (size_t i = 0; i < members->count; i++) {
        list pair = {0};
        jinja_push(j, &pair, members->entries[i].key);
        jinja_push(j, &pair, members->entries[i].item);
        jinja_push(j, &pairs, list_value(VALUE_TUPLE, pair));
    }
    return pairs;
}

/* ---- Kinds ---- */

const char *jinja_kind_name(value v) {
    static const char *const names[] = {
        [VALUE_ABSENT] = "nothing",     [VALUE_UNDEFINED] = "an undefined value",
        [VALUE_NONE] = "None",          [VALUE_BOOLEAN] = "a boolean",
        [VALUE_INTEGER] = "an integer", [VALUE_FLOAT] = "a float",
        [VALUE_STRING] = "a string",    [VALUE_LIST] = "a list",
        [VALUE_TUPLE] = "a tuple",      [VALUE_GENERATOR] = "a generator",
        [VALUE_DICT] = "a dict",        [VALUE_NAMESPACE] = "a namespace",
        [VALUE_LOOP] = "a loop",        [VALUE_MACRO] = "a macro",
        [VALUE_BUILTIN] = "a function", [VALUE_RANGE] = "a range",
        [VALUE_VIEW] = "a dict's view",
    };
    return names[v.kind];
}

void jinja_fail_kind(job *j, value v, const char *wanted) {
    if (v.kind == VALUE_UNDEFINED && v.text.length)
        jinja_fail(j, "\"%.*s\" is undefined", QUOTED(v.text));
    jinja_fail(j, "expected %s, not %s", wanted, jinja_kind_name(v));
}

string jinja_expect_string(job *j, value v) {
    if (v.kind != VALUE_STRING)
        jinja_fail_kind(j, v, "a string");
    return v.text;
}

int64_t jinja_expect_integer(job *j, value v) {
    if (!is_whole(v))
        jinja_fail_kind(j, v, "an integer");
    return v.integer;
}

void jinja_refuse_markup(job *j, value v) {
    if (v.is_markup)
        jinja_refuse(j, "this is not supported on a string that is marked safe");
}

bool jinja_is_true(value v) {
    if (is_number(v))
        return real_of(v) != 0;
    if (v.kind == VALUE_STRING)
        return v.text.length;
    if (has_items(v))
        return v.items.count || v.kind == VALUE_GENERATOR;
    if (v.kind == VALUE_DICT)
        return v.members->count;
    return is_given(v) && v.kind != VALUE_UNDEFINED;
}

size_t jinja_length(job *j, value v) {
    if (v.kind == VALUE_GENERATOR)
        jinja_fail(j, "a generator has no length; put \"| list\" after it");
    return v.kind == VALUE_STRING ? jinja_character_count(j, v.text)
           : v.kind == VALUE_DICT ? v.members->count
                                  : jinja_iterate(j, v).count;
}

list jinja_iterate(job *j, value v) {
    if (v.kind == VALUE_GENERATOR && v.items.store) {
        if (v.items.store->was_read)
            jinja_refuse(j, "a generator cannot be read twice; put \"| list\" after it");
        v.items.store->was_read = true;
    }
    if (has_items(v))
        return v.items;
    jinja_refuse_markup(j, v);
    list items = {0};
    if (v.kind == VALUE_DICT) {
        for (size_t i = 0; i < v.members->count; i++)
            jinja_push(j, &items, v.members->entries[i].key);
    } else if (v.kind == VALUE_STRING) {
        for (size_t at = 0; at < v.text.length; at += character_length(v.text.data + at))
            jinja_push(j, &items, string_value(string_character(v.text, at)));
    } else if (v.kind != VALUE_UNDEFINED) {
        jinja_fail_kind(j, v, "a list, a dict or a string");
    }
    return items;
}

/* ---- Comparing ---- */

static size_t count_equal_items(job *j, list a, list b) {
    size_t count = 0;
    for (; count < MIN(a.count, b.count); count++) {
        jinja_enter(j);
        bool equal = jinja_equal(j, a.items[count], b.items[count]);
        jinja_leave(j);
        if (!equal)
            break;
    }
    return count;
}

static bool dicts_equal(job *j, const dict *a, const dict *b) {
    bool equal = a->count == b->count;
    for (size_t i = 0; equal && i < a->count; i++) {
        jinja_enter(j);
        equal = jinja_equal(j, a->entries[i].item, jinja_get(j, b, a->entries[i].key));
        jinja_leave(j);
    }
    return equal;
}

bool jinja_equal(job *j, value a, value b) {
    if (is_number(a) && is_number(b))
        return is_whole(a) && is_whole(b) ? a.integer == b.integer : real_of(a) == real_of(b);
    if (a.kind != b.kind)
        return false;
    if (a.kind == VALUE_STRING) {
        if (a.text.length != b.text.length)
            return false;
        jinja_spend_bytes(j, a.text.length);
        return string_equal(a.text, b.text);
    }
    if (is_indexed(a))
        return a.items.count == b.items.count &&
               count_equal_items(j, a.items, b.items) == a.items.count;
    if (a.kind == VALUE_DICT)
        return a.members == b.members || dicts_equal(j, a.members, b.members);
    if (a.kind == VALUE_NAMESPACE)
        return a.members == b.members;
    if (a.kind != VALUE_NONE && a.kind != VALUE_UNDEFINED)
        jinja_refuse(j, "comparing %s with another is not supported", jinja_kind_name(a));
    return true;
}

bool jinja_less(job *j, value a, value b) {
    if (is_number(a) && is_number(b))
        return is_whole(a) && is_whole(b) ? a.integer < b.integer : real_of(a) < real_of(b);
    if (a.kind == VALUE_STRING && b.kind == VALUE_STRING) {
        size_t common = MIN(a.text.length, b.text.length);
        jinja_spend_bytes(j, common);
        int order = common ? memcmp(a.text.data, b.text.data, common) : 0;
        return order ? order < 0 : a.text.length < b.text.length;
    }
    if (!is_sequence(a) || a.kind != b.kind)
        jinja_fail(j, "cannot compare %s with %s", jinja_kind_name(a), jinja_kind_name(b));
    size_t common = count_equal_items(j, a.items, b.items);
    if (common == a.items.count || common == b.items.count)
        return a.items.count < b.items.count;
    jinja_enter(j);
    bool less = jinja_less(j, a.items.items[common], b.items.items[common]);
    jinja_leave(j);
    return less;
}

/* A merge sort of our own, since a comparison may fail, and jumping out of qsort would leak. */
static void sort_entries(job *j, dict_entry *entries, dict_entry *spare, size_t count,
                         bool reverse) {
    if (count < 2)
        return;
    jinja_spend(j, count);
    size_t half = count / 2;
    sort_entries(j, entries, spare, half, reverse);
    sort_entries(j, entries + half, spare, count - half, reverse);
    memcpy(spare, entries, half * sizeof *spare);
    for (size_t left = 0, right = half, out = 0; left < half; out++) {
        bool right_first =
            right < count && (reverse ? jinja_less(j, spare[left].key, entries[right].key)
                                      : jinja_less(j, entries[right].key, spare[left].key));
        entries[out] = right_first ? entries[right++] : spare[left++];
    }
}

list jinja_sort(job *j, list items, list keys, bool reverse) {
    dict_entry *entries = JINJA_NEW(j, dict_entry, 2 * items.count);
    for (size_t i = 0; i < items.count; i++)
        entries[i] = (dict_entry){keys.items[i], items.items[i]};
    sort_entries(j, entries, entries + items.count, items.count, reverse);
    list sorted = {0};
    for (size_t i = 0; i < items.count; i++)
        jinja_push(j, &sorted, entries[i].item);
    return sorted;
}
