#include "base/resources.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/map.h"
#include "base/numbers.h"
#include "base/strings.h"

#define UNLIMITED UINT64_MAX

enum { LINE_BYTES = 1024, KIBIBYTE = 1024, MAX_CPUS = 8192 };

typedef struct {
    cpu_set_t bits[MAX_CPUS / CPU_SETSIZE];
} cpu_mask;

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* Copies what follows `key` in the first line that starts with it; "" if there is none. */
static void read_field(const char *folder, const char *name, const char *key,
                       char value[LINE_BYTES]) {
    value[0] = '\0';
    FILE *file = open_in(folder, name);
    if (!file)
        return;
    char line[LINE_BYTES];
    while (!value[0] && fgets(line, sizeof line, file)) {
        if (!starts_with(line, key))
            continue;
        const char *rest = line + strlen(key);
        rest += strspn(rest, " \t:");
        snprintf(value, LINE_BYTES, "%.*s", (int)strcspn(rest, "\n"), rest);
    }
    fclose(file);
}

/* "max" and "-1", which cgroups use for no limit, give `otherwise` too. */
static uint64_t read_number(const char *folder, const char *name, const char *key,
                            uint64_t otherwise) {
    char value[LINE_BYTES];
    read_field(folder, name, key, value);
    return value[0] >= '0' && value[0] <= '9' ? strtoull(value, NULL, 10) : otherwise;
}

static uint64_t remaining(uint64_t limit, uint64_t used) {
    return limit > used ? limit - used : 0;
}

/* Finds this process's cgroup in lines like "4:cpu,cpuacct:/a/b". Version 2 names no controller. */
static bool find_cgroup(const char *root, const char *controller, char path[LINE_BYTES]) {
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file)
        return false;
    char line[LINE_BYTES];
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        while (rest && controllers && !found)
            found = strcmp(strsep(&controllers, ","), controller) == 0;
        if (found)
            snprintf(path, LINE_BYTES, "%s", strsep(&rest, "\n"));
    }
    fclose(file);
    return found;
}

/* The least of `allowance` from the process's cgroup up to the top. In a container only the top may
 * be there, and it is then the container's own. */
static uint64_t tightest(const char *root, const char *controller,
                         uint64_t (*allowance)(const char *folder)) {
    char path[LINE_BYTES];
    if (!find_cgroup(root, controller, path))
        return UNLIMITED;
    uint64_t least = UNLIMITED;
    for (;;) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controller, path);
        uint64_t allowed = allowance(folder);
        least = MIN(least, allowed);
        char *slash = strrchr(path, '/');
        if (!slash)
            return least;
        *slash = '\0';
    }
}

static uint64_t quota_cores(uint64_t quota, uint64_t period) {
    return quota > 0 && period > 0 ? DIVIDE_UP(quota, period) : UNLIMITED;
}

static uint64_t cores_v1(const char *folder) {
    return quota_cores(read_number(folder, "cpu.cfs_quota_us", "", 0),
                       read_number(folder, "cpu.cfs_period_us", "", 0));
}

static uint64_t cores_v2(const char *folder) {
    char value[LINE_BYTES];
    read_field(folder, "cpu.max", "", value);
    char *period;
    uint64_t quota = strtoull(value, &period, 10);
    return quota_cores(quota, strtoull(period, NULL, 10));
}

static uint64_t memory_v1(const char *folder) {
    uint64_t cache = read_number(folder, "memory.stat", "total_active_file ", 0) +
                     read_number(folder, "memory.stat", "total_inactive_file ", 0);
    uint64_t used = remaining(read_number(folder, "memory.usage_in_bytes", "", 0), cache);
    return remaining(read_number(folder, "memory.limit_in_bytes", "", UNLIMITED), used);
}

static uint64_t memory_v2(const char *folder) {
    uint64_t cache = read_number(folder, "memory.stat", "active_file ", 0) +
                     read_number(folder, "memory.stat", "inactive_file ", 0);
    uint64_t used = remaining(read_number(folder, "memory.current", "", 0), cache);
    /* Past memory.high, the process is throttled to a crawl. */
    uint64_t high = read_number(folder, "memory.high", "", UNLIMITED);
    uint64_t most = read_number(folder, "memory.max", "", UNLIMITED);
    return remaining(MIN(high, most), used);
}

static uint64_t within_rlimit(const char *root, int resource, const char *usage_key) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return UNLIMITED;
    uint64_t used = read_number(root, "proc/self/status", usage_key, 0) * KIBIBYTE;
    return remaining(limit.rlim_cur, used);
}

static uint64_t least_of(const uint64_t *bounds, size_t count) {
    uint64_t least = UNLIMITED;
    for (size_t i = 0; i < count; i++)
        least = MIN(least, bounds[i]);
    return least;
}

