/* Expressions. */
#include "text/jinja/builtins.h"
#include "text/jinja/render.h"

static value look_up(job *j, const scope *s, const node *n) {
    string name = n->name;
    for (; s; s = s->outer) {
        value found = jinja_get(j, &s->variables, string_value(name));
        if (found.kind != VALUE_ABSENT)
            return found;
        if (s->is_call && (string_is(name, "varargs") || string_is(name, "kwargs")))
            jinja_refuse(j, "a macro's \"%.*s\" is not supported", QUOTED(name));
    }
    const builtin *function = jinja_find_builtin(jinja_functions, name);
    return function ? (value){.kind = VALUE_BUILTIN, .builtin = {function, NULL}}
                    : undefined_value(name);
}

static value make_list(job *j, const scope *s, const node *n) {
    list items = {0};
    for (const node *item = n->a; item; item = item->next)
        jinja_push(j, &items, jinja_evaluate(j, s, item));
    return list_value(n->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE, items);
}

static value make_dict(job *j, const scope *s, const node *n) {
    dict *members = JINJA_NEW(j, dict, 1);
    for (const node *pair = n->a; pair; pair = pair->next->next) {
        value key = jinja_evaluate(j, s, pair);
        jinja_put(j, members, key, jinja_evaluate(j, s, pair->next));
    }
    return dict_value(members);
}

static value subscript(job *j, const scope *s, const node *n) {
    value owner = jinja_evaluate(j, s, n->a);
    value key = n->kind == NODE_ITEM ? jinja_evaluate(j, s, n->b) : string_value(n->name);
    if (owner.kind == VALUE_LOOP && key.kind == VALUE_STRING)
        return jinja_loop_attribute(j, &owner, key.text);
    return n->kind == NODE_ITEM ? jinja_item(j, owner, key) : jinja_attribute(j, owner, n->name);
}

static value slice(job *j, const scope *s, const node *n) {
    value owner = jinja_evaluate(j, s, n->a);
    value start = jinja_evaluate(j, s, n->b);
    value stop = jinja_evaluate(j, s, n->b->next);
    return jinja_slice(j, owner, start, stop, jinja_evaluate(j, s, n->b->next->next));
}

/* ---- Calls ---- */

static void spread(job *j, value v, call *c) {
    list items = jinja_iterate(j, v);
    for (size_t i = 0; i < items.count; i++)
        jinja_push(j, &c->positional, items.items[i]);
}

static void spread_keywords(job *j, value v, call *c) {
    if (v.kind != VALUE_DICT)
        jinja_fail_kind(j, v, "a dict");
    for (size_t i = 0; i < v.members->count; i++) {
        const dict_entry *entry = &v.members->entries[i];
        jinja_expect_string(j, entry->key);
        jinja_put(j, &c->keywords, entry->key, entry->item);
    }
}

static void evaluate_arguments(job *j, const scope *s, const node *n, call *c) {
    for (const node *argument = n->b; argument; argument = argument->next) {
        if (argument->kind == NODE_KEYWORD)
            jinja_put(j, &c->keywords, string_value(argument->name),
                      jinja_evaluate(j, s, argument->a));
        else if (argument->kind == NODE_SPREAD)
            spread(j, jinja_evaluate(j, s, argument->a), c);
        else if (argument->kind == NODE_SPREAD_KEYWORDS)
            spread_keywords(j, jinja_evaluate(j, s, argument->a), c);
        else
            jinja_push(j, &c->positional, jinja_evaluate(j, s, argument));
    }
}

static value call_macro(job *j, const value *macro, const call *c) {
    const node *definition = macro->macro.definition;
    scope *inner = jinja_new_scope(j, macro->macro.scope);
    inner->is_call = true;
    size_t positional = 0, keywords = 0;
    for (const node *parameter = definition->a; parameter; parameter = parameter->next) {
        jinja_spend(j, 1);
        value name = string_value(parameter->name);
        value given = jinja_get(j, &c->keywords, name);
        if (positional < c->positional.count)
            given = c->positional.items[positional++];
        else if (given.kind != VALUE_ABSENT)
            keywords++;
        else
            given = parameter->a ? jinja_evaluate(j, inner, parameter->a)
                                 : undefined_value(parameter->name);
        jinja_put(j, &inner->variables, name, given);
    }
    if (positional < c->positional.count || keywords < c->keywords.count)
        jinja_fail(j, "the macro \"%.*s\" does not take these arguments", QUOTED(definition->name));
    return jinja_evaluate(j, inner, definition->b);
}

static bool changes_a_member(const node *callee) {
    return callee->kind == NODE_ATTRIBUTE && callee->a->kind == NODE_ATTRIBUTE &&
           (string_is(callee->name, "append") || string_is(callee->name, "pop"));
}

