#include "comm_suite.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "base/numbers.h"
#include "test_device.h"

enum { MAX_RANKS = 64, FLOATS = 40000, HEAD_SIZE = 64, GATHER_ROWS = 3 };

typedef struct rank_state rank_state;

/* cmocka's assertions work only on the main thread, so a rank returns false, with its error. */
typedef bool rank_body(rank_state *self);

struct rank_state {
    const comm_suite *suite;
    const backend *backend;
    device_group *group;
    pthread_barrier_t *together;
    rank_body *body;
    int rank, world;
    device *device;
    comm *comm;
    float *in, *out; /* [FLOATS], on the device */
    float host[FLOATS];
    uint32_t checksum; /* of results that must have the same bits on all ranks */
    bool ok;
    infer_error error;
};

static bool upload(rank_state *self, float *to, size_t count) {
    return self->backend->write(self->device, to, self->host, count * sizeof(float), &self->error);
}

static bool download(rank_state *self, const float *from, size_t count) {
    return self->backend->read(self->device, self->host, from, count * sizeof(float), &self->error);
}

static bool begin(rank_state *self) {
    static const int32_t zeros[TEST_PAGE_STRIDE];
    static const int32_t counting[GATHER_ROWS] = {0, 1, 2};
    static const int32_t starts[] = {0, GATHER_ROWS};
    static const batch step = {
        .rows = GATHER_ROWS,
        .sequences = 1,
        .page_stride = TEST_PAGE_STRIDE,
        .tokens = zeros,
        .positions = counting,
        .row_sequences = zeros,
        .sequence_starts = starts,
        .state_slots = zeros,
        .output_rows = zeros,
    };
    return self->backend->begin(self->device, &step, &self->error);
}

static bool finish(rank_state *self) {
    return self->backend->finish(self->device, &self->error);
}

static bool all_reduce(rank_state *self, float *values, size_t count) {
    return self->comm->all_reduce(self->comm, values, count, false, &self->error);
}

static bool expect(rank_state *self, int index, double wanted, double bound) {
    double got = self->host[index];
    if (isnan(wanted) ? isnan(got) : fabs(got - wanted) <= bound)
        return true;
    return FAIL(&self->error, INFER_ERROR_NUMERIC, "rank %d, float %d: got %.9g, wanted %.9g",
                self->rank, index, got, wanted);
}

static bool attach(rank_state *self) {
    step_limits limits = test_device_limits(HEAD_SIZE);
    self->device = self->backend->attach(self->group, self->rank, &limits, &self->error);
    if (!self->device)
        return false;
    self->in = self->backend->allocate(self->device, sizeof self->host, &self->error);
    self->out = self->backend->allocate(self->device, sizeof self->host, &self->error);
    return self->in && self->out;
}

static void *run_rank(void *argument) {
    rank_state *self = argument;
    self->ok = attach(self);
    if (!self->ok)
        self->backend->abort(self->group);
    pthread_barrier_wait(self->together);
    if (self->ok)
        self->comm = self->backend->connect(self->device, &self->error);
    pthread_barrier_wait(self->together);
    self->ok = self->comm && self->body(self);
    if (!self->ok)
        self->backend->abort(self->group);
    pthread_barrier_wait(self->together);
    if (self->device)
        self->backend->detach(self->device);
    return NULL;
}

static void run_ranks(const comm_suite *suite, rank_body *body) {
    infer_error error;
    int world = suite->options.ranks;
    device_group *group = suite->backend->open(&suite->options, &error);
    assert_ok(group, &error);
    rank_state *ranks = calloc((size_t)world, sizeof *ranks);
    assert_non_null(ranks);
    pthread_barrier_t together;
    pthread_barrier_init(&together, NULL, (unsigned)world);
    pthread_t threads[MAX_RANKS];
    for (int rank = 0; rank < world; rank++) {
        ranks[rank] =
            (rank_state){suite, suite->backend, group, &together, body, rank, .world = world};
        assert_int_equal(pthread_create(&threads[rank], NULL, run_rank, &ranks[rank]), 0);
    }
    for (int rank = 0; rank < world; rank++)
        pthread_join(threads[rank], NULL);
    pthread_barrier_destroy(&together);
    suite->backend->close(group);

    /* First the cause, rather than the cancellations that follow from it. */
    for (int rank = 0; rank < world; rank++)
        assert_ok(ranks[rank].ok || ranks[rank].error.status == INFER_CANCELLED,
                  &ranks[rank].error);
    for (int rank = 0; rank < world; rank++) {
        assert_ok(ranks[rank].ok, &ranks[rank].error);
        assert_int_equal(ranks[rank].checksum, ranks[0].checksum);
    }
    free(ranks);
}

