#include "mixture.h"

#include "cuda/mixers.h"
#include "fusion.h"

int launch_router(gpu_rank *self, const call *calls, const call *end, int rows,
                  infer_error *error) {
    const linear_args *product = &calls[0].linear;
    bool chooses =
        followed_by(calls, end, OP_ROUTE) && same_place(calls[1].route.logits, product->out);
    const route_args *route = chooses ? &calls[1].route : NULL;
    if (!RANK_OK(gpu_float_linear(product, route, rows, self->block_arrivals, &self->queue)))
        return 0;
    return chooses ? 2 : 1;
}

/* Adds to a chain the calls that can join it, and returns how many it then has. */
static int extend_chain(const call *calls, const call *end, int rows, experts_chain *chain) {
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

int launch_experts(gpu_rank *self, const call *calls, const call *end, int rows,
                   infer_error *error) {
    const experts_args *args = &calls[0].experts;
    if (args->experts == 0 || args->down.first.columns == 0)
        return RANK_OK(gpu_fill_rows(args->out, NULL, rows, self->stream));
    if (!gpu_experts_are_few(args, rows, &self->queue))
        return RANK_OK(
            gpu_grouped_experts(args, rows, self->limits.experts, self->scratch, &self->queue));
    experts_chain chain = {.experts = *args};
    int done = extend_chain(calls, end, rows, &chain);
    return RANK_OK(gpu_few_experts(&chain, rows, self->scratch, &self->queue)) ? done : 0;
}
