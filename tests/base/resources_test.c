/* Each test has a made-up /proc and /sys of its own. */
#include "base/resources.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/numbers.h"
#include "testing.h"

static char root[PATH_MAX];

static void new_machine(const char *name) {
    snprintf(root, sizeof root, "%s/%s", scratch_folder(), name);
}

static void put(const char *name, const char *text) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

TEST(reads_the_machine) {
    new_machine("plain");
    char name[32];
    resources_cpu_name(root, name, sizeof name);
    assert_string_equal(name, "CPU");
    put("proc/cpuinfo", "model\t\t: 106\nmodel name\t: Abacus 3000\n");
    put("proc/meminfo", "MemTotal:  9000 kB\nMemFree:  10 kB\nMemAvailable:  4096 kB\n");
    resources_cpu_name(root, name, sizeof name);
    assert_string_equal(name, "Abacus 3000");
    assert_int_equal(resources_free_bytes(root), 4 * MEBIBYTE);
}

TEST(respects_an_outer_cgroup_v2) {
    new_machine("v2");
    int cores = resources_cores(root);
    put("proc/meminfo", "MemAvailable:  4096 kB\n");
    put("proc/self/cgroup", "0::/outer/inner\n");
    put("sys/fs/cgroup/outer/inner/memory.max", "max\n");
    put("sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
    assert_int_equal(resources_free_bytes(root), 4 * MEBIBYTE);
    assert_int_equal(resources_cores(root), cores);

    put("sys/fs/cgroup/outer/memory.max", "10000\n");
    put("sys/fs/cgroup/outer/memory.current", "9000\n");
    put("sys/fs/cgroup/outer/memory.stat", "file 8000\ninactive_file 3000\nactive_file 2000\n");
    put("sys/fs/cgroup/outer/cpu.max", "50000 100000\n");
    assert_int_equal(resources_free_bytes(root), 6000);
    assert_int_equal(resources_cores(root), 1);

    put("sys/fs/cgroup/outer/memory.high", "8000\n");
    assert_int_equal(resources_free_bytes(root), 4000);

    put("sys/fs/cgroup/outer/memory.current", "16000\n");
    assert_int_equal(resources_free_bytes(root), 0);
}

TEST(respects_a_container_in_cgroup_v1) {
    new_machine("v1");
    int cores = resources_cores(root);
    put("proc/self/cgroup", "5:cpuset:/other\n4:memory:/docker/1\n3:cpuacct,cpu:/docker/1\n0::/\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "10000\n");
    put("sys/fs/cgroup/memory/memory.usage_in_bytes", "9000\n");
    put("sys/fs/cgroup/memory/memory.stat", "total_inactive_file 300\ntotal_active_file 200\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(resources_free_bytes(root), 1500);
    assert_int_equal(resources_cores(root), cores);
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
    assert_int_equal(resources_cores(root), 1);
}

TEST(respects_affinity) {
    cpu_set_t before;
    cpu_set_t one;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    int cores = resources_cores("");
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
    assert_int_equal(cores, 1);
}

/* The one CPU, of those `allowed`, that a member is kept to; -1 if it keeps them all. */
static int cpu_after_joining(const cpu_set_t *allowed, int member, int members) {
    cpu_set_t before;
    cpu_set_t after;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    assert_int_equal(sched_setaffinity(0, sizeof *allowed, allowed), 0);
    resources_join_node(root, member, members);
    int cpu = sched_getcpu();
    assert_int_equal(sched_getaffinity(0, sizeof after, &after), 0);
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
    return CPU_EQUAL(&after, allowed) ? -1 : cpu;
}

static void put_node(int node, int first, int last) {
    char name[64];
    char list[64];
    snprintf(name, sizeof name, "sys/devices/system/node/node%d/cpulist", node);
    snprintf(list, sizeof list, "%d-%d,9000\n", first, last);
    put(name, list);
}

TEST(deals_members_to_nodes) {
    cpu_set_t all;
    cpu_set_t two;
    int cpus[2];
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    if (CPU_COUNT(&all) < 2)
        skip();
    CPU_ZERO(&two);
    for (int cpu = 0, found = 0; found < 2; cpu++) {
        if (CPU_ISSET(cpu, &all)) {
            CPU_SET(cpu, &two);
            cpus[found++] = cpu;
        }
    }
    new_machine("nodes");
    assert_int_equal(cpu_after_joining(&two, 0, 2), -1);

    put("sys/devices/system/node/has_cpu", "0,2-3\n");
    put_node(0, cpus[1] + 1, cpus[1] + 4);
    put_node(2, 0, cpus[0]);
    assert_int_equal(cpu_after_joining(&two, 0, 2), -1);
    put_node(3, cpus[0] + 1, cpus[1]);
    for (int member = 0; member < 4; member++)
        assert_int_equal(cpu_after_joining(&two, member, 4), cpus[member / 2]);
    assert_int_equal(cpu_after_joining(&two, 0, 1), -1);
    assert_int_equal(cpu_after_joining(&two, 2, 3), -1);
}

static uint64_t free_bytes_under(int resource, rlim_t limit) {
    struct rlimit before;
    assert_int_equal(getrlimit(resource, &before), 0);
    if (before.rlim_cur != RLIM_INFINITY)
        skip();
    assert_int_equal(setrlimit(resource, &(struct rlimit){limit, before.rlim_max}), 0);
    uint64_t bytes = resources_free_bytes(root);
    assert_int_equal(setrlimit(resource, &before), 0);
    return bytes;
}

TEST(respects_process_limits) {
    const rlim_t limit = (rlim_t)1 << 50; /* above what a sanitizer maps */
    new_machine("limited");
    put("proc/self/status", "VmSize:\t  3072 kB\nVmData:\t  1024 kB\n");
    assert_int_equal(free_bytes_under(RLIMIT_DATA, limit), limit - MEBIBYTE);
    assert_int_equal(free_bytes_under(RLIMIT_AS, limit), limit - 3 * MEBIBYTE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_the_machine),
        cmocka_unit_test(respects_an_outer_cgroup_v2),
        cmocka_unit_test(respects_a_container_in_cgroup_v1),
        cmocka_unit_test(respects_affinity),
        cmocka_unit_test(deals_members_to_nodes),
        cmocka_unit_test(respects_process_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