/* ns.items.append(x), ns.items.pop() or ns.items.pop(0): the namespace gets a changed list. */
static value change_member(job *j, const scope *s, const node *n) {
    value owner = jinja_evaluate(j, s, n->a->a->a), key = string_value(n->a->a->name);
    call c = {0};
    evaluate_arguments(j, s, n, &c);
    value held = owner.kind == VALUE_NAMESPACE ? jinja_get(j, owner.members, key) : none_value();
    bool appends = string_is(n->a->name, "append");
    if (held.kind != VALUE_LIST || c.keywords.count || c.positional.count > 1 ||
        (appends && !c.positional.count))
        jinja_refuse(j, "this call of \"%.*s\" is not supported", QUOTED(n->a->name));
    value result = none_value(), none = result;
    if (appends) {
        jinja_push(j, &held.items, c.positional.items[0]);
    } else {
        int64_t at = c.positional.count ? jinja_expect_integer(j, c.positional.items[0]) : -1;
        if (!held.items.count || (at != 0 && at != -1))
            jinja_refuse(j, "\"pop\" takes only the first or the last item of a list");
        result = held.items.items[at ? held.items.count - 1 : 0];
        held =
            jinja_slice(j, held, at ? none : integer_value(1), at ? integer_value(-1) : none, none);
    }
    jinja_put(j, owner.members, key, held);
    return result;
}

static value call_function(job *j, const scope *s, const node *n) {
    if (changes_a_member(n->a))
        return change_member(j, s, n);
    value callee = jinja_evaluate(j, s, n->a);
    if (callee.kind == VALUE_UNDEFINED && n->a->kind == NODE_ATTRIBUTE)
        jinja_refuse(j, "this value has no method \"%.*s\"", QUOTED(n->a->name));
    if (callee.kind != VALUE_MACRO && callee.kind != VALUE_BUILTIN)
        jinja_fail_kind(j, callee, "a macro or a function");
    call c = {0};
    evaluate_arguments(j, s, n, &c);
    if (callee.kind == VALUE_MACRO)
        return call_macro(j, &callee, &c);
    if (callee.builtin.self)
        c.self = *callee.builtin.self;
    jinja_refuse_markup(j, c.self);
    return jinja_call(j, callee.builtin.function, &c);
}

static value filter_or_test(job *j, const scope *s, const node *n) {
    const builtin *function = n->function;
    if (!function)
        function = (n->kind == NODE_FILTER ? jinja_expect_filter : jinja_expect_test)(j, n->name);
    call c = {.self = jinja_evaluate(j, s, n->a)};
    evaluate_arguments(j, s, n, &c);
    return jinja_call(j, function, &c);
}

/* ---- Operators ---- */

static value apply_sign(job *j, const scope *s, const node *n) {
    value number = jinja_evaluate(j, s, n->a);
    if (!is_number(number))
        jinja_fail_kind(j, number, "a number");
    return jinja_operate(j, OPERATOR_MULTIPLY, number, n->constant);
}

static value negate(job *j, const scope *s, const node *n) {
    return boolean_value(!jinja_is_true(jinja_evaluate(j, s, n->a)));
}

static value short_circuit(job *j, const scope *s, const node *n) {
    value left = jinja_evaluate(j, s, n->a);
    return jinja_is_true(left) == (n->kind == NODE_OR) ? left : jinja_evaluate(j, s, n->b);
}

static value operate(job *j, const scope *s, const node *n) {
    value left = jinja_evaluate(j, s, n->a);
    return jinja_operate(j, n->operation, left, jinja_evaluate(j, s, n->b));
}

static value compare(job *j, const scope *s, const node *n) {
    value left = jinja_evaluate(j, s, n->a);
    for (const node *link = n->b; link; link = link->next) {
        value right = jinja_evaluate(j, s, link->b);
        j->at = link->at;
        if (!jinja_is_true(jinja_operate(j, link->operation, left, right)))
            return boolean_value(false);
        left = right;
    }
    return boolean_value(true);
}

static value choose(job *j, const scope *s, const node *n) {
    const node *chosen = jinja_is_true(jinja_evaluate(j, s, n->a)) ? n->b : n->c;
    return chosen ? jinja_evaluate(j, s, chosen) : undefined_value(STRING(""));
}

static value capture(job *j, const scope *s, const node *n) {
    return string_value(jinja_capture(j, s, n->a));
}

value jinja_evaluate(job *j, const scope *s, const node *n) {
    static value (*const evaluators[])(job *, const scope *, const node *) = {
        [NODE_NAME] = look_up,        [NODE_LIST] = make_list,      [NODE_TUPLE] = make_list,
        [NODE_DICT] = make_dict,      [NODE_ATTRIBUTE] = subscript, [NODE_ITEM] = subscript,
        [NODE_SLICE] = slice,         [NODE_CALL] = call_function,  [NODE_FILTER] = filter_or_test,
        [NODE_TEST] = filter_or_test, [NODE_SIGN] = apply_sign,     [NODE_NOT] = negate,
        [NODE_AND] = short_circuit,   [NODE_OR] = short_circuit,    [NODE_OPERATION] = operate,
        [NODE_COMPARISON] = compare,  [NODE_CONDITIONAL] = choose,  [NODE_CAPTURE] = capture,
    };
    position outer = j->at;
    j->at = n->at;
    jinja_enter(j);
    value result = n->kind == NODE_CONSTANT ? n->constant : evaluators[n->kind](j, s, n);
    jinja_leave(j);
    j->at = outer;
    return result;
}
