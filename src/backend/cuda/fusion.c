#include "fusion.h"

#include "base/numbers.h"
#include "group.h"
#include "weights.h"

bool cuda_fuses(const device_group *group, op_kind first, op_kind second) {
    return gpu_pair_fuses(((const gpu_group *)group)->fast, first, second);
}

bool fuses_with(fast_paths on, const call *next, const call *end, op_kind kind) {
    return next + 1 < end && next[1].kind == kind && next[1].fused &&
           gpu_pair_fuses(on, next->kind, kind);
}

bool rounds_input(const linear_args *linear) {
    return linear->weight.layout != LAYOUT_F32 && linear->weight.columns > 0;
}

bool feeds_matmul(fast_paths on, const call *next, const call *end) {
    return is_on(on, FAST_BF16_HANDOVER) && next->transient && next + 1 < end &&
           next[1].kind == OP_LINEAR && rounds_input(&next[1].linear);
}

static bool norms_whole_rows(const norm_args *norm) {
    return norm->group == norm->in.width;
}

/* The matmul's own result is not stored, and must be all that a pointwise op reads. */
static matmul_chain with_epilogue(fast_paths on, const call *next, const call *end) {
    if (next->transient && fuses_with(on, next, end, OP_ADD))
        return (matmul_chain){EPILOGUE_ADD, .residual = next[1].add.a, .out = next[1].add.out,
                              .calls = 2};
    if (next->transient && fuses_with(on, next, end, OP_POINTWISE)) {
        const pointwise_args *then = &next[1].pointwise;
        bool gated = pointwise_is_gated(then->fn);
        if (next->linear.out.width == (gated ? 2 : 1) * then->out.width)
            return (matmul_chain){gated ? EPILOGUE_GATED : EPILOGUE_UNGATED, then->fn,
                                  .out = then->out, .calls = 2};
    }
    return (matmul_chain){.out = next->linear.out, .calls = 1};
}

matmul_chain find_matmul_chain(fast_paths on, const call *next, const call *end) {
    matmul_chain chain = with_epilogue(on, next, end);
    const call *last = next + chain.calls - 1;
    if (chain.epilogue == EPILOGUE_ADD && fuses_with(on, last, end, OP_NORM) &&
        norms_whole_rows(&last[1].norm) && feeds_matmul(on, last + 1, end)) {
        chain.norm = &last[1].norm;
        chain.calls++;
    }
    chain.feeds_matmul = chain.norm || feeds_matmul(on, last, end);
    return chain;
}

int fuse_into_all_reduce(fast_paths on, oneshot_sum *sum, const call *next, const call *end,
                         int rows, void *rounded) {
    if (!is_on(on, FAST_FUSED_NORMS) || sum->count % (rows * ONESHOT_VECTOR) != 0)
        return 0;
    const call *then = next;
    if (then->fused && then->kind == OP_ADD) {
        sum->residual = then->add.a;
        sum->total = then->add.out;
        then++;
    }
    if (then < end && then->fused && then->kind == OP_NORM && norms_whole_rows(&then->norm)) {
        sum->norm = then->norm;
        if (feeds_matmul(on, then, end) && then->norm.group % ROW_PADDING == 0)
            sum->rounded = rounded;
        then++;
    }
    sum->width = then > next ? sum->count / rows : 0;
    return (int)(then - next);
}

/* Whether `next` is a norm that a router's kernel can do. */
static bool norms_for_router(fast_paths on, const call *next, const call *end) {
    return next->kind == OP_NORM && norms_whole_rows(&next->norm) && next + 1 < end &&
           next[1].kind == OP_LINEAR && next[1].linear.exact && next[1].fused &&
           gpu_pair_fuses(on, OP_NORM, OP_ROUTE);
}

int find_router_chain(fast_paths on, const call *next, const call *end, bool with_norm,
                      router_chain *chain) {
    const call *at = next;
    *chain = (router_chain){0};
    if (at->kind == OP_ADD && fuses_with(on, at, end, OP_NORM))
        chain->add = at++->add;
    if (with_norm && norms_for_router(on, at, end))
        chain->norm = at++->norm;
    if (at->kind != OP_LINEAR || !at->linear.exact)
        return 0;
    chain->linear = at->linear;
    if (fuses_with(on, at, end, OP_ROUTE))
        chain->route = (++at)->route;
    return (int)(at + 1 - next);
}

bool feeds_experts(fast_paths on, const linear_args *router, const call *after, const call *end) {
    return is_on(on, FAST_UNSORTED_EXPERTS) && after < end && after->kind == OP_EXPERTS &&
           after->experts.in.data == router->in.data && after->experts.in.width == router->in.width;
}

int find_combine_chain(fast_paths on, const call *next, const call *end, combine_chain *chain) {
    *chain = (combine_chain){.combine = next->combine};
    if (!fuses_with(on, next, end, OP_ADD))
        return 1;
    chain->add = next[1].add;
    if (!fuses_with(on, next + 1, end, OP_NORM) || !norms_whole_rows(&next[2].norm))
        return 2;
    chain->norm = next[2].norm;
    return 3;
}

int fuse_into_experts(fast_paths on, const call *next, const call *end, combine_chain *chain) {
    *chain = (combine_chain){0};
    if (!fuses_with(on, next, end, OP_COMBINE))
        return 0;
    int calls = find_combine_chain(on, next + 1, end, chain);
    if (!chain->norm.out.data ||
        (is_on(on, FAST_SMALL_MATMUL) && feeds_matmul(on, next + calls, end)))
        return calls;
    chain->norm = (norm_args){0};
    return calls - 1;
}
