#include "runtime/sources.h"

#include <string.h>

#include "base/numbers.h"
#include "base/strings.h"
#include "readers/formats.h"
#include "readers/module.h"

weight_source *sources_random(const program *p, arena *memory, infer_error *error) {
    weight_source *sources = ARENA_NEW(memory, weight_source, (size_t)p->weight_count, error);
    for (weight_id id = 0; sources && id < p->weight_count; id++) {
        const weight *w = &p->weights[id];
        sources[id] = (weight_source){w->format, .tied = w->tied_to != NONE,
                                      .index_class = w->format.indexed_blocks};
    }
    return sources;
}

/* Either of a tied pair stands in for the other, as savers keep only one. */
static weight_id choose_owner(const tensor_finder *f, weight_id id) {
    const program *p = f->program;
    const weight *w = &p->weights[id];
    if (module_is_stored(f, &w->published) || module_is_stored(f, &w->other))
        return id;
    for (weight_id twin = 0; twin < p->weight_count; twin++)
        if ((p->weights[twin].tied_to == id || w->tied_to == twin) &&
            module_is_stored(f, &p->weights[twin].published))
            return twin;
    return id;
}

static bool find_source(const tensor_finder *f, const weight *w, weight_source *source) {
    bool renamed = !module_is_stored(f, &w->published) && module_is_stored(f, &w->other);
    int experts = weight_blocks(f->program, w);
    source->readers = ARENA_NEW(f->memory, const reader *, (size_t)experts, f->error);
    for (int expert = 0; source->readers && expert < experts; expert++) {
        const reader *found = module_open(f, w, renamed ? &w->other : &w->published, expert);
        if (!found)
            return false;
        source->readers[expert] = found;
        source->format = expert == 0
                             ? found->format
                             : format_covering(source->format, found->format, found->columns);
    }
    /* MLA's kernels take only plain matrices. */
    if (weight_is_by_head(f->program, w) && !format_is_plain(source->format))
        source->format = plain_format(DTYPE_F32);
    return source->readers;
}

/* ---- Indices ---- */

static bool same_indices(const reader *a, const reader *b) {
    bool same =
        a->columns == b->columns && !format_is_plain(a->format) && !format_is_plain(b->format);
    for (int column = 0; same && column < a->columns; column++)
        same = reader_block_of(a, column) == reader_block_of(b, column);
    a->visit_pages(a, (infer_range){0, 1}, (infer_range){0, a->columns}, safetensors_release);
    b->visit_pages(b, (infer_range){0, 1}, (infer_range){0, b->columns}, safetensors_release);
    return same;
}

/* Only neighbours are ever held as one matrix. */
static void classify_indices(const program *p, weight_source *sources) {
    for (weight_id id = 0, last = NONE; id < p->weight_count; id++) {
        sources[id].index_class = 0;
        if (!sources[id].readers || !sources[id].format.indexed_blocks)
            continue;
        int experts = weight_blocks(p, &p->weights[id]);
        bool same = last != NONE && experts == weight_blocks(p, &p->weights[last]);
        for (int expert = 0; same && expert < experts; expert++)
            same = same_indices(sources[last].readers[expert], sources[id].readers[expert]);
        sources[id].index_class = same ? sources[last].index_class : id + 1;
        last = id;
    }
}

/* ---- Ties ---- */

static bool same_bytes(const char *a, const char *b, size_t total) {
    bool same = true;
    for (size_t done = 0; same && a != b && done < total; done += MEBIBYTE) {
        size_t bytes = MIN(MEBIBYTE, total - done);
        same = memcmp(a + done, b + done, bytes) == 0;
        safetensors_release(a + done, bytes);
        safetensors_release(b + done, bytes);
    }
    return same;
}

