#include "runtime/sources.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/numbers.h"

enum { MAX_NAME_BYTES = 256 };

weight_source *sources_random(const program *p, dtype type, arena *memory, infer_error *error) {
    weight_source *sources = ARENA_NEW(memory, weight_source, (size_t)p->weight_count, error);
    for (weight_id id = 0; sources && id < p->weight_count; id++)
        sources[id] = (weight_source){plain_format(type), .tied = p->weights[id].tied_to != NONE};
    return sources;
}

static bool has_shape(const tensor *found, const shape *wanted) {
    bool same = found->dimensions == wanted->count;
    for (int i = 0; same && i < wanted->count; i++)
        same = found->sizes[i] == wanted->sizes[i];
    return same;
}

static bool check_tensor(const tensor *found, const shape *wanted, infer_error *error) {
    if (!found->is_float)
        return FAIL(error, INFER_ERROR_UNSUPPORTED,
                    "%s: tensor %s is %s, and only BF16, F16 and F32 are supported", found->path,
                    found->name, found->type_name);
    if (has_shape(found, wanted))
        return true;
    buffer shapes = {0};
    for (int i = 0; i < found->dimensions; i++)
        buffer_format(&shapes, "%s%" PRId64, i ? ", " : "", found->sizes[i]);
    buffer_append_text(&shapes, "], but config.json implies [");
    for (int i = 0; i < wanted->count; i++)
        buffer_format(&shapes, "%s%d", i ? ", " : "", wanted->sizes[i]);
    if (buffer_check(&shapes, error))
        error_set(error, INFER_ERROR_FILE, "%s: tensor %s has the shape [%s]", found->path,
                  found->name, shapes.data);
    buffer_free(&shapes);
    return false;
}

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

typedef struct {
    const program *program;
    const checkpoint *files;
    bool *used; /* [tensors] */
    arena *memory;
    infer_error *error;
} finder;

typedef struct {
    char text[MAX_NAME_BYTES];
} tensor_name;