static float addend(int rank, int index) {
    if (rank == 0 && (index == 5 || index == 6))
        return index == 5
                   ? NAN
                   : float_from_bits(UINT32_MAX); /* a NaN must not be taken for a ready flag */
    return noise(1, rank, index);
}

/* Sums `count` floats at an odd offset, and leaves the one on either side alone. */
static bool reduce_once(rank_state *self, int count, uint32_t *checksum) {
    for (int i = 0; i < count + 2; i++)
        self->host[i] = addend(self->rank, i);
    if (!upload(self, self->in, count + 2) || !begin(self) ||
        !all_reduce(self, self->in + 1, count) || !finish(self) ||
        !download(self, self->in, count + 2))
        return false;
    for (int i = 1; i <= count; i++) {
        double wanted = 0;
        double magnitude = 0;
        for (int rank = 0; rank < self->world; rank++) {
            wanted += addend(rank, i);
            magnitude += fabsf(addend(rank, i));
        }
        if (!expect(self, i, wanted, (self->world - 1) * F32_ERROR * magnitude))
            return false;
        *checksum = *checksum * 31 + float_to_bits(self->host[i]);
    }
    return expect(self, 0, addend(self->rank, 0), 0) &&
           expect(self, count + 1, addend(self->rank, count + 1), 0);
}

static bool reduce_sizes(rank_state *self) {
    static const int counts[] = {1, 67, 1024, 9001, FLOATS - 2};
    /* Each rank checks the whole sum, which grows with the square of their number. */
    size_t sizes = COUNT_OF(counts) - (self->world > 8);
    for (size_t i = 0; i < sizes; i++) {
        uint32_t again = self->checksum;
        if (!reduce_once(self, counts[i], &self->checksum) || !reduce_once(self, counts[i], &again))
            return false;
        if (again != self->checksum)
            return FAIL(&self->error, INFER_ERROR_NUMERIC, "a repeated sum has other bits");
    }
    return true;
}

enum { WIDE_ROW = 2100, WIDE_FLOATS = GATHER_ROWS * WIDE_ROW };

static bool check_normed_row(rank_state *self, int first) {
    double totals[WIDE_ROW];
    double squares = 0;
    for (int i = 0; i < WIDE_ROW; i++) {
        totals[i] = noise(3, 0, first + i);
        for (int rank = 0; rank < self->world; rank++)
            totals[i] += noise(2, rank, first + i);
        squares += totals[i] * totals[i];
    }
    double scale = 1 / sqrt(squares / WIDE_ROW + 1);
    double bound = (double)(self->world + 1) * (self->world + 1) * F32_ERROR;
    for (int i = 0; i < WIDE_ROW; i++) {
        double normed = totals[i] * scale * noise(4, 0, i);
        if (!expect(self, 2 * WIDE_FLOATS + first + i, totals[i], bound) ||
            !expect(self, first + i, normed, bound + fabs(normed) * WIDE_ROW * F32_ERROR))
            return false;
    }
    return true;
}

/* A device may fuse these three. Rank 1 waits in the middle, so it cannot. The memory holds the
 * addends, the residual, the totals and the norm's weight, and the norm goes to `out`. */
