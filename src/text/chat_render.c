/* Turns a request into a template's variables, and the template's output into a prompt. */
#include <ctype.h>
#include <math.h>

#include "base/numbers.h"
#include "text/chat_request.h"
#include "text/jinja/render.h"

#define MAX_REQUEST_BYTES (32 * MEBIBYTE)

/* ---- JSON to values ---- */

static value convert_number(job *j, const json *from) {
    if (!from->is_integer)
        return float_value(from->number);
    long double whole = (long double)from->number + from->rounded_off;
    if (fabsl(whole) > INT64_MAX)
        jinja_refuse(j, "the integer %g has more than 64 bits; write it as a string", from->number);
    return integer_value((int64_t)whole);
}

static dict *convert_object(job *j, const json *from, char marks) {
    dict *members = JINJA_NEW(j, dict, 1);
    JSON_EACH (member, from) {
        string key = {.data = member->key, .length = member->key_length, .marks = marks};
        jinja_put(j, members, string_value(key), chat_value(j, member, marks));
    }
    return members;
}

value chat_value(job *j, const json *from, char marks) {
    list items = {0};
    switch (from ? from->kind : JSON_NULL) {
    case JSON_BOOL:
        return boolean_value(from->boolean);
    case JSON_NUMBER:
        return convert_number(j, from);
    case JSON_STRING:
        return string_value((string){.data = from->text, .length = from->count, .marks = marks});
    case JSON_OBJECT:
        return dict_value(convert_object(j, from, marks));
    case JSON_ARRAY:
        JSON_EACH (item, from)
            jinja_push(j, &items, chat_value(j, item, marks));
        return list_value(VALUE_LIST, items);
    default:
        return none_value();
    }
}

static value with_sorted_keys(job *j, value v) {
    if (v.kind == VALUE_LIST) {
        list items = {0};
        for (size_t i = 0; i < v.items.count; i++)
            jinja_push(j, &items, with_sorted_keys(j, v.items.items[i]));
        return list_value(VALUE_LIST, items);
    }
    if (v.kind != VALUE_DICT)
        return v;
    list keys = jinja_iterate(j, v);
    keys = jinja_sort(j, keys, keys, false);
    dict *sorted = JINJA_NEW(j, dict, 1);
    for (size_t i = 0; i < keys.count; i++)
        jinja_put(j, sorted, keys.items[i],
                  with_sorted_keys(j, jinja_get(j, v.members, keys.items[i])));
    return dict_value(sorted);
}

/* ---- Rendering ---- */

/* NULL if it is absent or null. */
static const json *option(job *j, const json *request, const char *key, json_kind kind,
                          const char *wanted) {
    const json *member = json_get(request, key);
    if (json_is_set(member) && member->kind != kind)
        jinja_fail(j, "\"%s\" must be %s", key, wanted);
    return json_is_set(member) ? member : NULL;
}

/* Puts one tracer in place of each text of a tool's function, or of a document. */
static void trace_object(job *j, rendering *r, value object, traced_part part) {
    value function = jinja_get(j, object.members, KEY("function"));
    dict *members = function.kind == VALUE_DICT ? function.members : object.members;
    value tracer = {0};
    for (size_t i = 0; i < members->count; i++) {
        dict_entry *entry = &members->entries[i];
        if (entry->item.kind != VALUE_STRING || string_is(entry->key.text, "type"))
            continue;
        if (tracer.kind == VALUE_ABSENT)
            tracer = chat_trace(j, r, part, FORM_TEXT);
        entry->item = tracer;
    }
}

/* An empty list counts as none, since templates test for that. */
static value convert_objects(job *j, rendering *r, const char *key, bool needed) {
    const json *objects = option(j, r->request, key, JSON_ARRAY, "a list of objects");
    list converted = {0};
    JSON_EACH (item, objects) {
        if (item->kind != JSON_OBJECT)
            jinja_fail(j, "\"%s\" must be a list of objects", key);
        value object = chat_value(j, item, MARK_PLAIN);
        traced_part part = {NULL, key, converted.count, strcmp(key, "tools") == 0};
        if (r->traced && needed)
            trace_object(j, r, object, part);
        jinja_push(j, &converted, object);
    }
    return converted.count ? list_value(VALUE_LIST, converted) : none_value();
}

static void put_all(job *j, dict *variables, const dict *more) {
    for (size_t i = 0; i < more->count; i++)
        jinja_put(j, variables, more->entries[i].key, more->entries[i].item);
}

void chat_run_template(job *j, void *user) {
    rendering *r = user;
    const json *prompts =
        option(j, r->request, "add_generation_prompt", JSON_BOOL, "true or false");
    const json *extra = option(j, r->request, "chat_template_kwargs", JSON_OBJECT, "an object");
    bool needs_tools = !json_text_is(json_get(r->request, "tool_choice"), "none");
    dict variables = {0};
    put_all(j, &variables, &r->self->special_tokens);
    value tools = convert_objects(j, r, "tools", needs_tools);
    if (r->fills_descriptions)
        chat_fill_descriptions(j, tools);
    jinja_put(j, &variables, KEY("tools"),
              r->self->sorts_tools ? with_sorted_keys(j, tools) : tools);
    jinja_put(j, &variables, KEY("documents"), convert_objects(j, r, "documents", true));
    jinja_put(j, &variables, KEY("add_generation_prompt"),
              boolean_value(prompts ? prompts->boolean : !r->continues));
    put_all(j, &variables, convert_object(j, extra, MARK_PLAIN));
    jinja_put(j, &variables, KEY("messages"),
              chat_keep_system(j, r, chat_list_tools(j, r, chat_convert_messages(j, r), tools)));
    j->name = r->template->name;
    r->output = jinja_render(j, r->template->syntax, &variables);
}

