/* The global functions: Jinja's, and the two that transformers adds. */
#include <time.h>

#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

enum { MAX_RANGE = 100000, MAX_TIME_BYTES = 1024 };

static value make_range(job *j, const call *c) {
    bool has_start = c->argument[1].kind != VALUE_ABSENT;
    int64_t number = has_start ? jinja_expect_integer(j, c->argument[0]) : 0;
    int64_t stop = jinja_expect_integer(j, c->argument[has_start]);
    int64_t step = is_given(c->argument[2]) ? jinja_expect_integer(j, c->argument[2]) : 1;
    if (step == 0)
        jinja_fail(j, "a range's step cannot be zero");
    list numbers = {0};
    while (step > 0 ? number < stop : number > stop) {
        if (numbers.count == MAX_RANGE)
            jinja_fail(j, "the range is longer than the limit of %d", MAX_RANGE);
        jinja_push(j, &numbers, integer_value(number));
        if (__builtin_add_overflow(number, step, &number))
            break;
    }
    return list_value(VALUE_RANGE, numbers);
}

/* `variant` is the kind of value to make: a dict or a namespace. */
static value make_dict(job *j, const call *c) {
    dict *members = JINJA_NEW(j, dict, 1);
    for (size_t i = 0; i < c->positional.count; i++) {
        value from = c->positional.items[i];
        list pairs =
            from.kind == VALUE_DICT ? jinja_pairs(j, from.members) : jinja_iterate(j, from);
        jinja_spend(j, pairs.count);
        for (size_t k = 0; k < pairs.count; k++) {
            list pair = jinja_iterate(j, pairs.items[k]);
            if (pair.count != 2)
                jinja_fail(j, "expected pairs of a key and a value");
            jinja_put(j, members, pair.items[0], pair.items[1]);
        }
    }
    for (size_t i = 0; i < c->keywords.count; i++)
        jinja_put(j, members, c->keywords.entries[i].key, c->keywords.entries[i].item);
    return (value){.kind = (value_kind)c->variant, .members = members};
}

static value raise_exception(job *j, const call *c) {
    string message = jinja_to_string(j, c->argument[0]);
    jinja_fail(j, "the template refuses this conversation: %.*s", QUOTED(message));
}

/* Python's strftime expands these fields itself, differently from C's. */
static void refuse_python_fields(job *j, const char *format) {
    for (const char *at = format; (at = strchr(at, '%')) && at[1]; at += 2)
        if (strchr("fzZ:", at[1]))
            jinja_refuse(j, "the time format %%%c is not supported", at[1]);
}

static value format_now(job *j, const call *c) {
    string format = jinja_expect_string(j, c->argument[0]);
    char *terminated = JINJA_NEW(j, char, (size_t)format.length + 1);
    string result = {0};
    for (size_t at = 0; at < format.length; at++) {
        terminated[at] = format.data[at];
        result.marks = (char)(result.marks | jinja_marks(format, at));
    }
    refuse_python_fields(j, terminated);
    time_t now = time(NULL);
    struct tm local;
    char *text = JINJA_NEW(j, char, MAX_TIME_BYTES);
    if (localtime_r(&now, &local))
        result.length = (uint32_t)strftime(text, MAX_TIME_BYTES, terminated, &local);
    if (format.length && !result.length)
        jinja_fail(j, "the time is empty, or longer than the limit of %d bytes", MAX_TIME_BYTES);
    result.data = text;
    return string_value(result);
}

const builtin jinja_functions[] = {
    {"dict", make_dict, VALUE_DICT, {"*"}},
    {"namespace", make_dict, VALUE_NAMESPACE, {"*"}},
    {"raise_exception", raise_exception, 0, {"message"}},
    {"range", make_range, 0, {"start", "stop", "step"}},
    {"strftime_now", format_now, 0, {"format"}},
    {.name = "cycler"},
    {.name = "joiner"},
    {.name = "lipsum"},
    {0},
};