static bool reduce_add_and_norm(rank_state *self) {
    for (int i = 0; i < WIDE_FLOATS; i++) {
        self->host[i] = noise(2, self->rank, i);
        self->host[WIDE_FLOATS + i] = noise(3, 0, i);
        self->host[3 * WIDE_FLOATS + i] = noise(4, 0, i);
    }
    activation parts[4];
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        parts[i] = (activation){self->in + i * WIDE_FLOATS, WIDE_ROW, WIDE_ROW};
    activation normed = {self->out, WIDE_ROW, WIDE_ROW};
    const call calls[] = {
        {OP_ADD, .add = {parts[1], parts[0], parts[2]}, .fused = true},
        {OP_NORM, .norm = {parts[2], normed, parts[3].data, WIDE_ROW, 1}, .fused = true},
    };
    if (!upload(self, self->in, FLOATS) || !begin(self) ||
        !all_reduce(self, self->in, WIDE_FLOATS) ||
        (self->rank == 1 && !download(self, self->in, 1)) ||
        !self->backend->run(self->device, calls, COUNT_OF(calls), &self->error) || !finish(self) ||
        !download(self, self->in, FLOATS) || !download(self, self->out, WIDE_FLOATS))
        return false;
    for (int first = 0; first < WIDE_FLOATS; first += WIDE_ROW)
        if (!check_normed_row(self, first))
            return false;
    return true;
}

typedef enum { EVEN, UNEVEN, SOME_EMPTY, OVERLAPPING, ALL_WHOLE, DEALS } deal;

static infer_range dealt(deal kind, int rank, int world, int width) {
    int first = width * rank / world;
    int end = width * (rank + 1) / world;
    switch (kind) {
    case UNEVEN:
        return (infer_range){first * first / width, end * end / width};
    case SOME_EMPTY: /* each odd rank takes the share of the one before it */
        if (rank % 2)
            return (infer_range){width * (rank - 1) / world, end};
        return (infer_range){first, rank == world - 1 ? end : first};
    case OVERLAPPING:
        return (infer_range){first, MIN(end + width / 3, width)};
    case ALL_WHOLE:
        return (infer_range){0, width};
    default:
        return (infer_range){first, end};
    }
}

static bool gather_once(rank_state *self, deal kind, int rows, int width) {
    infer_range held[MAX_RANKS] = {0};
    for (int rank = 0; rank < self->world; rank++)
        held[rank] = dealt(kind, rank, self->world, width);
    infer_range own = held[self->rank];
    int own_width = own.end - own.first;
    gather_args args = {
        .in = {own_width > 0 ? self->in + 1 : NULL, own_width, own_width + 3},
        .out = {self->out, width, width},
        .held = held,
    };
    int floats = 1 + rows * args.in.stride;
    for (int i = 1; i < floats; i++)
        self->host[i] = noise((uint32_t)self->rank, (i - 1) / args.in.stride,
                              own.first + (i - 1) % args.in.stride);
    if (!upload(self, self->in, floats) || !begin(self) ||
        !self->comm->all_gather(self->comm, &args, rows, &self->error) || !finish(self) ||
        !download(self, self->out, (size_t)rows * width))
        return false;
    uint32_t supplier = 0;
    for (int channel = 0; channel < width; channel++) {
        while (held[supplier].end <= channel)
            supplier++;
        for (int row = 0; row < rows; row++)
            if (!expect(self, row * width + channel, noise(supplier, row, channel), 0))
                return false;
    }
    return true;
}

static bool gather_deals(rank_state *self) {
    for (deal kind = EVEN; kind < DEALS; kind++)
        if (!gather_once(self, kind, 1, 5) || !gather_once(self, kind, GATHER_ROWS, 96) ||
            !gather_once(self, kind, GATHER_ROWS, 3001))
            return false;
    return true;
}

