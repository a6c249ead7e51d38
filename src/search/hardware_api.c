#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "engine/setup.h"
#include "search/hardware_file.h"
#include "search/here.h"

static const infer_hardware_options DEFAULT_OPTIONS = {.size = sizeof(infer_hardware_options)};

void infer_hardware_options_init(infer_hardware_options *options, size_t size) {
    sized_init(options, size, &DEFAULT_OPTIONS);
}

/* A mistyped path should be reported as one, and not as a card. */
static bool is_path(const char *name) {
    const char *dot = strrchr(name, '.');
    return strchr(name, '/') || file_is_regular(name) ||
           (dot &&
            (!strcasecmp(dot, ".yaml") || !strcasecmp(dot, ".yml") || !strcasecmp(dot, ".json")));
}

static bool read_spec(infer_hardware *self, const infer_hardware_options *o, infer_error *error) {
    hardware_spec *spec = &self->spec;
    infer_engine_options engine;
    if (!setup_read_options(&engine, o->engine, error))
        return false;
    if (o->name && o->text)
        return FAIL(error, INFER_ERROR_ARGUMENT, "give hardware by name or as text, not both");
    self->info.is_here = !o->text && (!o->name || strcasecmp(o->name, HERE) == 0);
    if (self->info.is_here)
        return hardware_find_here(spec, &self->memory, MAX(o->machines, 1), &engine, o->untimed,
                                  error);
    if (o->name && !is_path(o->name))
        return hardware_read_cards(spec, &self->memory, o->name, error);
    bool ok = o->name ? hardware_read_file(spec, &self->memory, o->name, error)
                      : hardware_read_text(spec, &self->memory, "hardware", o->text,
                                           strlen(o->text), error);
    return ok && hardware_fill_in_here(spec, &self->memory, &engine, o->untimed, error);
}

static bool keep_machines(hardware_spec *spec, int count, infer_error *error) {
    if (count < 0 || count > spec->machine_count)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "%d machines were asked for, and the hardware has %d", count,
                    spec->machine_count);
    spec->spans_all = count > 0;
    spec->machine_count = count ? count : spec->machine_count;
    spec->device_count = spec->machines[spec->machine_count - 1].devices.end;
    return true;
}

static const char *written_by(void (*write)(const hardware_spec *, buffer *), infer_hardware *self,
                              infer_error *error) {
    buffer text = {0};
    write(&self->spec, &text);
    const char *kept = buffer_check(&text, error)
                           ? arena_copy(&self->memory, text.data, text.length, error)
                           : NULL;
    buffer_free(&text);
    return kept;
}

static bool describe(infer_hardware *self, infer_error *error) {
    const hardware_spec *spec = &self->spec;
    infer_hardware_info *info = &self->info;
    infer_hardware_device *devices =
        ARENA_NEW(&self->memory, infer_hardware_device, (size_t)spec->device_count, error);
    for (int machine = 0; devices && machine < spec->machine_count; machine++) {
        infer_range own = spec->machines[machine].devices;
        for (int i = own.first; i < own.end; i++)
            devices[i] = (infer_hardware_device){spec->devices[i].name, machine,
                                                 spec->devices[i].cores, spec->devices[i].memory};
    }
    info->on_gpu = hardware_has_gpus(spec);
    info->machines = spec->machine_count;
    info->device_count = spec->device_count;
    info->devices = devices;
    info->summary = devices ? written_by(hardware_summarize, self, error) : NULL;
    info->yaml = info->summary ? written_by(hardware_write, self, error) : NULL;
    return info->yaml;
}

infer_status infer_hardware_open(const infer_hardware_options *options, infer_hardware **hardware,
                                 infer_error *error) {
    infer_hardware_options chosen = DEFAULT_OPTIONS;
    infer_hardware *self = calloc(1, sizeof *self);
    bool ok = (self || FAIL_MEMORY(error)) && sized_read(&chosen, options, error) &&
              read_spec(self, &chosen, error) &&
              keep_machines(&self->spec, chosen.machines, error) && describe(self, error);
    if (!ok)
        infer_hardware_close(self);
    *hardware = ok ? self : NULL;
    return status_of(ok, error);
}

void infer_hardware_close(infer_hardware *hardware) {
    if (hardware)
        arena_free(&hardware->memory);
    free(hardware);
}

const infer_hardware_info *infer_hardware_describe(const infer_hardware *hardware) {
    return &hardware->info;
}

infer_status infer_hardware_place(const infer_hardware *hardware, int ranks,
                                  const infer_engine_options *options, int *devices,
                                  infer_error *error) {
    infer_engine_options engine;
    rank_place places[INFER_MAX_RANKS];
    if (!setup_read_options(&engine, options, error) ||
        !hardware_place(&hardware->spec, ranks, &engine, places, error))
        return error->status;
    for (int rank = 0; rank < ranks; rank++)
        devices[rank] = (int)(places[rank].device - hardware->spec.devices);
    return INFER_OK;
}
