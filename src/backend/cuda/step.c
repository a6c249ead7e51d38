#include "step.h"

#include <nvtx3/nvToolsExt.h>

#include "backend/batch.h"
#include "graph.h"

/* ---- The batch, which is uploaded to addresses that never change ---- */

static void copy_values(int32_t *to, const int32_t *from, int count) {
    if (count > 0)
        memcpy(to, from, (size_t)count * sizeof *from);
}

static void copy_arrays(int32_t *pinned, batch_layout at, const batch *step) {
    copy_values(pinned + at.tokens, step->tokens, step->rows);
    copy_values(pinned + at.positions, step->positions, step->rows);
    copy_values(pinned + at.row_sequences, step->row_sequences, step->rows);
    copy_values(pinned + at.sequence_starts, step->sequence_starts, step->sequences + 1);
    copy_values(pinned + at.state_slots, step->state_slots, step->sequences);
    for (int sequence = 0; sequence < step->sequences; sequence++)
        ((draft_span *)(pinned + at.draft_spans))[sequence] = batch_draft_span(step, sequence);
    copy_values(pinned + at.table_starts, step->table_starts, step->sequences * step->tables);
    copy_values(pinned + at.pages, step->pages, step->page_words);
    copy_values(pinned + at.output_rows, step->output_rows, step->outputs);
    if (step->sampling)
        memcpy(pinned + at.sampling, step->sampling,
               (size_t)step->outputs * sizeof *step->sampling);
}

/* Each added row is a sequence and an output, at position -1. Sequences of no rows make up for the
 * drafts, so that one graph serves however the rows are dealt. */
static void add_padding(int32_t *pinned, batch_layout at, const batch *step, int rows) {
    for (int sequence = step->sequences, row = step->rows; sequence < rows; sequence++) {
        if (row < rows) {
            pinned[at.tokens + row] = 0;
            pinned[at.positions + row] = -1;
            pinned[at.row_sequences + row] = sequence;
            pinned[at.output_rows + row] = row;
            ((sampling_params *)(pinned + at.sampling))[row++] = GREEDY;
        }
        pinned[at.sequence_starts + sequence + 1] = row;
        pinned[at.state_slots + sequence] = 0;
        ((draft_span *)(pinned + at.draft_spans))[sequence] = (draft_span){0};
        for (int table = 0; table < step->tables; table++)
            pinned[at.table_starts + (size_t)(sequence * step->tables + table)] = 0;
    }
}

/* Lists the tiles of the sequences that decode, or of the others, and returns their number. */
static int list_tiles(const batch *step, bool decoding, query_tile *tiles) {
    int count = 0, height = decoding ? 1 : QUERY_TILE_ROWS;
    for (int sequence = 0; sequence < step->sequences; sequence++) {
        int end = step->sequence_starts[sequence + 1];
        if (batch_decodes(step, sequence) == decoding)
            for (int row = step->sequence_starts[sequence]; row < end; row += height)
                tiles[count++] = (query_tile){row, MIN(height, end - row)};
    }
    return count;
}

static bool has_drafts(const batch *step) {
    for (int sequence = 0; sequence < step->sequences; sequence++)
        if (step->sequence_starts[sequence + 1] - step->sequence_starts[sequence] > 1 &&
            batch_decodes(step, sequence))
            return true;
    return false;
}

static bool queue_copy(gpu_rank *self, const int32_t *pinned, size_t first, size_t count,
                       infer_error *error) {
    return count == 0 ||
           RANK_OK(cudaMemcpyAsync(self->device_batch + first, pinned + first,
                                   count * sizeof *pinned, cudaMemcpyHostToDevice, self->stream));
}

/* Queues the copy from `pinned`, and sets self->step. Unless `padded_rows` is 0, the batch
 * is padded to as many rows, sequences and outputs. */
static bool upload_batch(gpu_rank *self, const batch *step, int padded_rows, int32_t *pinned,
                         infer_error *error) {
    batch_header counts = largest_padded_batch(&self->limits);
    batch_layout at = batch_lay_out(counts);
    size_t start = tile_values(&self->limits);
    int32_t *arrays = pinned + start;
    copy_arrays(arrays, at, step);
    add_padding(arrays, at, step, padded_rows);
    size_t end = start + at.pages + (size_t)step->page_words;
    copy_values(arrays + at.lists, step->lists, step->list_words);

    counts.tables = step->tables;
    counts.rows = MAX(step->rows, padded_rows);
    counts.sequences = MAX(step->sequences, padded_rows);
    counts.outputs = MAX(step->outputs, padded_rows);
    batch padded = batch_view(counts, arrays, at);
    query_tile *tiles = (query_tile *)pinned;
    self->step.batch = batch_view(counts, self->device_batch + start, at);
    self->step.batch.needs = step->needs;
    self->step.tiles = (const query_tile *)self->device_batch;
    self->step.has_drafts = has_drafts(step);
    self->step.decode_tiles = list_tiles(&padded, true, tiles);
    self->step.prefill_tiles = list_tiles(&padded, false, tiles + self->step.decode_tiles);
    return queue_copy(self, pinned, 0, end, error) &&
           queue_copy(self, pinned, start + at.lists, (size_t)step->list_words, error);
}

