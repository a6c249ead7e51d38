#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <string.h>

#include "base/numbers.h"
#include "base/strings.h"

/* PCRE2's own \s also takes U+180E, which Unicode no longer counts as a space. */
#define SPACES "\\t-\\r\\x{85}\\p{Z}"

/* From 10.40 on, a script's bare name also takes the characters that others share with it. */
#if PCRE2_MAJOR > 10 || PCRE2_MINOR >= 40
#define HAN "\\p{sc=Han}"
#else
#define HAN "\\p{Han}"
#endif

/* The most steps in one search: enough for any linear pattern, while runaway backtracking fails. */
enum { BASE_STEPS = 10 * 1000 * 1000, STEPS_PER_BYTE = 64 };
enum { REASON_BYTES = 128, QUOTED_BYTES = 12 };

static bool is_one_of(char letter, const char *letters) {
    return letter && strchr(letters, letter);
}

/* \p{L} or \P{Lu} */
static size_t category_length(const char *escape) {
    if (escape[2] != '{' || !is_one_of(escape[3], "CLMNPSZ"))
        return 0;
    size_t close = islower((unsigned char)escape[4]) ? 5 : 4;
    return escape[close] == '}' ? close + 1 : 0;
}

/* Each translate function returns how many bytes it took, or 0 to refuse them. */
static size_t translate_escape(const char *escape, bool in_class, buffer *out) {
    char letter = escape[1];
    size_t length = 1 + character_length(escape + 1);
    if (letter == 's') {
        buffer_append_text(out, in_class ? SPACES : "[" SPACES "]");
    } else if (letter == 'S') {
        buffer_append_text(out, in_class ? "\\S\\x{180e}" : "[^" SPACES "]");
    } else if (starts_with(escape, "\\p{Han}")) {
        buffer_append_text(out, HAN);
        length = strlen("\\p{Han}");
    } else if (letter == 'u' && strspn(escape + 2, "0123456789abcdefABCDEF") >= 4) {
        buffer_format(out, "\\x{%.4s}", escape + 2);
        length = strlen("\\u0000");
    } else {
        if (letter == 'p' || letter == 'P')
            length = category_length(escape);
        else if (letter == 'x' && escape[2] == '{')
            length = strcspn(escape, "}") + (strchr(escape, '}') != NULL);
        else if (letter == 'x') /* from \x80 on, Oniguruma means a byte */
            length = is_one_of(escape[2], "01234567") ? length : 0;
        else if (!letter || (isalnum((unsigned char)letter) && !is_one_of(letter, "dDfnrtAzZ")))
            length = 0;
        buffer_append(out, escape, length);
    }
    return length;
}

/* To Oniguruma, {n}? makes the count optional. To PCRE2 it is only lazy. */
static bool is_optional_count(const char *at) {
    return at[0] == '{' && strncmp(at + 1 + strspn(at + 1, "0123456789"), "}?", 2) == 0;
}

/* Syntax that the two libraries read differently: nested classes, intersections, {,n}, {n}+, {n}?,
 * verbs, and every inline flag but i. */
static bool means_something_else(const char *at, bool in_class) {
    if (in_class)
        return at[0] == '[' || (at[0] == '&' && at[1] == '&');
    if (at[0] == '(' && at[1] == '?')
        return !is_one_of(at[2], ":=!<>") && !(at[2] == 'i' && at[3] == ':');
    return (at[0] == '{' && at[1] == ',') || (at[0] == '}' && at[1] == '+') ||
           is_optional_count(at) || (at[0] == '(' && at[1] == '*');
}

/* [A&&[^B]], which is A less B, becomes (?:[A](?<![B])). */
#define EXCEPT "&&[^"
typedef enum { OUTSIDE, IN_CLASS, BEFORE_EXCEPTION, IN_EXCEPTION } class_state;

static bool has_exception(const char *opening) {
    if (is_one_of(opening[1], "^]"))
        return false;
    for (const char *at = opening + 1; *at && *at != ']'; at += *at == '\\' && at[1] ? 2 : 1)
        if (starts_with(at, EXCEPT))
            return !is_one_of(at[strlen(EXCEPT)], "^]");
    return false;
}

static size_t translate_plain(const char *at, class_state *state, buffer *out) {
    if (*state == OUTSIDE && *at == '[' && has_exception(at)) {
        *state = BEFORE_EXCEPTION;
        buffer_append_text(out, "(?:[");
        return 1;
    }
    if (*state == BEFORE_EXCEPTION && starts_with(at, EXCEPT)) {
        *state = IN_EXCEPTION;
        buffer_append_text(out, "](?<![");
        return strlen(EXCEPT);
    }
    if (*state == IN_EXCEPTION && *at == ']') {
        *state = OUTSIDE;
        buffer_append_text(out, "]))");
        return at[1] == ']' ? 2 : 0;
    }
    if (means_something_else(at, *state != OUTSIDE))
        return 0;
    size_t length = 1;
    if (*at == '[') {
        length += at[length] == '^';
        length += at[length] == ']';
    }
    if (*at == '[' || *at == ']')
        *state = *at == '[' ? IN_CLASS : OUTSIDE;
    buffer_append(out, at, length);
    return length;
}

