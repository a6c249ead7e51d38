#include "grammar/regex.h"

#include <string.h>

#include "base/numbers.h"

enum { END = -1, NOT_ONE = -2, MAX_COUNT = 1 << 24, MAX_UNROLLED = 256, CATEGORY_STEPS = 1 << 18 };

/* An assertion depends on what is around it, so it stays a tree until the end is known. Any part
 * without one is a term at once. */
typedef enum {
    NODE_TERM,
    NODE_START,
    NODE_END,
    NODE_AHEAD,
    NODE_NOT_AHEAD,
    NODE_THEN,
    NODE_EITHER,
    NODE_REPEAT,
} node_kind;

typedef struct node {
    node_kind kind;
    term_id id;
    int least, most;
    const struct node *parts;    /* the last of them */
    const struct node *previous; /* among the parts of its parent */
} node;

typedef struct {
    term_store *store;
    span pattern;
    size_t at;
    int depth;
    regex_options options;
    regex_fault *fault;
    term_id any_text; /* made on first use */
    arena memory;
} parser;

static const node NO_MATCH = {.kind = NODE_TERM, .id = NOTHING};

static node fail(parser *p, infer_status status, const char *cause) {
    if (!p->fault->cause)
        *p->fault = (regex_fault){cause, p->at, status};
    p->at = p->pattern.length;
    return NO_MATCH;
}

static node malformed(parser *p, const char *cause) {
    return fail(p, INFER_ERROR_ARGUMENT, cause);
}

static node unsupported(parser *p, const char *cause) {
    return fail(p, INFER_ERROR_UNSUPPORTED, cause);
}

static int32_t peek(const parser *p) {
    return p->at < p->pattern.length ? character_code(p->pattern.data + p->at) : END;
}

static int32_t take(parser *p) {
    int32_t code = peek(p);
    p->at += code == END ? 0 : character_length(p->pattern.data + p->at);
    return code;
}

static bool accept(parser *p, const char *text) {
    bool found = span_starts_with(span_part(p->pattern, p->at, p->pattern.length),
                                  (span){text, strlen(text)});
    p->at += found ? strlen(text) : 0;
    return found;
}

/* The text up to `end`, which is skipped too. */
static span take_until(parser *p, char end) {
    size_t first = p->at;
    for (int32_t code; (code = take(p)) != END;)
        if (code == end)
            return span_part(p->pattern, first, p->at - 1);
    malformed(p, "a name is not closed");
    return (span){0};
}

/* ---- Characters ---- */

