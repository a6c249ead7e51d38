#include "machines/host.h"

#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/map.h"
#include "base/numbers.h"
#include "base/resources.h"

static const char version[] = INFER_VERSION;

static bool holds_this_code(const struct dl_phdr_info *object) {
    uintptr_t address = (uintptr_t)version - object->dlpi_addr;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_memsz)
            return true;
    }
    return false;
}

/* The build id is among the notes. */
static int hash_notes(struct dl_phdr_info *object, size_t size, void *result) {
    (void)size;
    if (!holds_this_code(object))
        return 0;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers
        const void *start = (const void *)(object->dlpi_addr + segment->p_vaddr);
        if (segment->p_type == PT_NOTE)
            *(uint64_t *)result += hash_bytes(start, segment->p_memsz);
    }
    return 1;
}

host_facts host_describe(void) {
    affinity allowed = resources_affinity("");
    host_facts facts = {.boot = resources_boot_id(""),
                        .cores = allowed.hash,
                        .host_cpus = (int32_t)sysconf(_SC_NPROCESSORS_ONLN),
                        .pinned = allowed.is_one_core};
    gethostname(facts.name, sizeof facts.name - 1);
    snprintf(facts.version, sizeof facts.version, "%s", version);
    dl_iterate_phdr(hash_notes, &facts.build);
    return facts;
}

bool host_read(host_facts *theirs, const void *data, size_t bytes, const host_facts *ours,
               infer_error *error) {
    *theirs = (host_facts){0};
    memcpy(theirs, data, MIN(bytes, sizeof *theirs));
    theirs->name[sizeof theirs->name - 1] = theirs->version[sizeof theirs->version - 1] = '\0';
    if (strcmp(theirs->version, ours->version) != 0)
        return FAIL(error, INFER_ERROR_UNSUPPORTED, "has version %s of infer, and %s has %s",
                    theirs->version, ours->name, ours->version);
    return (bytes == sizeof *theirs && theirs->build == ours->build) ||
           FAIL(error, INFER_ERROR_UNSUPPORTED, "has another build of infer than %s", ours->name);
}

bool host_is_same(const host_facts *a, const host_facts *b) {
    return a->boot == b->boot && strcmp(a->name, b->name) == 0;
}
