/* Fills matrices in parallel, panel by panel. */
#include "backend/cpu/device.h"
#include "cpu/formats.h"

matrix cpu_choose_format(int rows, int columns, weight_format stored, matrix_use use) {
    return cpu_matrix(rows, columns, use == USE_EXACT ? plain_format(DTYPE_F32) : stored);
}

size_t cpu_matrix_bytes(const matrix *shape) {
    return CPU_FORMATS[shape->layout].bytes(shape);
}

typedef struct {
    const matrix *to;
    infer_range rows;
    const weight_view *source;
    random_block random;
} fill_job;

static infer_range rows_of_task(const fill_job *job, int task) {
    int first = (job->rows.first / PANEL_ROWS + task) * PANEL_ROWS;
    return (infer_range){MAX(first, job->rows.first), MIN(first + PANEL_ROWS, job->rows.end)};
}

static void load_panel(const cpu_device *self, const void *args, int task) {
    (void)self;
    const fill_job *job = args;
    infer_range rows = rows_of_task(job, task);
    weight_view from = view_from(*job->source, rows.first - job->rows.first, 0);
    CPU_FORMATS[job->to->layout].pack(job->to, rows, (infer_range){0, job->to->columns}, &from);
}

static void randomize_panel(const cpu_device *self, const void *args, int task) {
    (void)self;
    const fill_job *job = args;
    infer_range rows = rows_of_task(job, task);
    random_block block = job->random;
    block.first_row += rows.first - job->rows.first;
    pack_random_rows(job->to, rows, block);
}

static bool fill(const cpu_device *self, row_function *fill_panel, const fill_job *job,
                 infer_error *error) {
    if (job->rows.first < job->rows.end && job->to->columns > 0) {
        if (job->rows.first == 0)
            cpu_prefer_huge_pages(self, job->to->data, cpu_matrix_bytes(job->to));
        int panels = DIVIDE_UP(job->rows.end, PANEL_ROWS) - job->rows.first / PANEL_ROWS;
        cpu_each_row(self, fill_panel, job, panels, PANEL_ROWS * job->to->columns);
    }
    return cpu_still_running(self->group, error);
}

bool cpu_load_rows(device *self, const matrix *to, infer_range rows, const weight_view *from,
                   infer_error *error) {
    return fill(self, load_panel, &(fill_job){.to = to, .rows = rows, .source = from}, error);
}

bool cpu_randomize_rows(device *self, const matrix *to, infer_range rows, random_block from,
                        infer_error *error) {
    return fill(self, randomize_panel, &(fill_job){.to = to, .rows = rows, .random = from}, error);
}
