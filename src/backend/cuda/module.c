#include "backend/cuda_loader/module.h"

#include "step.h"
#include "transfer.h"

static const backend cuda = {
    .name = "cuda",
    .default_step_tokens = 2048,
    .mixed_step_tokens = 512,
    .queues_work = true,
    .open = cuda_open,
    .describe = cuda_describe,
    .abort = cuda_abort,
    .give_up = cuda_give_up,
    .close = cuda_close,
    .workspace_bytes = cuda_workspace_bytes,
    .attach = cuda_attach,
    .connect = cuda_connect,
    .detach = cuda_detach,
    .allocate = cuda_allocate,
    .write = cuda_write,
    .read = cuda_read,
    .matrix_type = cuda_matrix_type,
    .matrix_bytes = cuda_matrix_bytes,
    .load_rows = cuda_load_rows,
    .randomize_rows = cuda_randomize_rows,
    .begin = cuda_begin,
    .run = cuda_run,
    .finish = cuda_finish,
    .post = cuda_post,
    .collect = cuda_collect,
};

const backend *infer_cuda_backend(infer_error *error) {
    return any_gpu_is_usable(error) ? &cuda : NULL;
}
