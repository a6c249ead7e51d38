/* Where terms are kept, and what is noted about each as it is added. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "grammar/terms.h"

enum { FIRST_CAPACITY = 256, LONGEST = 1 << 30, LONG_COUNT = 32 };

/* ---- Failures and limits ---- */

term_id store_fail(term_store *s, infer_status status, const char *format, ...) {
    if (s->failed)
        return NOTHING;
    char message[sizeof s->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    error_set(s->error, status, "%s", message);
    s->failed = true;
    return NOTHING;
}

term_id store_fail_memory(term_store *s) {
    return store_fail(s, INFER_ERROR_MEMORY, "out of memory");
}

static term_id fail_at_limit(term_store *s, const char *limit) {
    return store_fail(s, INFER_ERROR_UNSUPPORTED,
                      "the constraint is too complex: it is past the limit on %s", limit);
}

bool store_spend(term_store *s, int64_t steps) {
    s->steps_left -= steps;
    if (s->steps_left < 0)
        fail_at_limit(s, "work");
    return !s->failed;
}

bool store_enter(term_store *s) {
    if (s->depth == MAX_TERM_DEPTH)
        fail_at_limit(s, "depth");
    if (!store_spend(s, 1))
        return false;
    s->depth++;
    return true;
}

bool store_check(term_store *s, const buffer *grown) {
    if (grown->out_of_memory)
        store_fail_memory(s);
    return !s->failed;
}

void store_push(term_store *s, term_id id) {
    if (s->stack_count == s->stack_capacity) {
        int32_t capacity = MAX(2 * s->stack_capacity, FIRST_CAPACITY);
        term_id *larger = realloc(s->stack, (size_t)capacity * sizeof *larger);
        if (!larger) {
            store_fail_memory(s);
            return;
        }
        s->stack = larger;
        s->stack_capacity = capacity;
    }
    s->stack[s->stack_count++] = id;
}

/* ---- What is noted about a term ---- */

static void add_cut(term *t, int byte) {
    if (byte < BYTE_VALUES)
        t->cuts[byte / CUT_BITS] |= (uint64_t)1 << byte % CUT_BITS;
}

int term_run_end(const term_store *s, term_id id, int byte) {
    for (int at = byte + 1; at < BYTE_VALUES; at = ROUND_UP(at + 1, CUT_BITS)) {
        uint64_t later = s->terms[id].cuts[at / CUT_BITS] >> at % CUT_BITS;
        if (later)
            return at + __builtin_ctzll(later);
    }
    return BYTE_VALUES;
}

/* The term's first byte may be `part`'s. */
static void starts_with(term *t, const term *part) {
    for (size_t i = 0; i < COUNT_OF(t->cuts); i++)
        t->cuts[i] |= part->cuts[i];
    t->flags |= part->flags & (TERM_AT_KEY | TERM_AT_UNKNOWN);
}

/* Notes its cuts and flags, and returns a length that no text of it is below: 0 only for "". */
static int64_t describe(term *t, const term *a, const term *b) {
    t->flags = (a->flags | b->flags) & (TERM_HAS_RULE | TERM_HAS_LONG_COUNT);
    if (t->is.kind != TERM_PAIR)
        starts_with(t, a);
    switch (t->is.kind) {
    case TERM_EMPTY:
        return 0;
    case TERM_BYTES:
        add_cut(t, t->is.least);
        add_cut(t, t->is.most + 1);
        return 1;
    case TERM_THEN:
        if (a->shortest == 0)
            starts_with(t, b);
        return (int64_t)a->shortest + b->shortest;
    case TERM_EITHER:
        starts_with(t, b);
        return MIN(a->shortest, b->shortest);
    case TERM_REPEAT:
        if ((t->is.most == UNBOUNDED ? t->is.least : t->is.most) > LONG_COUNT)
            t->flags |= TERM_HAS_LONG_COUNT;
        return (int64_t)a->shortest * t->is.least;
    case TERM_BOTH:
        starts_with(t, b);
        return MAX(a->shortest, b->shortest);
    case TERM_EXCEPT:
        starts_with(t, b);
        return MAX(a->shortest, b->shortest == 0);
    case TERM_RULE:
        memset(t->cuts, UINT8_MAX, sizeof t->cuts);
        t->flags = TERM_HAS_RULE;
        return 1;
    case TERM_MULTIPLE:
        for (int byte = '-'; byte <= '9' + 1; byte++)
            add_cut(t, byte);
        return multiple_shortest(t->is);
    case TERM_AFTER_KEY:
        t->flags |= TERM_AT_KEY | (a->shortest == 0 ? TERM_AT_UNKNOWN : 0);
        return 1;
    case TERM_UNKNOWN:
        t->flags |= TERM_AT_UNKNOWN;
        return 1;
    default:
        return LONGEST;
    }
}

static bool is_plainly_live(const term *t, const term *a, const term *b) {
    switch (t->is.kind) {
    case TERM_THEN:
        return a->life == LIFE_LIVE && b->life == LIFE_LIVE;
    case TERM_EITHER:
    case TERM_REPEAT:
        return a->life == LIFE_LIVE || b->life == LIFE_LIVE;
    default:
        return t->is.kind == TERM_BYTES || t->is.kind == TERM_UNKNOWN;
    }
}

static void append(term_store *s, term_key key) {
    term t = {.is = key, .last_byte = -1};
    const term *a = &s->terms[key.kind == TERM_RULE ? NOTHING : key.a], *b = &s->terms[key.b];
    int64_t shortest = describe(&t, a, b);
    t.shortest = (int32_t)MIN(shortest, LONGEST);
    t.flags |= shortest == 0 ? TERM_NULLABLE : 0;
    t.life = shortest == 0 || is_plainly_live(&t, a, b) ? LIFE_LIVE : LIFE_UNKNOWN;
    s->terms[s->count++] = t;
}

/* ---- The table ---- */

static term_id *find_slot(const term_store *s, term_key key) {
    const uint64_t odd = 0x9e3779b97f4a7c15;
    uint64_t hash = ((uint64_t)key.a << 32 | (uint32_t)key.b) * odd + key.kind;
    hash = (hash ^ hash >> 32 ^ ((uint64_t)key.least << 32 | (uint32_t)key.most)) * odd;
    for (size_t i = hash >> 32;; i++) {
        term_id *slot = &s->slots[i & (2 * (size_t)s->capacity - 1)];
        if (*slot == NOTHING || memcmp(&s->terms[*slot].is, &key, sizeof key) == 0)
            return slot;
    }
}

/* A rule's body changes, and two rules are never the same term, so the table leaves them out. */
static void enter_in_table(term_store *s, term_id id) {
    if (s->terms[id].is.kind != TERM_RULE)
        *find_slot(s, s->terms[id].is) = id;
}

static bool reserve(term_store *s, int32_t count) {
    if (count <= s->capacity)
        return true;
    if (count > MAX_TERMS)
        return fail_at_limit(s, "size");
    int32_t capacity = FIRST_CAPACITY;
    while (capacity < count)
        capacity *= 2;
    term *terms = realloc(s->terms, (size_t)capacity * sizeof *terms);
    if (!terms)
        return store_fail_memory(s);
    s->terms = terms;
    term_id *slots = calloc(2 * (size_t)capacity, sizeof *slots);
    if (!slots)
        return store_fail_memory(s);
    free(s->slots);
    s->slots = slots;
    s->capacity = capacity;
    for (term_id id = EMPTY; id < s->count; id++)
        enter_in_table(s, id);
    return true;
}

term_id term_make(term_store *s, term_key key) {
    if (!store_spend(s, 1) || !reserve(s, s->count + 1))
        return NOTHING;
    term_id unlisted = NOTHING, *slot = key.kind == TERM_RULE ? &unlisted : find_slot(s, key);
    if (*slot == NOTHING) {
        *slot = s->count;
        append(s, key);
    }
    return *slot;
}

static bool start(term_store *s, int32_t count, infer_error *error) {
    *s = (term_store){.steps_left = GRAMMAR_MAX_STEPS, .error = error};
    if (!reserve(s, count))
        return false;
    s->terms[s->count++] = (term){.life = LIFE_DEAD, .last_byte = -1, .shortest = LONGEST};
    return term_make(s, (term_key){.kind = TERM_EMPTY}) == EMPTY;
}

bool store_init(term_store *s, infer_error *error) {
    return start(s, FIRST_CAPACITY, error);
}

void store_free(term_store *s) {
    free(s->terms);
    free(s->slots);
    free(s->stack);
}

/* ---- Copying ---- */

/* Gives each term that `root` needs its new id. They keep their order, which lists rely on. */
static int32_t renumber(const term_store *from, term_id root, term_id *ids, term_id *unvisited) {
    int32_t waiting = 0, count = 0;
    ids[NOTHING] = ids[EMPTY] = ids[root] = true;
    for (unvisited[waiting++] = root; waiting > 0;) {
        term_key key = term_of(from, unvisited[--waiting]);
        for (int i = 0; i < 2; i++) {
            term_id part = i == 0 ? key.a : key.b;
            if (!ids[part])
                unvisited[waiting++] = part;
            ids[part] = true;
        }
    }
    for (term_id id = 0; id < from->count; id++)
        ids[id] = ids[id] ? count++ : NOTHING;
    return count;
}

static void copy_term(term_store *to, const term_store *from, term_id id, const term_id *ids) {
    term_key key = term_of(from, id);
    const term *body = &from->terms[key.a];
    key.a = ids[key.a];
    key.b = ids[key.b];
    append(to, key);
    enter_in_table(to, ids[id]);
    term *copy = &to->terms[ids[id]];
    if (copy->life == LIFE_UNKNOWN)
        copy->life = from->terms[id].life;
    if (key.kind == TERM_RULE) /* its body is known by now */
        memcpy(copy->cuts, body->cuts, sizeof copy->cuts);
}

bool store_copy(term_store *to, const term_store *from, term_id *root, infer_error *error) {
    *to = (term_store){.error = error};
    term_id *ids = calloc(2 * (size_t)from->count, sizeof *ids);
    if (!ids)
        return store_fail_memory(to);
    bool ok = start(to, renumber(from, *root, ids, ids + from->count), error);
    for (term_id id = EMPTY + 1; ok && id < from->count; id++)
        if (ids[id] != NOTHING)
            copy_term(to, from, id, ids);
    *root = ok ? ids[*root] : NOTHING;
    free(ids);
    return ok;
}