/* ---- The step ---- */

/* The largest step that gets no more than the group's deadline. */
enum { USUAL_ROWS = 4096, USUAL_CONTEXT = 16384 };

static bool queue_task(gpu_rank *self, task work, infer_error *error) {
    buffer_append(&self->tasks, &work, sizeof work);
    return buffer_check(&self->tasks, error) && still_running(self, error);
}

bool flush_tasks(gpu_rank *self, infer_error *error) {
    const task *tasks = (const task *)self->tasks.data;
    int count = (int)(self->tasks.length / sizeof *tasks);
    if (count == 0)
        return true;
    nvtxRangePushA("step");
    bool launched = self->unpadded_rows ? replay_tasks(self, tasks, count, error)
                                        : launch_tasks(self, tasks, tasks + count, error);
    buffer_truncate(&self->tasks, 0);
    self->unpadded_rows = 0; /* what follows the sampled tokens is not in the graph */
    nvtxRangePop();
    return launched;
}

/* Scales a size that the caller worked out from its own batch up to the padded batch. */
static size_t with_padding(const gpu_rank *self, size_t size) {
    size_t rows = (size_t)self->unpadded_rows;
    return rows ? size / rows * (size_t)self->step.batch.rows : size;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the task writes to them
bool cuda_all_reduce(comm *handle, float *values, size_t count, bool may_be_bf16,
                     infer_error *error) {
    gpu_rank *self = (gpu_rank *)handle;
    return queue_task(self,
                      (task){TASK_ALL_REDUCE, .values = values, .count = with_padding(self, count),
                             .may_be_bf16 = may_be_bf16},
                      error);
}

bool cuda_all_gather(comm *handle, const gather_args *args, int rows, infer_error *error) {
    gpu_rank *self = (gpu_rank *)handle;
    int padded = (int)with_padding(self, (size_t)rows);
    return queue_task(self, (task){TASK_ALL_GATHER, .gather = *args, .rows = padded}, error);
}

/* The step that last used this buffer has been collected, or else finished. */
static step_buffer *next_step_buffer(gpu_rank *self) {
    return &self->step_buffers[self->posts % COUNT_OF(self->step_buffers)];
}

/* A larger step gets more time in proportion, and so does one that is queued behind it. */
static void allow_time(gpu_rank *self, const batch *step) {
    double pairs = 0;
    for (int row = 0; row < step->rows; row++)
        pairs += step->positions[row];
    next_step_buffer(self)->size = MAX((double)step->rows, pairs / USUAL_CONTEXT) / USUAL_ROWS;
    self->watch->deadline_scale = MAX(1, self->step_buffers[0].size + self->step_buffers[1].size);
}

bool cuda_begin(device *handle, const batch *step, infer_error *error) {
    gpu_rank *self = handle;
    allow_time(self, step);
    int rows = graph_rows(self, step);
    self->unpadded_rows = rows ? step->rows : 0;
    return upload_batch(self, step, rows, next_step_buffer(self)->batch, error);
}

bool cuda_run(device *handle, const call *calls, int count, infer_error *error) {
    return queue_task(handle, (task){TASK_CALLS, .calls = calls, .call_count = count}, error);
}

bool cuda_finish(device *handle, infer_error *error) {
    return flush_tasks(handle, error) && wait_for_stream(handle, error);
}

/* It is in no graph. The next batch's upload lies between it and the kernels that read state before
 * they wait for their predecessor. */
bool cuda_copy_state(device *handle, const state_array *arrays, int count, state_copy copy,
                     infer_error *error) {
    gpu_rank *self = handle;
    return still_running(self, error) && RANK_OK(gpu_copy_state(arrays, count, copy, self->stream));
}

bool cuda_post(device *handle, const int32_t *results, int count, infer_error *error) {
    gpu_rank *self = handle;
    step_buffer *slot = next_step_buffer(self);
    self->posts++;
    return flush_tasks(self, error) &&
           (count == 0 ||
            RANK_OK(cudaMemcpyAsync(slot->results, results, (size_t)count * sizeof *results,
                                    cudaMemcpyDeviceToHost, self->stream))) &&
           RANK_OK(cudaEventRecord(slot->done, self->stream));
}

bool cuda_collect(device *handle, int32_t *results, int count, infer_error *error) {
    gpu_rank *self = handle;
    const step_buffer *slot =
        &self->step_buffers[self->collections++ % COUNT_OF(self->step_buffers)];
    if (!wait_for_event(self, slot->done, error))
        return false;
    if (count > 0)
        memcpy(results, slot->results, (size_t)count * sizeof *results);
    return true;
}

bool cuda_write(device *handle, void *to, const void *from, size_t bytes, infer_error *error) {
    return flush_tasks(handle, error) &&
           upload(handle, to, (byte_rows){from, bytes, bytes}, bytes, error);
}

bool cuda_read(device *handle, void *to, const void *from, size_t bytes, infer_error *error) {
    return flush_tasks(handle, error) && download(handle, to, from, bytes, error);
}