static bool is_on(job *j, const json *request, const char *key) {
    const json *member = option(j, request, key, JSON_BOOL, "true or false");
    return member && member->boolean;
}

static void cut_at_tag(job *j, string *output) {
    size_t digits = strlen(CUT_TAG) - 1, end = output->length;
    while (end >= digits && memcmp(output->data + end - digits, CUT_TAG, digits) != 0)
        end--;
    if (end < digits)
        jinja_refuse(j, "\"continue_final_message\" is not supported by this model: its chat "
                        "template leaves out the last message");
    bool trims = end == output->length || output->data[end] != ' ';
    output->length = end - digits;
    while (trims && output->length > 0 && isspace((unsigned char)output->data[output->length - 1]))
        output->length--;
}

static void render(job *j, void *user) {
    rendering *r = user;
    const char *name = j->name;
    r->continues = is_on(j, r->request, "continue_final_message");
    if (r->continues && is_on(j, r->request, "add_generation_prompt"))
        jinja_fail(j,
                   "\"continue_final_message\" and \"add_generation_prompt\" cannot both be true");
    chat_run_template(j, user);
    j->name = name;
    j->at = (position){0};
    if (r->continues)
        cut_at_tag(j, &r->output);
    chat_check_complete(j, user);
    chat_sample_turns(j, r);
}

static bool find_ranges(string output, char mark, buffer *ranges, infer_error *error) {
    for (int at = 0; at < (int)output.length; at++) {
        infer_range range = {at, at};
        while (range.end < (int)output.length && jinja_marks(output, (size_t)range.end) & mark)
            range.end++;
        if (range.end > range.first)
            buffer_append(ranges, &range, sizeof range);
        at = range.end;
    }
    return buffer_check(ranges, error);
}

static bool copy_output(string output, chat_prompt *prompt, infer_error *error) {
    buffer_append(&prompt->text, output.data, output.length);
    return buffer_check(&prompt->text, error) &&
           find_ranges(output, MARK_PLAIN, &prompt->plain, error) &&
           find_ranges(output, MARK_STRICT, &prompt->strict, error);
}

const json *chat_parse_request(arena *memory, const char *name, span request, infer_error *error) {
    if (request.length > MAX_REQUEST_BYTES) {
        error_set(error, INFER_ERROR_ARGUMENT, "%s is longer than the limit of 32 MiB", name);
        return NULL;
    }
    const json *parsed = json_parse(memory, name, request.data, request.length, error);
    if (!parsed && error->status == INFER_ERROR_FILE)
        error->status = INFER_ERROR_ARGUMENT;
    return parsed;
}

static bool render_prompt(rendering r, const char *name, chat_prompt *prompt, infer_error *error) {
    arena memory = {0};
    job j = {.memory = &memory, .error = error, .name = name};
    bool ok = jinja_run(&j, render, &r) && copy_output(r.output, prompt, error);
    arena_free(&memory);
    return ok;
}

static bool lack_a_description(const json *tools) {
    bool lack = false;
    JSON_EACH (tool, tools)
        lack |= !json_is_set(json_get(json_get(tool, "function"), "description"));
    return lack;
}

bool chat_render(const chat *self, const char *name, span request, chat_prompt *prompt,
                 infer_error *error) {
    arena memory = {0};
    rendering r = {.self = self,
                   .request = chat_parse_request(&memory, name, request, error),
                   .turns = &prompt->turns};
    r.messages = json_is(r.request, JSON_ARRAY) ? r.request : json_get(r.request, "messages");
    const json *tools = json_get(r.request, "tools");
    r.template = chat_template_for(self, json_begin(tools) != json_end(tools));
    bool ok = r.request && render_prompt(r, name, prompt, error);
    /* Clients may leave a tool's description out, and some templates fail without one. */
    r.fills_descriptions =
        !ok && error->status == INFER_ERROR_ARGUMENT && lack_a_description(tools);
    ok = r.fills_descriptions ? render_prompt(r, name, prompt, error) : ok;
    arena_free(&memory);
    return ok;
}

encode_options chat_prompt_options(const chat_prompt *prompt) {
    return (encode_options){.add_special_tokens = false, /* the template writes any BOS */
                            .plain = (const infer_range *)prompt->plain.data,
                            .plain_count = prompt->plain.length / sizeof(infer_range),
                            .strict = (const infer_range *)prompt->strict.data,
                            .strict_count = prompt->strict.length / sizeof(infer_range),
                            .turns = span_of_buffer(&prompt->turns)};
}

void chat_prompt_free(chat_prompt *prompt) {
    buffer_free(&prompt->text);
    buffer_free(&prompt->plain);
    buffer_free(&prompt->strict);
    buffer_free(&prompt->turns);
}
