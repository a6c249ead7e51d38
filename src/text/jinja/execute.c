/* Statements. */
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"
#include "text/jinja/render.h"

typedef enum { FLOW_NEXT, FLOW_BREAK, FLOW_CONTINUE } flow;

static flow execute(job *j, scope *s, const node *statements, string *out);

scope *jinja_new_scope(job *j, const scope *outer) {
    scope *inner = JINJA_NEW(j, scope, 1);
    inner->outer = outer;
    return inner;
}

static void assign(job *j, scope *s, const node *target, value v) {
    if (target->kind == NODE_NAME) {
        jinja_put(j, &s->variables, string_value(target->name), v);
    } else if (target->kind == NODE_ATTRIBUTE) {
        value owner = jinja_evaluate(j, s, target->a);
        if (owner.kind != VALUE_NAMESPACE)
            jinja_fail_kind(j, owner, "a namespace");
        jinja_put(j, owner.members, string_value(target->name), v);
    } else {
        list items = jinja_iterate(j, v);
        const node *part = target->a;
        size_t count = 0;
        for (; part && count < items.count; part = part->next) {
            jinja_enter(j);
            assign(j, s, part, items.items[count++]);
            jinja_leave(j);
        }
        if (part || count < items.count)
            jinja_fail(j, "cannot unpack %zu values into these names", items.count);
    }
}

/* ---- Loops ---- */

/* A loop's condition is tested as late as possible, since the body may change what it reads. */
struct loop {
    const node *statement;
    scope testing;
    list source, chosen;
    size_t tested, index;
};

static bool has_item(job *j, struct loop *loop, size_t index) {
    while (index >= loop->chosen.count && loop->tested < loop->source.count) {
        value item = loop->source.items[loop->tested++];
        assign(j, &loop->testing, loop->statement->a, item);
        if (jinja_is_true(jinja_evaluate(j, &loop->testing, loop->statement->c)))
            jinja_push(j, &loop->chosen, item);
    }
    return index < loop->chosen.count;
}

static int64_t loop_length(job *j, struct loop *loop) {
    has_item(j, loop, SIZE_MAX);
    return (int64_t)loop->chosen.count;
}

static value cycle(job *j, const call *c) {
    if (!c->positional.count)
        jinja_fail(j, "cycle needs an argument");
    return c->positional.items[c->self.loop->index % c->positional.count];
}

value jinja_loop_attribute(job *j, const value *loop, string name) {
    static const builtin cycling = {"cycle", cycle, 0, {"*"}};
    struct loop *state = loop->loop;
    size_t index = state->index;
    if (string_is(name, "index0") || string_is(name, "index"))
        return integer_value((int64_t)index + string_is(name, "index"));
    if (string_is(name, "first"))
        return boolean_value(index == 0);
    if (string_is(name, "last"))
        return boolean_value(!has_item(j, state, index + 1));
    if (string_is(name, "length"))
        return integer_value(loop_length(j, state));
    if (string_is(name, "revindex0") || string_is(name, "revindex"))
        return integer_value(loop_length(j, state) - (int64_t)index - string_is(name, "revindex0"));
    if (string_is(name, "depth0") || string_is(name, "depth"))
        return integer_value(string_is(name, "depth"));
    if (string_is(name, "previtem") && index > 0)
        return state->chosen.items[index - 1];
    if (string_is(name, "nextitem") && has_item(j, state, index + 1))
        return state->chosen.items[index + 1];
    if (string_is(name, "changed"))
        jinja_refuse(j, "loop.changed is not supported");
    if (!string_is(name, "cycle"))
        return undefined_value(name);
    value *self = JINJA_NEW(j, value, 1);
    *self = *loop;
    return (value){.kind = VALUE_BUILTIN, .builtin = {&cycling, self}};
}

static flow execute_for(job *j, scope *s, const node *n, string *out) {
    struct loop *loop = JINJA_NEW(j, struct loop, 1);
    loop->statement = n;
    loop->testing.outer = s;
    *(n->c ? &loop->source : &loop->chosen) = jinja_iterate(j, jinja_evaluate(j, s, n->b));
    scope *pass = jinja_new_scope(j, s);
    bool finished_an_iteration = false; /* Jinja runs `else` unless an iteration ran to its end */
    for (flow next = FLOW_NEXT; next != FLOW_BREAK && has_item(j, loop, loop->index);
         loop->index++) {
        jinja_clear(j, &pass->variables);
        assign(j, pass, n->a, loop->chosen.items[loop->index]);
        jinja_put(j, &pass->variables, string_value(STRING("loop")),
                  (value){.kind = VALUE_LOOP, .loop = loop});
        next = execute(j, pass, n->d, out);
        finished_an_iteration |= next == FLOW_NEXT;
    }
    return finished_an_iteration || !n->e ? FLOW_NEXT
                                          : execute(j, jinja_new_scope(j, s), n->e, out);
}

/* ---- Other statements ---- */

static flow execute_if(job *j, scope *s, const node *branch, string *out) {
    while (branch && branch->a && !jinja_is_true(jinja_evaluate(j, s, branch->a)))
        branch = branch->c;
    return branch ? execute(j, s, branch->b, out) : FLOW_NEXT;
}

static flow execute_with(job *j, scope *s, const node *n, string *out) {
    scope *inner = jinja_new_scope(j, s);
    for (const node *assignment = n->a; assignment; assignment = assignment->next)
        assign(j, inner, assignment->a, jinja_evaluate(j, s, assignment->b));
    return execute(j, inner, n->b, out);
}

static flow execute_one(job *j, scope *s, const node *n, string *out) {
    j->at = n->at;
    jinja_spend(j, 1);
    switch (n->kind) {
    case NODE_PRINT:
        jinja_append(j, out, jinja_to_string(j, jinja_evaluate(j, s, n->a)));
        return FLOW_NEXT;
    case NODE_SET:
        assign(j, s, n->a, jinja_evaluate(j, s, n->b));
        return FLOW_NEXT;
    case NODE_MACRO:
        jinja_put(j, &s->variables, string_value(n->name),
                  (value){.kind = VALUE_MACRO, .macro = {n, s}});
        return FLOW_NEXT;
    case NODE_IF:
        return execute_if(j, s, n, out);
    case NODE_FOR:
        return execute_for(j, s, n, out);
    case NODE_WITH:
        return execute_with(j, s, n, out);
    default:
        return n->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

static flow execute(job *j, scope *s, const node *statements, string *out) {
    jinja_enter(j);
    flow next = FLOW_NEXT;
    for (const node *n = statements; n && next == FLOW_NEXT; n = n->next)
        next = execute_one(j, s, n, out);
    jinja_leave(j);
    return next;
}

string jinja_capture(job *j, const scope *outer, const node *statements) {
    string out = {0};
    execute(j, jinja_new_scope(j, outer), statements, &out);
    return out;
}

string jinja_render(job *j, const node *whole, const dict *variables) {
    scope *given = jinja_new_scope(j, NULL);
    given->variables = *variables;
    return jinja_evaluate(j, given, whole).text;
}
