#include "engine/machines/fingerprint.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "engine/machines/machines.h"

/* A small model is read whole. Of a large one, the headers are, and so many samples of tensors. */
#define MOST_WHOLE_BYTES (32 * MEBIBYTE)
enum { MOST_SAMPLES = 1024, SAMPLE_BYTES = 4096 };

static uint64_t hash_with(uint64_t hash, const void *bytes, size_t length) {
    uint64_t pair[] = {hash, hash_bytes(bytes, length)};
    return hash_bytes(pair, sizeof pair);
}

static void add_text(buffer *out, const char *name, const char *text) {
    buffer_format(out, "%s%c%s%c", name, '\0', text, '\0');
}

static void add_number(buffer *out, const char *name, int number) {
    buffer_format(out, "%s%c%d%c", name, '\0', number, '\0');
}

static void add_hash(buffer *out, const char *kind, const char *name, uint64_t hash) {
    buffer_format(out, "%s%s%c" HASH_MARK "%" PRIx64 "%c", kind, name, '\0', hash, '\0');
}

static const char *on_or_off(bool on) {
    return on ? "on" : "off";
}

/* ---- The config ---- */

/* The order of an object's members does not count. */
static uint64_t hash_json(const json *node) {
    uint64_t hash = node->kind;
    if (node->kind == JSON_BOOL)
        return hash_with(hash, &node->boolean, sizeof node->boolean);
    if (node->kind == JSON_NUMBER)
        return hash_with(hash, &node->number, sizeof node->number);
    if (node->kind == JSON_STRING)
        return hash_with(hash, node->text, node->count);
    JSON_EACH (item, node) {
        uint64_t inner = hash_json(item);
        hash = item->key ? hash + hash_with(inner, item->key, item->key_length)
                         : hash_with(hash, &inner, sizeof inner);
    }
    return hash;
}

/* Of two equal keys, the last counts, here as in the map that compares them. */
static void add_config(buffer *out, const config *c) {
    JSON_EACH (item, c->outer ? c->outer : c->root) {
        add_hash(out, "config.json's ", item->key, hash_json(item));
    }
}

/* ---- The plan ---- */

static uint64_t hash_ranges(uint64_t hash, const infer_range *ranges, int ranks) {
    return ranges ? hash_with(hash, ranges, (size_t)ranks * sizeof *ranges) : hash;
}

static void add_plan(buffer *out, const infer_plan *plan) {
    const infer_plan_info *info = &plan->info;
    add_number(out, "the plan's tp", info->tp);
    add_number(out, "the plan's pp", info->pp);
    add_text(out, "deterministic mode", on_or_off(plan->deterministic));
    for (size_t i = 0; i < info->module_count; i++) {
        const infer_module_info *m = &info->modules[i];
        uint64_t hash = hash_bytes(m->action, strlen(m->action));
        for (const infer_part_info *part = m->parts; part < m->parts + m->part_count; part++)
            hash = hash_ranges(hash_ranges(hash, part->ranges, plan->plan.ranks),
                               part->expert_ranges, plan->plan.ranks);
        add_hash(out, "the plan for ", m->name, hash);
    }
    uint64_t cuts = 0;
    for (int i = 0; i < info->pp; i++)
        cuts = hash_ranges(cuts, &info->stages[i].layers, 1);
    add_hash(out, "the plan's ", "stages", cuts);
}

static void add_formats(buffer *out, const runtime_spec *spec) {
    uint64_t hash = 0;
    for (weight_id id = 0; id < spec->plan->program.weight_count; id++) {
        weight_format format = spec->sources[id].format;
        int facts[] = {(int)format.element, format.block,          (int)format.scale,
                       format.zeros,        format.indexed_blocks, spec->sources[id].tied};
        hash = hash_with(hash, facts, sizeof facts);
    }
    add_hash(out, "the weights' ", "formats or quantization", hash);
}

/* ---- The weight files ---- */

/* Through the mapping, each sample would bring in many pages around it. */
static bool hash_samples(const safetensors *file, int samples, uint64_t *hash, infer_error *error) {
    int descriptor = open(file->path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return file_fail("read", file->path, error);
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);
    bool ok = true;
    for (int i = 0; ok && i < samples; i++) {
        const tensor *t = &file->tensors[(int64_t)i * file->count / samples];
        char sample[SAMPLE_BYTES];
        size_t bytes = MIN(t->bytes, sizeof sample);
        off_t offset = t->data + (t->bytes - bytes) / 2 - (const char *)file->mapping;
        ssize_t got = pread(descriptor, sample, bytes, offset);
        ok = got >= 0 || file_fail("read", file->path, error);
        *hash = hash_with(*hash, sample, (size_t)MAX(got, 0));
    }
    close(descriptor);
    return ok;
}

static bool add_files(buffer *out, const checkpoint *files, infer_error *error) {
    size_t total = 0;
    for (int i = 0; i < files->file_count; i++)
        total += files->files[i].bytes;
    bool whole = total <= MOST_WHOLE_BYTES;
    for (const safetensors *file = files->files; file < files->files + files->file_count; file++) {
        size_t bytes =
            whole ? file->bytes : MIN(sizeof(uint64_t) + file->header_bytes, file->bytes);
        uint64_t hash = hash_with(file->bytes, file->mapping, bytes);
        safetensors_release(file->mapping, bytes);
        int samples = MIN(DIVIDE_UP(MOST_SAMPLES, files->file_count), file->count);
        if (!whole && !hash_samples(file, samples, &hash, error))
            return false;
        add_hash(out, "the weight file ", strrchr(file->path, '/') + 1, hash);
    }
    return true;
}

bool fingerprint_take(buffer *out, const setup *s, const infer_plan *plan, const checkpoint *files,
                      infer_error *error) {
    const infer_engine_options *o = &s->options;
    add_config(out, &plan->model->model.config);
    add_plan(out, plan);
    add_text(out, "the device", s->spec.backend->name);
    if (s->spec.backend == cpu_backend())
        add_text(out, "the CPU kernel set", machines_choose_kernels(o));
    else
        add_number(out, "the plan's allreduce_strategy", plan->info.oneshot + 2 * plan->info.nccl);
    add_text(out, "float32 mode", on_or_off(o->float32));
    add_text(out, "random weights", on_or_off(o->random_weights));
    if (!checkpoint_check_unchanged(files, error) ||
        (files->file_count > 0 && !add_files(out, files, error)))
        return false;
    add_formats(out, &s->spec);
    return buffer_check(out, error);
}
