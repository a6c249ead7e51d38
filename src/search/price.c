#include "search/price.h"

#include <math.h>

#include "base/numbers.h"
#include "ops/work.h"
#include "runtime/weights.h"

/* The shares of a GPU's specified rates that large matmuls reach. */
#define GPU_BANDWIDTH_SHARE 0.8
#define GPU_FLOPS_SHARE 0.74
#define GPU_LAUNCH_SECONDS 3e-6
/* Of its bandwidth, for a rank whose threads are on several NUMA nodes. */
#define SPANNING_SHARE 0.7
/* A matrix costs as much as one whose sides are multiples of these. */
enum { GPU_TILE = 128, CPU_TILE = 16 };

double duration_seconds(const duration *self) {
    double seconds = 0;
    for (int part = 0; part < INFER_TIME_PARTS; part++)
        seconds += self->parts[part];
    return seconds;
}

void duration_add(duration *self, const duration *other, double times) {
    for (int part = 0; part < INFER_TIME_PARTS; part++)
        self->parts[part] += other->parts[part] * times;
}

/* ---- Devices ---- */

/* Of one thread, while `busy` run. Threads that outnumber the cores take whole turns. */
static double thread_rate(figure rate, int cores, int busy) {
    int turns = DIVIDE_UP(busy, cores);
    if (busy >= cores)
        return rate.many / cores / turns;
    return fmin(fmax(rate.few, rate.many / cores), rate.many / busy);
}

static rank_speed cpu_speed(const rank_place *place, int busy_ranks) {
    const device_spec *cpu = place->device;
    int threads = MIN(place->threads, cpu->cores), ranks = MIN(busy_ranks, place->neighbours);
    int busy = ranks == place->neighbours ? MAX(place->machine_threads, ranks) : threads * ranks;
    busy = ranks <= cpu->cores ? MIN(busy, cpu->cores) : busy;
    /* The rates are those of one rank, which spans the nodes. */
    bool is_local = cpu->nodes > 1 && place->neighbours % cpu->nodes == 0;
    rank_speed speed = {.launch_seconds = cpu->op_seconds};
    if (place->machine_threads > cpu->cores)
        speed.wake_seconds = cpu->wake_seconds * ceil((double)ranks / cpu->cores);
    for (kernel_kind kind = 0; kind < KERNEL_KINDS; kind++) {
        speed.bandwidth[kind] = threads *
                                thread_rate(cpu->rates[kind].bandwidth, cpu->cores, busy) /
                                (is_local ? SPANNING_SHARE : 1);
        speed.flops[kind] = threads * thread_rate(cpu->rates[kind].flops, cpu->cores, busy);
    }
    return speed;
}

rank_speed rank_speed_of(const rank_place *place, int busy_ranks) {
    if (place->device->cores > 0)
        return cpu_speed(place, busy_ranks);
    rank_speed speed = {.launch_seconds = GPU_LAUNCH_SECONDS, .on_gpu = true};
    for (kernel_kind kind = 0; kind < KERNEL_KINDS; kind++) {
        speed.bandwidth[kind] = place->device->rates[kind].bandwidth.many * GPU_BANDWIDTH_SHARE;
        speed.flops[kind] = place->device->rates[kind].flops.many * GPU_FLOPS_SHARE;
    }
    return speed;
}

/* ---- Ops ---- */

static kernel_kind kernel_for(dtype element) {
    static const kernel_kind kinds[DTYPES] = {
        [DTYPE_BF16] = KERNEL_BF16, [DTYPE_F16] = KERNEL_F16, [DTYPE_F32] = KERNEL_F32,
        [DTYPE_I8] = KERNEL_INT8,   [DTYPE_I4] = KERNEL_INT4, [DTYPE_E4M3] = KERNEL_FP8,
        [DTYPE_E2M1] = KERNEL_FP4};
    return kinds[element];
}

static void add_matrices(op_demand *need, const op_shard *shard, bool on_gpu) {
    const backend *api = on_gpu ? described_gpu_backend() : cpu_backend();
    int tile = on_gpu ? GPU_TILE : CPU_TILE;
    double elements = 0, tiled_elements = 0;
    for (int i = 0; i < MAX_WEIGHTS; i++) {
        weight_slice slice = shard->weights[i];
        if (slice_elements(slice) == 0)
            continue;
        const weight *w = &shard->program->weights[shard->op->weights[i]];
        if (!weight_is_matrix(w))
            continue;
        matrix held = api->choose_format(ROUND_UP(range_size(slice.rows), tile),
                                         ROUND_UP(range_size(slice.columns), tile), w->format,
                                         weights_use_of(w));
        need->matmul = kernel_for(held.format.element);
        need->experts = range_size(slice.experts);
        need->matrix_bytes +=
            (double)format_bytes(held.format, (size_t)held.rows, (size_t)held.columns) *
            need->experts;
        elements += (double)slice_elements(slice);
        tiled_elements += (double)held.rows * held.columns * need->experts;
        if (need->cost.read_chance < 1)
            need->expert_groups =
                MIN(DIVIDE_UP(weight_blocks(shard->program, w), need->experts), shard->ranks);
    }
    need->cost.row_flops *= elements > 0 ? tiled_elements / elements : 1;
}

/* Projections of one input run as one matmul. */
static bool joins_previous(const op_shard *shard) {
    const op *own = shard->op, *previous = own - 1;
    return own->kind == OP_LINEAR && previous->kind == OP_LINEAR &&
           own->inputs[SOLE] == previous->inputs[SOLE] && own->placement != PARTIAL;
}

