/* What this process may use of the machine.
 * `root` goes before the paths under /proc and /sys: "" for this machine's own. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* At least 1, within the affinity mask and the quota of each enclosing cgroup. */
int resources_cores(const char *root);

typedef struct {
    uint64_t hash;    /* equal for equal masks */
    bool is_one_core; /* though the machine has others */
} affinity;

affinity resources_affinity(const char *root);

/* The same for all processes under one running kernel. */
uint64_t resources_boot_id(const char *root);

/* Keeps the calling thread, and those that it starts, to one NUMA node, so that the memory they
 * touch first stays near them. It does so only if `members` can be dealt evenly to the nodes of the
 * affinity mask, and those have equally many of its CPUs. No thread is tied to a single core, which
 * another process might have chosen too. */
void resources_join_node(const char *root, int member, int members);
/* How many nodes that deals members to; 1 if it cannot. */
int resources_nodes(const char *root);

/* Bytes that can still be allocated and touched: within MemAvailable, the limit of each enclosing
 * cgroup, RLIMIT_DATA and RLIMIT_AS. File cache counts as free. */
uint64_t resources_free_bytes(const char *root);
/* The same, where processes share the machine and the cgroup, and this one gets `share` of them. */
uint64_t resources_free_share(const char *root, double share);

/* The processor's model name, or "CPU". */
void resources_cpu_name(const char *root, char *name, size_t size);