static tensor_name name_of(const tensor_ref *where, int block) {
    tensor_name name;
    const char *star = strchr(where->tensor, '*');
    if (star)
        snprintf(name.text, sizeof name.text, "%.*s%d%s", (int)(star - where->tensor),
                 where->tensor, block, star + 1);
    else
        snprintf(name.text, sizeof name.text, "%s", where->tensor);
    return name;
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static int find_tensor(const finder *f, const char *name) {
    const program *p = f->program;
    int index = checkpoint_find(f->files, name);
    for (int i = 0; index == MAP_ABSENT && i < p->alias_count; i++) {
        if (!starts_with(name, p->aliases[i].published))
            continue;
        tensor_name other;
        snprintf(other.text, sizeof other.text, "%s%s", p->aliases[i].other,
                 name + strlen(p->aliases[i].published));
        index = checkpoint_find(f->files, other.text);
    }
    return index;
}

static bool is_stored(const finder *f, const tensor_ref *where) {
    return where->tensor && find_tensor(f, name_of(where, 0).text) != MAP_ABSENT;
}

/* Either of a tied pair stands in for the other, as savers keep only one. */
static const tensor_ref *choose_tensor(const finder *f, weight_id id) {
    const program *p = f->program;
    const weight *w = &p->weights[id];
    if (is_stored(f, &w->published))
        return &w->published;
    if (is_stored(f, &w->other))
        return &w->other;
    for (weight_id twin = 0; twin < p->weight_count; twin++)
        if ((p->weights[twin].tied_to == id || w->tied_to == twin) &&
            is_stored(f, &p->weights[twin].published))
            return &p->weights[twin].published;
    return &w->published;
}

static const tensor *take_tensor(const finder *f, const tensor_ref *where, int block) {
    tensor_name name = name_of(where, block);
    int index = find_tensor(f, name.text);
    if (index == MAP_ABSENT) {
        error_set(f->error, INFER_ERROR_FILE, "%s has no tensor %s, which config.json implies",
                  f->files->path, name.text);
        return NULL;
    }
    f->used[index] = true;
    const tensor *found = f->files->tensors[index];
    return check_tensor(found, &where->shape, f->error) ? found : NULL;
}

static bool find_source(const finder *f, weight_id id, weight_source *source) {
    const weight *w = &f->program->weights[id];
    const tensor_ref *where = choose_tensor(f, id);
    int blocks = weight_blocks(f->program, w);
    bool stacked = !strchr(where->tensor, '*');
    source->views = ARENA_NEW(f->memory, weight_view, (size_t)blocks, f->error);
    for (int block = 0; source->views && block < blocks; block++) {
        const tensor *found = take_tensor(f, where, block);
        if (!found)
            return false;
        size_t before = stacked ? found->bytes / (size_t)blocks * (size_t)block : 0;
        size_t row_bytes = dtype_bytes(found->type, (size_t)weight_columns(f->program, w));
        weight_view view = {plain_format(found->type),
                            {found->data + before, row_bytes},
                            .first_row = where->first_row};
        if (block > 0 && !formats_equal(view.format, source->format))
            return FAIL(f->error, INFER_ERROR_UNSUPPORTED,
                        "%s: tensor %s is %s, and the experts before it are %s", found->path,
                        found->name, found->type_name, dtype_name(source->format.element));
        source->format = view.format;
        source->views[block] = view;
    }
    return source->views;
}

static void check_tie(const program *p, weight_id id, weight_source *sources,
                      const infer_callbacks *callbacks) {
    const weight *w = &p->weights[id];
    const weight_source *original = &sources[w->tied_to];
    size_t bytes = (size_t)p->axes[w->rows].channels * original->views->elements.stride;
    sources[id].tied =
        formats_equal(sources[id].format, original->format) && format_is_plain(original->format) &&
        same_bytes(view_row(sources[id].views, 0), view_row(original->views, 0), bytes);
    if (!sources[id].tied)
        log_line(callbacks, INFER_LOG_WARNING,
                 "config.json ties %s to %s, but they differ; using each as stored",
                 w->published.tensor, p->weights[w->tied_to].published.tensor);
}

/* Old savers kept RoPE tables, which we compute; `mtp` layers are for speculative decoding. */
static bool is_known_extra(const program *p, const char *name) {
    for (int i = 0; i < p->unused_count; i++)
        if (starts_with(name, p->unused[i]))
            return true;
    return strstr(name, "rotary_emb.") || starts_with(name, "mtp.");
}

static void warn_of_unused(const finder *f, const infer_callbacks *callbacks) {
    const tensor *first = NULL;
    int count = 0;
    for (int i = f->files->tensor_count; i-- > 0;) {
        if (!f->used[i] && !is_known_extra(f->program, f->files->tensors[i]->name)) {
            first = f->files->tensors[i];
            count++;
        }
    }
    if (first)
        log_line(callbacks, INFER_LOG_WARNING,
                 "%s: config.json does not explain tensor %s; %d in all %s unused", first->path,
                 first->name, count, count == 1 ? "is" : "are");
}

weight_source *sources_find(const program *p, const checkpoint *files, arena *memory,
                            const infer_callbacks *callbacks, infer_error *error) {
    weight_source *sources = sources_random(p, DTYPE_F32, memory, error);
    finder f = {p, files, ARENA_NEW(memory, bool, (size_t)files->tensor_count, error), memory,
                error};
    if (!sources || !f.used)
        return NULL;
    for (weight_id id = 0; id < p->weight_count; id++) {
        const weight *w = &p->weights[id];
        if (w->kind == WEIGHT_CONSTANT)
            continue;
        if (!find_source(&f, id, &sources[id]))
            return NULL;
        if (w->tied_to != NONE)
            check_tie(p, id, sources, callbacks);
    }
    warn_of_unused(&f, callbacks);
    return sources;
}