op_demand op_demand_of(const op_shard *shard, dtype cache_type, bool on_gpu) {
    const op_traits *traits = &OP_TABLE[shard->op->kind];
    op_demand need = {.cost = traits->cost(shard),
                      .state = traits->state(shard),
                      .cache_type = cache_type,
                      .launches = joins_previous(shard) ? 0 : traits->launches,
                      .on_outputs = shard->op->rows == ROWS_OUTPUTS};
    if (need.cost.read_chance > 0) {
        add_matrices(&need, shard, on_gpu);
        return need;
    }
    need.row_values = range_size(shard->out);
    for (int i = 0; i < MAX_INPUTS; i++)
        need.row_values += range_size(shard->in[i]);
    return need;
}

/* How many standard deviations above their mean the largest of so many normal numbers lies, by
 * Blom's formula with Tukey's approximation of the quantile. */
static double expected_largest(int count) {
    const double offset = 0.375, power = 0.14, scale = 4.91;
    double chance = (count - offset) / (count + 1 - 2 * offset);
    return scale * (pow(chance, power) - pow(1 - chance, power));
}

/* With whole experts, a step waits for the ranks whose experts were chosen most. This is their load
 * over the mean, where each of `trials` counts with the given chance. */
static double imbalance(const op_demand *need, double trials, double chance) {
    double mean = trials * chance;
    double largest = mean + expected_largest(need->expert_groups) * sqrt(mean * (1 - chance));
    return fmin(fmin(largest, trials) / mean, need->expert_groups);
}

/* A GPU reads while it computes, so the longer of the two counts. A CPU's core does them in turn.
 */
static void add_roofline(duration *total, op_work work, const rank_speed *speed, kernel_kind kind,
                         double times) {
    double reading = work.bytes / speed->bandwidth[kind],
           computing = work.flops / speed->flops[kind];
    if (!speed->on_gpu || reading >= computing)
        total->parts[INFER_TIME_MEMORY] += times * reading;
    if (!speed->on_gpu || reading < computing)
        total->parts[INFER_TIME_ARITHMETIC] += times * computing;
}

/* The arithmetic is exact, and the bytes are those of the middle step, times the steps. */
static op_work state_work(const op_demand *need, const phase *in) {
    int length = range_size(in->positions), first = in->positions.first + (length - in->chunk) / 2;
    op_work middle = work_of_state(&need->cost, &need->state, need->cache_type,
                                   (infer_range){first, first + in->chunk});
    op_work whole = work_of_state(&need->cost, &need->state, need->cache_type, in->positions);
    int passes = need->state.kind == STATE_RECURRENT ? 2 : 1; /* it is written back */
    return (op_work){middle.bytes * passes * length / in->chunk, whole.flops};
}

void price_op(const op_demand *need, const rank_speed *speed, const phase *in, duration *total) {
    double steps = need->on_outputs ? in->output_steps : in->steps;
    double rows = need->on_outputs ? in->outputs : in->rows;
    op_work work = work_of_rows(&need->cost, need->matrix_bytes, rows);
    if (need->expert_groups > 1) {
        work.bytes *= imbalance(need, need->experts, work_read_share(&need->cost, rows));
        work.flops *= imbalance(need, need->experts * rows, need->cost.read_chance);
    }
    add_roofline(total, work, speed, need->matrix_bytes > 0 ? need->matmul : KERNEL_ATTENTION,
                 steps);
    if (need->state.kind != STATE_NONE)
        add_roofline(total, state_work(need, in), speed, KERNEL_ATTENTION, in->sequences);
    /* Where they are many enough to matter, a GPU holds most values as BF16. */
    double value_bytes = speed->on_gpu ? sizeof(uint16_t) : sizeof(float);
    total->parts[INFER_TIME_MEMORY] +=
        steps * rows * need->row_values * value_bytes / speed->bandwidth[KERNEL_ELEMENTWISE];
    total->parts[INFER_TIME_LAUNCHES] += steps * need->launches * speed->launch_seconds;
}

/* ---- Links ---- */

/* Its figures are for 2 members and 8. Latency grows with the logarithm of their number; bandwidth
 * changes by the same factor at each doubling, up to 8. */
static double ring_seconds(const link_spec *link, int members, double bytes) {
    if (members < 2)
        return 0;
    double along = (log2(members) - 1) / 2;
    double latency = link->latency.few + along * fmax(link->latency.many - link->latency.few, 0);
    double bandwidth =
        link->bandwidth.few * pow(link->bandwidth.many / link->bandwidth.few, fmin(along, 1));
    return latency + bytes * (members - 1) / members / bandwidth;
}

double price_collective(const hardware_spec *hardware, const rank_place *places, int ranks,
                        double bytes) {
    double whole = bytes * ranks / (ranks - 1), inside = 0;
    int machines = 0, fewest = ranks;
    for (int first = 0, end = 0; first < ranks; first = end, machines++) {
        while (end < ranks && places[end].machine == places[first].machine)
            end++;
        const link_spec *link = &hardware->machines[places[first].machine].link;
        inside = fmax(inside, ring_seconds(link, end - first, whole));
        fewest = MIN(fewest, end - first);
    }
    const link_spec *network = &hardware->network;
    return inside + ring_seconds(network, machines, network->per_device ? whole / fewest : whole);
}

double price_send(const hardware_spec *hardware, const rank_place *places, int ranks,
                  double bytes) {
    int crossing = 0;
    for (int rank = 0; rank < ranks; rank++)
        crossing += places[rank].machine != places[rank + ranks].machine;
    const link_spec *link =
        crossing ? &hardware->network : &hardware->machines[places->machine].link;
    return link->latency.few +
           (crossing && !link->per_device ? crossing : 1) * bytes / link->bandwidth.few;
}