static void add_spaces(buffer *set, bool generous) {
    static const character_range always[] = {{'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},
                                             {0x1680, 0x1680}, {0x2000, 0x200a}, {0x2028, 0x2029},
                                             {0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000}};
    static const character_range at_times[] = {{0x1c, 0x1f}, {0x85, 0x85}, {0xfeff, 0xfeff}};
    buffer_append(set, always, sizeof always);
    if (generous)
        buffer_append(set, at_times, sizeof at_times);
}

/* \d, \s, \w or \p, or their opposites, which are capitals. */
static void add_class(parser *p, buffer *set, int32_t letter, bool generous) {
    enum { FIRST_OTHER_LETTER = 0xaa, FIRST_OTHER_DIGIT = 0x660 };
    static const character_range word[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    bool inverted = letter < 'a';
    int32_t kind = letter | ' ';
    generous ^= inverted;
    buffer members = {0};
    if (kind == 's') {
        add_spaces(&members, generous);
    } else if (kind == 'p') {
        size_t first = p->at;
        span name = take(p) == '{' ? take_until(p, '}') : span_part(p->pattern, first, p->at);
        if (store_spend(p->store, CATEGORY_STEPS) && !set_add_category(&members, name))
            unsupported(p, "\\p takes only a general category, such as L or Nd");
    } else {
        buffer_append(&members, word, kind == 'w' ? sizeof word : sizeof *word);
        if (generous)
            set_add(&members, kind == 'w' ? FIRST_OTHER_LETTER : FIRST_OTHER_DIGIT, LAST_CHARACTER);
    }
    set_take(set, &members, inverted);
}

static int digit_value(int32_t code) {
    if (code >= '0' && code <= '9')
        return code - '0';
    return (code | ' ') >= 'a' && (code | ' ') <= 'f' ? (code | ' ') - 'a' + 10 : -1;
}

/* That many digits, or any number of them in braces. */
static int32_t read_hexadecimal(parser *p, int digits) {
    bool braced = accept(p, "{");
    int32_t code = 0;
    for (int i = 0; braced ? i == 0 || !accept(p, "}") : i < digits; i++) {
        int digit = digit_value(take(p));
        code = code * 16 + digit;
        if (digit < 0 || code > LAST_CHARACTER) {
            malformed(p, "this is not a character's number");
            return 0;
        }
    }
    return code;
}

static int32_t read_utf16(parser *p) {
    enum { HIGH = 0xd800, LOW = 0xdc00, HALF_BITS = 10, FIRST_PAIR = 0x10000 };
    int32_t high = read_hexadecimal(p, 4);
    size_t after = p->at;
    if (high >> HALF_BITS == HIGH >> HALF_BITS && accept(p, "\\u")) {
        int32_t low = read_hexadecimal(p, 4);
        if (low >> HALF_BITS == LOW >> HALF_BITS)
            return FIRST_PAIR + ((high - HIGH) << HALF_BITS) + low - LOW;
        p->at = p->fault->cause ? p->at : after;
    }
    return high;
}

/* After a backslash. Gives one character, or adds a class to the set and gives NOT_ONE. */
static int32_t read_escape(parser *p, buffer *set, bool generous) {
    static const char letters[] = "tnvfrb0", controls[] = "\t\n\v\f\r\b\0";
    int32_t code = take(p);
    bool is_letter = code < ASCII_END && (code | ' ') >= 'a' && (code | ' ') <= 'z';
    if (code == END)
        malformed(p, "a backslash ends the pattern");
    else if (!is_letter && (code < '0' || code > '9'))
        return code;
    else if (strchr("dswpDSWP", code))
        add_class(p, set, code, generous);
    else if (code == 'x' || code == 'u')
        return code == 'x' ? read_hexadecimal(p, 2) : read_utf16(p);
    else if (strchr(letters, code) && (code != '0' || peek(p) < '0' || peek(p) > '9'))
        return controls[strchr(letters, code) - letters];
    else
        unsupported(p, is_letter && code != 'k' ? "this escape is not supported"
                                                : "back references are not supported");
    return NOT_ONE;
}

static int32_t read_member(parser *p, buffer *set, bool generous) {
    if (accept(p, "[:"))
        unsupported(p, "POSIX classes are not supported; write \\[ for a bracket");
    int32_t code = take(p);
    if (code == END)
        malformed(p, "a [ is not closed");
    return code == '\\' ? read_escape(p, set, generous) : code;
}

/* After the opening bracket. */
static void read_brackets(parser *p, buffer *set) {
    bool inverted = accept(p, "^"), generous = p->options.generous ^ inverted;
    if (peek(p) == ']')
        unsupported(p, "dialects differ on a ] that comes first; write \\] for a bracket");
    buffer members = {0};
    while (!p->fault->cause && !accept(p, "]")) {
        int32_t first = read_member(p, &members, generous), last = first;
        size_t dash = p->at;
        if (first >= 0 && accept(p, "-") && peek(p) != ']')
            last = read_member(p, &members, generous);
        else
            p->at = dash;
        if (last == NOT_ONE && first >= 0) { /* as in [+-\d], where the dash is itself */
            set_add(&members, '-', '-');
            last = first;
        }
        if (last < first)
            malformed(p, "a range is out of order");
        else if (first >= 0)
            set_add(&members, first, last);
    }
    set_take(set, &members, inverted);
}

static void add_dot(buffer *set, bool generous) {
    static const character_range line_ends[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
    buffer left_out = {0};
    buffer_append(&left_out, line_ends, generous ? sizeof *line_ends : sizeof line_ends);
    set_take(set, &left_out, true);
}

static node read_character(parser *p) {
    buffer set = {0};
    int32_t code = take(p);
    if (code == '[')
        read_brackets(p, &set);
    else if (code == '.')
        add_dot(&set, p->options.generous);
    else if (code != '\\' || (code = read_escape(p, &set, p->options.generous)) >= 0)
        set_add(&set, code, code);
    return (node){.kind = NODE_TERM, .id = term_of_set(p->store, &set, p->options.encoding)};
}

/* ---- Structure ---- */

static node read_alternatives(parser *p);

static void add_part(parser *p, node *parent, node part) {
    infer_error unused;
    node *kept = ARENA_NEW(&p->memory, node, 1, &unused);
    if (!kept) {
        store_fail_memory(p->store);
        return;
    }
    *kept = part;
    kept->previous = parent->parts;
    parent->parts = kept;
}

/* After the opening parenthesis. */
static node read_group(parser *p) {
    node ahead = {.kind = accept(p, "?=") ? NODE_AHEAD : NODE_TERM};
    if (ahead.kind == NODE_TERM && accept(p, "?!"))
        ahead.kind = NODE_NOT_AHEAD;
    if (accept(p, "?<=") || accept(p, "?<!"))
        return unsupported(p, "look-behind is not supported");
    if (accept(p, "?<") || accept(p, "?P<"))
        take_until(p, '>');
    else if (!accept(p, "?:") && peek(p) == '?')
        return unsupported(p, "flags and this kind of group are not supported");
    if (++p->depth > MAX_REGEX_DEPTH)
        return unsupported(p, "groups nest deeper than the limit of 64 levels");
    p->options.generous ^= ahead.kind == NODE_NOT_AHEAD;
    node inside = read_alternatives(p);
    p->options.generous ^= ahead.kind == NODE_NOT_AHEAD;
    p->depth--;
    if (!accept(p, ")"))
        return malformed(p, "a ( is not closed");
    if (ahead.kind == NODE_TERM)
        return inside;
    add_part(p, &ahead, inside);
    return ahead;
}

/* Gives -1 if there is none. */
static int read_count(parser *p) {
    int count = -1;
    while (peek(p) >= '0' && peek(p) <= '9') {
        int longer = MAX(count, 0) * 10 + take(p) - '0';
        count = MIN(longer, MAX_COUNT + 1);
    }
    return count;
}

/* A brace that starts no counts stands for itself. */
static bool read_quantifier(parser *p, node *repeat) {
    size_t start = p->at;
    int32_t code = take(p);
    *repeat =
        (node){.kind = NODE_REPEAT, .least = code == '+', .most = code == '?' ? 1 : UNBOUNDED};
    if (code == '*' || code == '+' || code == '?')
        return true;
    int least = read_count(p), most = accept(p, ",") ? read_count(p) : least;
    if (code != '{' || MAX(least, most) < 0 || !accept(p, "}")) {
        p->at = start;
        return false;
    }
    repeat->least = MAX(least, 0);
    repeat->most = most < 0 ? UNBOUNDED : most;
    if (least < 0)
        unsupported(p, "dialects differ on {,n}; write {0,n}");
    else if (MAX(least, most) > MAX_COUNT)
        unsupported(p, "a count is past the limit of 2^24");
    else if (repeat->least > repeat->most)
        malformed(p, "the counts are out of order");
    return true;
}

static node read_atom(parser *p) {
    node unused;
    if (read_quantifier(p, &unused))
        return malformed(p, "there is nothing to repeat");
    if (accept(p, "\\b") || accept(p, "\\B"))
        return unsupported(p, "word boundaries are not supported");
    if (accept(p, "^") || accept(p, "\\A"))
        return (node){.kind = NODE_START};
    if (accept(p, "$") || accept(p, "\\z") || accept(p, "\\Z"))
        return (node){.kind = NODE_END};
    return accept(p, "(") ? read_group(p) : read_character(p);
}

static node read_repeat(parser *p) {
    node atom = read_atom(p), repeat;
    if (!read_quantifier(p, &repeat))
        return atom;
    if (!accept(p, "?") && peek(p) == '+') /* being lazy changes no language */
        return unsupported(p, "possessive quantifiers are not supported");
    if (atom.kind == NODE_TERM) {
        atom.id = grammar_repeat(p->store, atom.id, repeat.least, repeat.most);
        return atom;
    }
    if (repeat.most > MAX_UNROLLED)
        return unsupported(p, "an anchor or a look-ahead can be repeated only up to 256 times");
    add_part(p, &repeat, atom);
    return repeat;
}

/* Makes one term of a sequence or of alternatives, if all its parts are terms. */
static node simplify(parser *p, node whole) {
    term_id id = whole.kind == NODE_THEN ? EMPTY : NOTHING;
    for (const node *part = whole.parts; part; part = part->previous) {
        if (part->kind != NODE_TERM)
            return whole;
        id = (whole.kind == NODE_THEN ? grammar_then : grammar_either)(p->store, part->id, id);
    }
    return (node){.kind = NODE_TERM, .id = id};
}

static node read_alternatives(parser *p) {
    node either = {.kind = NODE_EITHER};
    do {
        node sequence = {.kind = NODE_THEN};
        while (peek(p) != END && peek(p) != '|' && peek(p) != ')' && !p->store->failed)
            add_part(p, &sequence, read_repeat(p));
        add_part(p, &either, simplify(p, sequence));
    } while (accept(p, "|"));
    return simplify(p, either);
}

/* ---- Assertions ---- */

/* All the rest of the text, from a place that is its very start, and from any later place. */
typedef struct {
    term_id at_start, later;
} remainder_terms;

static term_id any_text(parser *p) {
    if (p->any_text == NOTHING)
        p->any_text = term_star(p->store, term_any_character(p->store, p->options.encoding));
    return p->any_text;
}

static remainder_terms combine(term_store *s, term_id (*how)(term_store *, term_id, term_id),
                               remainder_terms a, remainder_terms b) {
    term_id at_start = how(s, a.at_start, b.at_start);
    return (remainder_terms){at_start, how(s, a.later, b.later)};
}

static remainder_terms put_term_before(term_store *s, term_id id, remainder_terms rest) {
    term_id later = grammar_then(s, id, rest.later);
    if (rest.at_start == rest.later || !term_has(s, id, TERM_NULLABLE))
        return (remainder_terms){later, later};
    term_id moved = grammar_then(s, term_except(s, id, EMPTY), rest.later);
    return (remainder_terms){grammar_either(s, moved, rest.at_start), later};
}

/* In Python, "$" also matches before a last line end. */
static term_id text_at_end(parser *p) {
    if (!p->options.generous)
        return EMPTY;
    return term_optional(p->store, term_encoded(p->store, SPAN("\n"), p->options.encoding));
}

static remainder_terms put_before(parser *p, const node *n, remainder_terms rest);

static remainder_terms put_look_ahead_before(parser *p, const node *n, remainder_terms rest) {
    bool negative = n->kind == NODE_NOT_AHEAD;
    p->options.generous ^= negative;
    remainder_terms seen = put_before(p, n->parts, (remainder_terms){any_text(p), any_text(p)});
    p->options.generous ^= negative;
    if (!negative)
        return combine(p->store, term_both, rest, seen);
    text_encoding encoding = p->options.encoding;
    term_id at_start = term_texts_except(p->store, rest.at_start, seen.at_start, encoding);
    return (remainder_terms){at_start,
                             term_texts_except(p->store, rest.later, seen.later, encoding)};
}

static remainder_terms put_before(parser *p, const node *n, remainder_terms rest) {
    term_store *s = p->store;
    remainder_terms result = {NOTHING, NOTHING};
    if (!store_spend(s, 1))
        return result;
    switch (n->kind) {
    case NODE_TERM:
        return put_term_before(s, n->id, rest);
    case NODE_START:
        return (remainder_terms){rest.at_start, NOTHING};
    case NODE_END:
        return combine(s, term_both, rest, (remainder_terms){text_at_end(p), text_at_end(p)});
    case NODE_THEN:
        for (const node *part = n->parts; part; part = part->previous)
            rest = put_before(p, part, rest);
        return rest;
    case NODE_EITHER:
        for (const node *part = n->parts; part; part = part->previous)
            result = combine(s, grammar_either, result, put_before(p, part, rest));
        return result;
    case NODE_REPEAT:
        result = rest;
        for (int count = n->most; count > 0; count--) {
            result = put_before(p, n->parts, result);
            result = count > n->least ? combine(s, grammar_either, result, rest) : result;
        }
        return result;
    default:
        return put_look_ahead_before(p, n, rest);
    }
}

term_id regex_compile(term_store *s, span pattern, regex_options options, regex_fault *fault) {
    *fault = (regex_fault){0};
    parser p = {.store = s, .pattern = pattern, .options = options, .fault = fault};
    if (pattern.length > MAX_REGEX_BYTES)
        unsupported(&p, "the pattern is longer than the limit of 64 KiB");
    else if (span_valid_length(pattern) < pattern.length)
        malformed(&p, "the pattern is not UTF-8");
    node whole = read_alternatives(&p);
    if (peek(&p) == ')')
        malformed(&p, "a ) closes nothing");
    term_id result = NOTHING;
    if (!fault->cause) {
        term_id around = options.anywhere ? any_text(&p) : EMPTY;
        remainder_terms matched = put_before(&p, &whole, (remainder_terms){around, around});
        result = put_term_before(s, around, matched).at_start;
    }
    arena_free(&p.memory);
    return result;
}