/* A quantized copy differs from its original, as it should. */
static bool check_tie(const program *p, const weight *w, const reader *copy, const reader *original,
                      const infer_callbacks *callbacks) {
    if (!format_is_plain(copy->format) || !format_is_plain(original->format))
        return false;
    size_t bytes = (size_t)p->axes[w->rows].channels * original->in_place.stride;
    if (formats_equal(copy->format, original->format) &&
        same_bytes(copy->in_place.data, original->in_place.data, bytes))
        return true;
    log_line(callbacks, INFER_LOG_WARNING,
             "config.json ties %s to %s, but they differ; using each as stored",
             w->published.tensor, p->weights[w->tied_to].published.tensor);
    return false;
}

/* ---- Tensors that are left over ---- */

/* Old savers kept RoPE tables, which we compute; `mtp` layers are for speculative decoding. */
static bool is_known_extra(const program *p, const tensor *extra) {
    const char *name = extra->name;
    for (int i = 0; i < p->unused_count; i++)
        if (starts_with(name, p->unused[i]))
            return true;
    return strstr(name, "rotary_emb.") || starts_with(name, "mtp.") ||
           tensor_is_activation_scale(extra);
}

/* AutoGPTQ gave every module a bias of zeros. Without any other bias, the answer would change. */
static bool check_unused(const tensor_finder *f, const infer_callbacks *callbacks) {
    const tensor *first = NULL;
    int count = 0;
    for (int i = f->files->tensor_count; i-- > 0;) {
        const tensor *each = f->files->tensors[i];
        if (f->uses[i] == TENSOR_BIAS_OF_USED && !tensor_is_all_zeros(each))
            return FAIL(f->error, INFER_ERROR_UNSUPPORTED,
                        "%s: tensor %s is not all zeros, but config.json gives its module no bias; "
                        "correct the config, or remove the tensor",
                        each->path, each->name);
        if (f->uses[i] == TENSOR_UNUSED && !is_known_extra(f->program, each)) {
            first = each;
            count++;
        }
    }
    if (first)
        log_line(callbacks, INFER_LOG_WARNING,
                 "%s: config.json does not explain tensor %s; %d in all %s unused", first->path,
                 first->name, count, count == 1 ? "is" : "are");
    return true;
}

/* Otherwise the config is another checkpoint's, and the plan's sizes are far off. A stale file
 * beside config.json is let be, as transformers does not read it. */
static bool check_any_is_quantized(const tensor_finder *f) {
    const quantization *declared = f->quantization;
    if (!declared->in_config || declared->group_count == 0)
        return true;
    for (int i = 0; i < f->files->tensor_count; i++)
        if (f->uses[i] == TENSOR_USED && !f->files->tensors[i]->is_float)
            return true;
    return FAIL(f->error, INFER_ERROR_FILE,
                "%s names the quantization %s, but none of the model's weights is quantized; if "
                "they have been "
                "dequantized, remove that section",
                declared->path, declared->label);
}

static bool find_all(const tensor_finder *f, weight_source *sources,
                     const infer_callbacks *callbacks) {
    const program *p = f->program;
    for (weight_id id = 0; id < p->weight_count; id++) {
        const weight *w = &p->weights[id];
        if (w->kind == WEIGHT_CONSTANT)
            continue;
        weight_id owner = choose_owner(f, id);
        if (!find_source(f, &p->weights[owner], &sources[id]))
            return false;
        if (w->quantized_at_load)
            sources[id].format = w->format;
        if (w->tied_to != NONE)
            sources[id].tied =
                owner == w->tied_to || choose_owner(f, w->tied_to) == id ||
                check_tie(p, w, sources[id].readers[0], sources[w->tied_to].readers[0], callbacks);
    }
    classify_indices(p, sources);
    return check_any_is_quantized(f) && check_unused(f, callbacks);
}

weight_source *sources_find(const program *p, const quantization *declared, const checkpoint *files,
                            arena *memory, const infer_callbacks *callbacks, infer_error *error) {
    weight_source *sources = sources_random(p, memory, error);
    name_search search = {declared->path, .error = error};
    tensor_use *uses = ARENA_NEW(memory, tensor_use, (size_t)files->tensor_count, error);
    tensor_finder f = {p, declared, files, uses, &search, memory, .error = error};
    bool ok = sources && uses && find_all(&f, sources, callbacks);
    arena_free(&search.memory);
    return ok ? sources : NULL;
}