/* Each round reduces its own stretch and gathers a float from each rank's copy of the result. */
static bool call_back_to_back(rank_state *self) {
    int world = self->world;
    int stretch = FLOATS / self->suite->rounds;
    if (stretch < world)
        return FAIL(&self->error, INFER_ERROR_ARGUMENT, "too many rounds for %d ranks", world);
    infer_range held[MAX_RANKS];
    for (int rank = 0; rank < world; rank++)
        held[rank] = (infer_range){rank, rank + 1};
    for (int i = 0; i < FLOATS; i++)
        self->host[i] = (float)(i + self->rank);
    if (!upload(self, self->in, FLOATS) || !begin(self))
        return false;
    int end = self->suite->rounds * stretch;
    for (int first = 0; first < end; first += stretch) {
        gather_args args = {
            {self->in + first + self->rank, 1, 1}, {self->out + first, world, world}, held};
        if (!all_reduce(self, self->in + first, stretch) ||
            !self->comm->all_gather(self->comm, &args, 1, &self->error))
            return false;
    }
    if (!finish(self))
        return false;
    for (int first = 0; first < end; first += stretch) {
        if (!download(self, self->out + first, world))
            return false;
        for (int rank = 0; rank < world; rank++)
            if (!expect(self, rank, world * (first + rank + (world - 1) / 2.0), 0))
                return false;
    }
    return true;
}

static bool is_cancelled(rank_state *self, bool ok) {
    if (ok)
        return FAIL(&self->error, INFER_ERROR_DEVICE, "a collective outlived an abort");
    return self->error.status == INFER_CANCELLED;
}

/* The last rank never joins. Its pause lets the others start to wait, but any order must work. */
static bool abort_while_others_wait(rank_state *self) {
    if (self->rank == self->world - 1) {
        nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
        self->backend->abort(self->group);
    } else if (!is_cancelled(self, upload(self, self->in, FLOATS) && begin(self) &&
                                       all_reduce(self, self->in, 16) && finish(self))) {
        return false;
    }
    return is_cancelled(self, all_reduce(self, self->in, FLOATS));
}

/* Words that a transport might take for its own flags. */
static uint32_t awkward_word(int index) {
    static const uint32_t words[] = {UINT32_MAX, 1, INT32_MAX, 1U << 31, 0, UINT32_MAX - 1, 7};
    return words[index % (int)COUNT_OF(words)];
}

static bool gather_integers(rank_state *self) {
    enum { WIDTH = 9, ROUNDS = 3 };
    infer_range held[MAX_RANKS];
    for (int rank = 0; rank < self->world; rank++)
        held[rank] = (infer_range){rank * WIDTH, (rank + 1) * WIDTH};
    int all = self->world * WIDTH;
    gather_args args = {{self->in, WIDTH, WIDTH}, {self->out, all, all}, held};
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < WIDTH; i++)
            self->host[i] = float_from_bits(awkward_word(self->rank * WIDTH + i + round));
        if (!upload(self, self->in, WIDTH) || !begin(self) ||
            !self->comm->all_gather(self->comm, &args, 1, &self->error) || !finish(self) ||
            !download(self, self->out, (size_t)all))
            return false;
        for (int i = 0; i < all; i++)
            if (float_to_bits(self->host[i]) != awkward_word(i + round))
                return FAIL(&self->error, INFER_ERROR_NUMERIC, "word %d has changed", i);
    }
    return true;
}

static void reduces_to_the_same_bits_everywhere(void **state) {
    run_ranks(*state, reduce_sizes);
}

static void calls_see_the_sum(void **state) {
    run_ranks(*state, reduce_add_and_norm);
}

static void gathers_any_deal(void **state) {
    run_ranks(*state, gather_deals);
}

static void gathers_every_bit(void **state) {
    run_ranks(*state, gather_integers);
}

static void keeps_calls_apart(void **state) {
    run_ranks(*state, call_back_to_back);
}

static void abort_releases_waiters(void **state) {
    run_ranks(*state, abort_while_others_wait);
}

int comm_suite_run(const comm_suite *suite) {
    void *state = (void *)suite;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(reduces_to_the_same_bits_everywhere, state),
        cmocka_unit_test_prestate(calls_see_the_sum, state),
        cmocka_unit_test_prestate(gathers_any_deal, state),
        cmocka_unit_test_prestate(gathers_every_bit, state),
        cmocka_unit_test_prestate(keeps_calls_apart, state),
        cmocka_unit_test_prestate(abort_releases_waiters, state),
    };
    return cmocka_run_group_tests_name(suite->name, tests, NULL, NULL);
}
