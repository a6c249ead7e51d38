/* Fits a tool loop to templates that cannot show all of it as clients send it. */
#include "text/chat_request.h"
#include "text/jinja/print.h"

static value member(job *j, value object, const char *key) {
    return object.kind == VALUE_DICT ? jinja_get(j, object.members, string_value(string_of(key)))
                                     : (value){0};
}

static bool has_role(job *j, value message, const char *role) {
    value given = member(j, message, "role");
    return given.kind == VALUE_STRING && string_is(given.text, role);
}

static dict *copy_of(job *j, value message) {
    dict *copy = JINJA_NEW(j, dict, 1);
    for (size_t i = 0; i < message.members->count; i++)
        jinja_put(j, copy, message.members->entries[i].key, message.members->entries[i].item);
    return copy;
}

static dict *new_message(job *j, const char *role, value content) {
    dict *message = JINJA_NEW(j, dict, 1);
    jinja_put(j, message, KEY("role"), string_value(string_of(role)));
    jinja_put(j, message, KEY("content"), content);
    return message;
}

/* ---- One call in a turn ---- */

/* `results` has one for each call, in any order. Those that are taken become absent. */
static value take_result(job *j, value call, value *results, size_t count) {
    value id = member(j, call, "id"), *found = NULL;
    for (value *result = results; result < results + count; result++) {
        jinja_spend(j, 1);
        value answers = member(j, *result, "tool_call_id");
        bool matches = is_given(id) && is_given(answers) && jinja_equal(j, id, answers);
        if (matches || (!found && result->kind != VALUE_ABSENT))
            found = result;
        if (matches)
            break;
    }
    value taken = found ? *found : none_value();
    if (found)
        *found = (value){0};
    return taken;
}

static void push_turns(job *j, rendering *r, list *out, const value *turn, list calls) {
    value *results = JINJA_NEW(j, value, calls.count);
    memcpy(results, turn + 1, calls.count * sizeof *results);
    value empty = chat_call_style(j, r).null_content ? none_value() : string_value(STRING(""));
    for (size_t i = 0; i < calls.count; i++) {
        dict *message = i == 0 ? copy_of(j, *turn) : new_message(j, "assistant", empty);
        list one = {0};
        jinja_push(j, &one, calls.items[i]);
        jinja_put(j, message, KEY("tool_calls"), list_value(VALUE_LIST, one));
        jinja_push(j, out, dict_value(message));
        jinja_push(j, out, take_result(j, calls.items[i], results, calls.count));
    }
}

list chat_split_calls(job *j, rendering *r, list messages) {
    list out = {0};
    for (const value *turn = messages.items, *end = turn + messages.count; turn < end; turn++) {
        value calls = member(j, *turn, "tool_calls");
        size_t count = calls.kind == VALUE_LIST ? calls.items.count : 0, results = 0;
        while (results < count && turn + 1 + results < end &&
               has_role(j, turn[1 + results], "tool"))
            results++;
        if (count > 1 && results == count && chat_call_style(j, r).one_at_a_time) {
            push_turns(j, r, &out, turn, calls.items);
            turn += count;
        } else {
            jinja_push(j, &out, *turn);
        }
    }
    return out;
}

/* ---- The system message ---- */

/* Mistral-Nemo's template writes it into the user's last turn, but only if no call or result
 * follows. Its model was trained with it there all the same. */
value chat_keep_system(job *j, rendering *r, value messages) {
    if (r->is_probe || !has_role(j, messages.items.items[0], "system"))
        return messages;
    const value *turns = messages.items.items;
    size_t count = messages.items.count, last = count - 1;
    while (last > 0 && !has_role(j, turns[last], "user"))
        last--;
    value system = member(j, turns[0], "content"), own = member(j, turns[last], "content");
    if (last == 0 || last == count - 1 || system.kind != VALUE_STRING || own.kind != VALUE_STRING ||
        !chat_loses_system(j, r))
        return messages;
    string text = {0};
    jinja_append(j, &text, system.text);
    jinja_append(j, &text, STRING("\n\n"));
    jinja_append(j, &text, own.text);
    dict *joined = copy_of(j, turns[last]);
    jinja_put(j, joined, KEY("content"), string_value(text));
    list out = {0};
    for (size_t i = 1; i < count; i++)
        jinja_push(j, &out, i == last ? dict_value(joined) : turns[i]);
    return list_value(VALUE_LIST, out);
}

/* ---- The list of tools ---- */

void chat_fill_descriptions(job *j, value tools) {
    for (size_t i = 0; tools.kind == VALUE_LIST && i < tools.items.count; i++) {
        value function = member(j, tools.items.items[i], "function");
        if (function.kind == VALUE_DICT && !is_given(member(j, function, "description")))
            jinja_put(j, function.members, KEY("description"), string_value(STRING("")));
    }
}

static bool must_list_tools(const rendering *r) {
    const json *wanted = json_get(r->request, "list_tools");
    return r->template->call_example && !strstr(r->template->source, "tools") &&
           !(json_is(wanted, JSON_BOOL) && !wanted->boolean) &&
           !json_text_is(json_get(r->request, "tool_choice"), "none");
}

static string tool_instructions(job *j, const rendering *r, list tools) {
    json_style style = {.item_separator = STRING(", "), .key_separator = STRING(": ")};
    string text = {0};
    jinja_append(j, &text, STRING("## Tools\n\nYou can call these tools:\n\n"));
    for (size_t i = 0; i < tools.count; i++) {
        value function = member(j, tools.items[i], "function");
        string tool = jinja_to_json(j, is_given(function) ? function : tools.items[i], &style);
        jinja_append(j, &text, (string){tool.data, .length = tool.length, .marks = MARK_PLAIN});
        jinja_append(j, &text, STRING("\n"));
    }
    jinja_append(j, &text,
                 STRING("\nTo call one, write exactly this, with the tool's name for NAME and a "
                        "JSON object for ARGUMENTS:\n"));
    jinja_append(j, &text, string_of(r->template->call_example));
    return text;
}

value chat_list_tools(job *j, const rendering *r, value messages, value tools) {
    if (r->is_probe || tools.kind != VALUE_LIST || !must_list_tools(r))
        return messages;
    value own = member(j, messages.items.items[0], "content");
    bool joins = has_role(j, messages.items.items[0], "system") && own.kind == VALUE_STRING;
    string text = {0};
    if (joins) {
        jinja_append(j, &text, own.text);
        jinja_append(j, &text, STRING("\n\n"));
    }
    jinja_append(j, &text, tool_instructions(j, r, tools.items));
    list out = {0};
    jinja_push(j, &out, dict_value(new_message(j, "system", string_value(text))));
    for (size_t i = joins; i < messages.items.count; i++)
        jinja_push(j, &out, messages.items.items[i]);
    return list_value(VALUE_LIST, out);
}