static bool translate(const reader *in, const json *node, span regex, buffer *out) {
    class_state state = OUTSIDE;
    for (const char *at = regex.data; at < regex.data + regex.length;) {
        size_t length = *at == '\\' ? translate_escape(at, state != OUTSIDE, out)
                                    : translate_plain(at, &state, out);
        if (!length) {
            span quoted = {at, strnlen(at, QUOTED_BYTES)};
            return FAIL_UNSUPPORTED(in, node, "the pattern's syntax at \"%.*s\" is not supported",
                                    (int)span_valid_length(quoted), at);
        }
        at += length;
    }
    return buffer_check(out, in->error);
}

static pattern *compile(const reader *in, const json *node, span source, uint32_t options) {
    int fault;
    PCRE2_SIZE place;
    pattern *self = pcre2_compile((PCRE2_SPTR)source.data, source.length, PCRE2_UTF | options,
                                  &fault, &place, NULL);
    if (!self) {
        PCRE2_UCHAR reason[REASON_BYTES];
        pcre2_get_error_message(fault, reason, sizeof reason);
        if (fault == PCRE2_ERROR_HEAP_FAILED)
            FAIL_MEMORY(in->error);
        else
            FAIL_DAMAGED(in, node, "the pattern is not valid: %s", (const char *)reason);
        return NULL;
    }
    /* If JIT compilation fails, PCRE2 interprets the pattern. */
    pcre2_jit_compile(self, PCRE2_JIT_COMPLETE);
    return self;
}

pattern *pattern_from_regex(const reader *in, const json *node, span regex) {
    buffer source = {0};
    pattern *self = NULL;
    if (translate(in, node, regex, &source))
        self = compile(in, node, span_of_buffer(&source), PCRE2_UCP | PCRE2_MULTILINE);
    buffer_free(&source);
    return self;
}

pattern *pattern_from_literal(const reader *in, const json *node, span literal) {
    return compile(in, node, literal, PCRE2_LITERAL);
}

pattern *pattern_read(const reader *in, const json *step) {
    const json *node = read_member(in, step, "pattern", JSON_OBJECT);
    bool is_literal = json_get(node, "String");
    span source;
    if (!node || !read_text(in, node, is_literal ? "String" : "Regex", &source))
        return NULL;
    return (is_literal ? pattern_from_literal : pattern_from_regex)(in, node, source);
}

void pattern_free(pattern *self) {
    pcre2_code_free(self);
}

void matcher_free(matcher *self) {
    pcre2_match_data_free(self->result);
    pcre2_match_context_free(self->limits);
    *self = (matcher){0};
}

static int match(const pattern *self, matcher *work, span text, size_t start, uint32_t options) {
    return pcre2_match(self, (PCRE2_SPTR)text.data, text.length, start,
                       PCRE2_NO_UTF_CHECK | options, work->result, work->limits);
}

static bool find(const pattern *self, matcher *work, size_t start, pattern_search *search,
                 infer_error *error) {
    size_t steps = BASE_STEPS + STEPS_PER_BYTE * search->text.length;
    pcre2_set_match_limit(work->limits, (uint32_t)MIN(steps, UINT32_MAX));
    int outcome = match(self, work, search->text, start, 0);
    /* A group repeated over a long run outgrows the JIT's stack. The interpreter uses the heap. */
    if (outcome == PCRE2_ERROR_JIT_STACKLIMIT)
        outcome = match(self, work, search->text, start, PCRE2_NO_JIT);
    search->found = outcome >= 0;
    if (search->found) {
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(work->result);
        search->first = bounds[0];
        search->end = bounds[1];
    } else if (outcome == PCRE2_ERROR_NOMEMORY) {
        return FAIL_MEMORY(error);
    } else if (outcome != PCRE2_ERROR_NOMATCH) {
        PCRE2_UCHAR reason[REASON_BYTES];
        pcre2_get_error_message(outcome, reason, sizeof reason);
        return FAIL(error, INFER_ERROR_UNSUPPORTED,
                    "a pattern of tokenizer.json fails on the text: %s", (const char *)reason);
    }
    return true;
}

bool pattern_next(const pattern *self, matcher *work, pattern_search *search, infer_error *error) {
    if (!work->result) {
        work->result = pcre2_match_data_create(1, NULL);
        work->limits = pcre2_match_context_create(NULL);
    }
    if (!work->result || !work->limits)
        return FAIL_MEMORY(error);
    bool follows_match = search->found;
    size_t start = search->end;
    if (!find(self, work, start, search, error))
        return false;
    /* An empty match right after another match does not count. */
    if (!follows_match || !search->found || search->end > start)
        return true;
    search->found = false;
    return start == search->text.length ||
           find(self, work, start + character_length(search->text.data + start), search, error);
}
