/* A rank's memory. Large blocks start on small pages, so that a KV pool costs only what is touched
 * of it. The parts that are filled with weights move to huge pages. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backend/cpu/device.h"

#define HUGE_PAGE (2 * MEBIBYTE)

typedef struct allocation {
    struct allocation *next;
    char *data;
    size_t bytes;
} allocation;

static bool is_mapped(size_t bytes) {
    return bytes >= HUGE_PAGE;
}

static void *obtain(size_t bytes) {
    void *data = NULL;
    if (!is_mapped(bytes))
        return posix_memalign(&data, DEVICE_ALIGNMENT, bytes) == 0 ? data : NULL;
    data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return NULL;
    madvise(data, bytes, MADV_NOHUGEPAGE);
    return data;
}

void *cpu_allocate(device *self, size_t bytes, infer_error *error) {
    cpu_device *owner = self;
    allocation *block = malloc(sizeof *block);
    void *data = block ? obtain(bytes) : NULL;
    if (!data) {
        free(block);
        error_set(error, INFER_ERROR_MEMORY, "out of memory: cannot allocate %zu MiB",
                  DIVIDE_UP(bytes, MEBIBYTE));
        return NULL;
    }
    *block = (allocation){owner->allocations, data, bytes};
    owner->allocations = block;
    return data;
}

void cpu_discard(void *data, size_t bytes) {
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), address = (uintptr_t)data;
    uintptr_t first = ROUND_UP(address, page), end = (address + bytes) / page * page;
    if (first < end)
        madvise((char *)data + (first - address), end - first, MADV_DONTNEED);
}

typedef struct {
    const state_array *arrays;
    state_copy copy;
} copy_job;

static void copy_array(const void *context, int index, int thread) {
    (void)thread;
    const copy_job *job = context;
    state_array array = job->arrays[index];
    memcpy(array.data + (size_t)job->copy.to * array.floats,
           array.data + (size_t)job->copy.from * array.floats, array.floats * sizeof(float));
}

bool cpu_copy_state(device *self, const state_array *arrays, int count, state_copy copy,
                    infer_error *error) {
    const cpu_device *owner = self;
    pool_run(owner->workers, copy_array, &(copy_job){arrays, copy}, count);
    return cpu_still_running(owner->group, error);
}

void cpu_free_all(cpu_device *self) {
    while (self->allocations) {
        allocation *block = self->allocations;
        self->allocations = block->next;
        if (is_mapped(block->bytes))
            munmap(block->data, block->bytes);
        else
            free(block->data);
        free(block);
    }
}

void cpu_prefer_huge_pages(const cpu_device *self, const void *data, size_t bytes) {
    uintptr_t address = (uintptr_t)data;
    for (const allocation *block = self->allocations; block; block = block->next) {
        uintptr_t base = (uintptr_t)block->data;
        if (!is_mapped(block->bytes) || address - base >= block->bytes)
            continue;
        /* Rounded outwards, so that small matrices in one block share huge pages. */
        uintptr_t first = MAX(base, address / HUGE_PAGE * HUGE_PAGE);
        uintptr_t end = MIN(base + block->bytes, ROUND_UP(address + bytes, HUGE_PAGE));
        madvise(block->data + (first - base), end - first, MADV_HUGEPAGE);
        return;
    }
}
