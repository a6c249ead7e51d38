/* Prints this machine's best read bandwidth and float32 FMA rate, as JSON. It runs one thread on
 * each CPU of its affinity mask. Build it with -O2 -march=native -ffp-contract=fast -pthread. */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <time.h>

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

/* Far more than any cache holds: this much for each thread, within the two bounds in all. */
#define THREAD_BYTES ((size_t)512 << 20)
#define LEAST_BYTES ((size_t)1 << 30)
#define MOST_BYTES ((size_t)4 << 30)
#define HUGE_PAGE_BYTES ((size_t)2 << 20)

enum { READ_TRIALS = 7, FMA_TRIALS = 25, MOST_STREAMS = 8, STRIDE = 4 };
/* Enough independent sums to hide an FMA's latency, and few enough for 16 registers. */
enum { SUMS = 12, FMA_ROUNDS = 1 << 23 };

typedef struct {
    pthread_barrier_t barrier;
    size_t bytes; /* of each thread */
} team;

typedef struct {
    pthread_t thread;
    team *team;
    int cpu;
    double read_seconds, fma_seconds; /* of the fastest trials, until the slowest thread ended */
    volatile float kept;              /* so that the work is not optimised away */
} worker;

/* Waits for all threads, and gives the time. */
static double sync_threads(team *all) {
    pthread_barrier_wait(&all->barrier);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Unrolled, so that the caller's sums can stay in registers. */
static inline float total_of(const vector *sums, int count) {
    vector lanes = {0};
#pragma GCC unroll SUMS
    for (int i = 0; i < count; i++)
        lanes += sums[i];
    float total = 0;
    for (size_t lane = 0; lane < sizeof lanes / sizeof(float); lane++)
        total += lanes[lane];
    return total;
}

/* Prefetchers follow each stream apart, so several can be faster than one. */
static float read_streams(const vector *data, size_t count, size_t streams) {
    vector sums[STRIDE] = {0};
    size_t length = count / streams;
    for (const vector *head = data; head < data + length; head += STRIDE)
        for (size_t stream = 0; stream < streams; stream++)
#pragma GCC unroll STRIDE
            for (size_t i = 0; i < STRIDE; i++)
                sums[i] += head[stream * length + i];
    return total_of(sums, STRIDE);
}

static float multiply_and_add(float seed) {
    static const float decay = 0.75F;
    vector sums[SUMS];
    for (int i = 0; i < SUMS; i++)
        sums[i] = (vector){0} + (seed + (float)i);
    for (int round = 0; round < FMA_ROUNDS; round++)
#pragma GCC unroll SUMS
        for (int i = 0; i < SUMS; i++)
            sums[i] = sums[i] * decay + 1;
    return total_of(sums, SUMS);
}

static void keep_least(double *least, double seconds) {
    if (*least == 0 || seconds < *least)
        *least = seconds;
}

/* Two barriers, so that a thread that leaves the first one late does not shorten its trial. */
static double start_trial(team *all) {
    double start = sync_threads(all);
    sync_threads(all);
    return start;
}

/* The thread touches its memory first, which puts it on the thread's NUMA node. */
static void time_reads(worker *self, int page_advice) {
    size_t bytes = self->team->bytes;
    vector *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        err(EXIT_FAILURE, "cannot allocate %zu bytes", bytes);
    madvise(data, bytes, page_advice);
    memset(data, '?', bytes); /* which makes floats of an ordinary size */
    for (int trial = 0; trial < READ_TRIALS; trial++) {
        for (size_t streams = 1; streams <= MOST_STREAMS; streams *= 2) {
            double start = start_trial(self->team);
            self->kept = read_streams(data, bytes / sizeof(vector), streams);
            keep_least(&self->read_seconds, sync_threads(self->team) - start);
        }
    }
    munmap(data, bytes);
}

static void *work(void *context) {
    worker *self = context;
    cpu_set_t own;
    CPU_ZERO(&own);
    CPU_SET(self->cpu, &own);
    if (sched_setaffinity(0, sizeof own, &own) != 0)
        err(EXIT_FAILURE, "cannot run on CPU %d", self->cpu);
    time_reads(self, MADV_HUGEPAGE);
    time_reads(self, MADV_NOHUGEPAGE);
    for (int trial = 0; trial < FMA_TRIALS; trial++) {
        double start = start_trial(self->team);
        self->kept = multiply_and_add(self->kept);
        keep_least(&self->fma_seconds, sync_threads(self->team) - start);
    }
    return NULL;
}

int main(void) {
    static worker workers[CPU_SETSIZE];
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        err(EXIT_FAILURE, "cannot read the affinity mask");
    size_t threads = (size_t)CPU_COUNT(&allowed);
    size_t bytes = MIN(MAX(threads * THREAD_BYTES, LEAST_BYTES), MOST_BYTES);
    team all = {.bytes = bytes / threads / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES};
    pthread_barrier_init(&all.barrier, NULL, (unsigned)threads);
    worker *next = workers;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        *next = (worker){.team = &all, .cpu = cpu};
        if (pthread_create(&next->thread, NULL, work, next) != 0)
            errx(EXIT_FAILURE, "cannot start a thread");
        next++;
    }
    for (size_t i = 0; i < threads; i++)
        pthread_join(workers[i].thread, NULL);
    double flops = 2.0 * SUMS * FMA_ROUNDS * VECTOR_BYTES / sizeof(float);
    printf("{\"bytes_per_s\": %.4g, \"flops_per_s\": %.4g, \"vector_bits\": %d}\n",
           (double)(threads * all.bytes) / workers[0].read_seconds,
           (double)threads * flops / workers[0].fma_seconds, 8 * VECTOR_BYTES);
    return EXIT_SUCCESS;
}