int resources_cores(const char *root) {
    cpu_mask mask;
    if (sched_getaffinity(0, sizeof mask, mask.bits) != 0)
        return 1;
    uint64_t bounds[] = {
        (uint64_t)CPU_COUNT_S(sizeof mask, mask.bits),
        tightest(root, "cpu", cores_v1),
        tightest(root, "", cores_v2),
    };
    return (int)least_of(bounds, COUNT_OF(bounds));
}

/* Reads a list like "0-3,8". */
static cpu_mask read_list(const char *root, const char *name) {
    char value[LINE_BYTES];
    read_field(root, name, "", value);
    cpu_mask list = {0};
    for (char *rest = value; *rest >= '0' && *rest <= '9'; rest += *rest == ',') {
        unsigned long first = strtoul(rest, &rest, 10);
        unsigned long last = *rest == '-' ? strtoul(rest + 1, &rest, 10) : first;
        for (unsigned long i = first; i <= last && i < MAX_CPUS; i++)
            CPU_SET_S(i, sizeof list, list.bits);
    }
    return list;
}

affinity resources_affinity(const char *root) {
    cpu_mask allowed = {0}, online = read_list(root, "sys/devices/system/cpu/online");
    if (sched_getaffinity(0, sizeof allowed, allowed.bits) != 0)
        return (affinity){0};
    size_t first = 0;
    while (first < MAX_CPUS && !CPU_ISSET_S(first, sizeof allowed, allowed.bits))
        first++;
    char name[LINE_BYTES];
    snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list",
             first);
    cpu_mask core = read_list(root, name);
    CPU_AND_S(sizeof core, core.bits, core.bits, allowed.bits);
    int count = CPU_COUNT_S(sizeof allowed, allowed.bits);
    return (affinity){hash_bytes(&allowed, sizeof allowed),
                      count <= MAX(CPU_COUNT_S(sizeof core, core.bits), 1) &&
                          count < CPU_COUNT_S(sizeof online, online.bits)};
}

uint64_t resources_boot_id(const char *root) {
    char value[LINE_BYTES];
    read_field(root, "proc/sys/kernel/random/boot_id", "", value);
    return hash_bytes(value, strlen(value));
}

static cpu_mask allowed_on_node(const char *root, size_t node, const cpu_mask *allowed) {
    char name[LINE_BYTES];
    snprintf(name, sizeof name, "sys/devices/system/node/node%zu/cpulist", node);
    cpu_mask cpus = read_list(root, name);
    CPU_AND_S(sizeof cpus, cpus.bits, cpus.bits, allowed->bits);
    return cpus;
}

/* Returns how many nodes have the allowed CPUs, or 0 unless they have equally many. */
static int find_node(const char *root, int member, int members, cpu_mask *chosen) {
    cpu_mask allowed;
    if (sched_getaffinity(0, sizeof allowed, allowed.bits) != 0)
        return 0;
    int total = CPU_COUNT_S(sizeof allowed, allowed.bits);
    cpu_mask nodes = read_list(root, "sys/devices/system/node/has_cpu");
    int size = 0;
    int seen = 0;
    for (size_t node = 0; node < MAX_CPUS; node++) {
        if (!CPU_ISSET_S(node, sizeof nodes, nodes.bits))
            continue;
        cpu_mask cpus = allowed_on_node(root, node, &allowed);
        int count = CPU_COUNT_S(sizeof cpus, cpus.bits);
        if (count == 0)
            continue;
        if (seen > 0 && count != size)
            return 0;
        size = count;
        if (seen * members <= member * total)
            *chosen = cpus;
        seen += count;
    }
    return size > 0 && seen == total ? total / size : 0;
}

int resources_nodes(const char *root) {
    int nodes = find_node(root, 0, 1, &(cpu_mask){0});
    return nodes > 0 ? nodes : 1;
}

void resources_join_node(const char *root, int member, int members) {
    cpu_mask chosen = {0};
    int nodes = find_node(root, member, members, &chosen);
    if (nodes > 0 && members % nodes == 0)
        sched_setaffinity(0, sizeof chosen, chosen.bits);
}

uint64_t resources_free_share(const char *root, double share) {
    uint64_t shared[] = {
        read_number(root, "proc/meminfo", "MemAvailable:", UNLIMITED / KIBIBYTE) * KIBIBYTE,
        tightest(root, "memory", memory_v1),
        tightest(root, "", memory_v2),
    };
    uint64_t whole = least_of(shared, COUNT_OF(shared));
    uint64_t bounds[] = {
        share < 1 ? (uint64_t)((double)whole * share) : whole,
        within_rlimit(root, RLIMIT_DATA, "VmData:"),
        within_rlimit(root, RLIMIT_AS, "VmSize:"),
    };
    return least_of(bounds, COUNT_OF(bounds));
}

uint64_t resources_free_bytes(const char *root) {
    return resources_free_share(root, 1);
}

void resources_cpu_name(const char *root, char *name, size_t size) {
    char value[LINE_BYTES];
    read_field(root, "proc/cpuinfo", "model name", value);
    snprintf(name, size, "%s", value[0] ? value : "CPU");
}
