#include "fusion.h"

bool same_place(activation a, activation b) {
    return a.data == b.data && a.width == b.width && a.stride == b.stride;
}

static uintptr_t end_of(activation values, int rows) {
    size_t floats = (size_t)(rows - 1) * (size_t)values.stride + (size_t)values.width;
    return (uintptr_t)values.data + floats * sizeof(float);
}

bool may_overlap(activation a, activation b, int rows) {
    return (uintptr_t)a.data < end_of(b, rows) && (uintptr_t)b.data < end_of(a, rows);
}

/* Calls that run one after the other may share memory in any way. In one kernel, each thread must
 * write only what it has read. */
static bool can_overwrite(activation out, activation in, int rows) {
    return !in.data || same_place(out, in) || !may_overlap(out, in, rows);
}

bool followed_by(const call *next, const call *end, op_kind kind) {
    return next + 1 < end && next[1].kind == kind && next[1].on_outputs == next->on_outputs;
}

bool rounds_input(const linear_args *linear) {
    return linear->weight.type == DTYPE_BF16 && linear->weight.columns > 0;
}

bool feeds_matmul(const call *next, const call *end, activation result) {
    return next->transient && followed_by(next, end, OP_LINEAR) && rounds_input(&next[1].linear) &&
           same_place(next[1].linear.in, result);
}

bool feeds_norm(const call *next, const call *end, int rows) {
    return followed_by(next, end, OP_NORM) && same_place(next[1].norm.in, next->add.out) &&
           can_overwrite(next[1].norm.out, next->add.a, rows) &&
           can_overwrite(next[1].norm.out, next->add.b, rows);
}

static bool gates_halves(const swiglu_args *swiglu, activation whole) {
    activation half = {whole.data, swiglu->out.width, whole.stride};
    return whole.width == 2 * half.width && same_place(swiglu->gate, half) &&
           same_place(swiglu->up, (activation){half.data + half.width, half.width, half.stride});
}

/* Sets the chain's epilogue, if the call after the matmul can be one. */
static bool find_epilogue(matmul_chain *chain, const call *next, const call *end, int rows) {
    activation result = next->linear.out;
    if (followed_by(next, end, OP_SWIGLU) && gates_halves(&next[1].swiglu, result)) {
        chain->out = next[1].swiglu.out;
    } else if (followed_by(next, end, OP_RELU2) && same_place(next[1].relu2.in, result)) {
        chain->out = next[1].relu2.out;
    } else if (followed_by(next, end, OP_ADD)) {
        const add_args *add = &next[1].add;
        chain->residual = same_place(add->a, result) ? add->b : add->a;
        if (!(same_place(add->a, result) || same_place(add->b, result)) ||
            may_overlap(chain->residual, result, rows))
            return false;
        chain->out = add->out;
    } else {
        return false;
    }
    chain->epilogue = next + 1;
    return true;
}

matmul_chain find_matmul_chain(const call *next, const call *end, int rows) {
    matmul_chain chain = {.out = next->linear.out};
    const call *last = next->transient && find_epilogue(&chain, next, end, rows) ? next + 1 : next;
    if (last->kind == OP_ADD && followed_by(last, end, OP_NORM)) {
        const norm_args *norm = &last[1].norm;
        if (same_place(norm->in, chain.out) && norm->group == norm->in.width &&
            feeds_matmul(last + 1, end, norm->out)) {
            chain.norm = norm;
            last++;
        }
    }
    chain.feeds_matmul = chain.norm || feeds_matmul(last, end, chain.out);
    chain.calls = (int)(last - next) + 1;
    return chain;
}

int fuse_into_all_reduce(oneshot_sum *sum, const call *next, const call *end, int rows) {
    if (sum->count % (rows * ONESHOT_VECTOR) != 0)
        return 0;
    activation values = {sum->values, sum->count / rows, sum->count / rows};
    activation result = values;
    const call *then = next;
    if (next->kind == OP_ADD &&
        (same_place(next->add.a, values) || same_place(next->add.b, values))) {
        sum->residual = same_place(next->add.a, values) ? next->add.b : next->add.a;
        sum->total = result = next->add.out;
        then++;
    }
    if (then < end && then->kind == OP_NORM && then->on_outputs == next->on_outputs &&
        same_place(then->norm.in, result) && then->norm.group == result.width &&
        can_overwrite(then->norm.out, values, rows) &&
        can_overwrite(then->norm.out, sum->residual, rows)) {
        sum->norm = then->norm;
        then++;
    }
    sum->width = then > next ? values.width : 0;
    return (int)(then - next);
}

int fuse_into_experts(const call *calls, const call *end, int rows, experts_chain *chain) {
    const experts_args *experts = &chain->experts;
    if (!followed_by(calls, end, OP_COMBINE) || !same_place(calls[1].combine.in, experts->out) ||
        !same_place(calls[1].combine.routes, experts->routes))
        return 1;
    chain->combine = calls[1].combine;
    if (!followed_by(calls + 1, end, OP_ADD))
        return 2;
    add_args add = calls[2].add;
    if (same_place(add.b, chain->combine.out))
        add = (add_args){add.b, add.a, add.out};
    /* The sum may have been given the memory of the routes or the results, which end before it. */
    if (!same_place(add.a, chain->combine.out) || may_overlap(add.a, add.b, rows) ||
        may_overlap(add.out, experts->routes, rows) || may_overlap(add.out, experts->out, rows))
        return 2;
    chain->add = add;
    return 3;
}
