#include "server/handover/warm_up.h"

#include "common/base.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define EXPECTED_DESCRIPTORS (256 * KIB)
#define MOST_MEMORY (1024 * MIB)
#define BLOCK_SIZE (64 * KIB) /* below malloc's threshold for a mapping of its own */

/* Once a process has threads, each doubling of its descriptor table waits for an RCU grace period
 * in the kernel, which clients would feel as part of the pause. */
static void grow_descriptor_table(int any_fd)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    int last = fcntl(any_fd, F_DUPFD_CLOEXEC, (int)MIN(limit.rlim_cur, EXPECTED_DESCRIPTORS) - 1);
    if (last >= 0)
        close(last);
}

static size_t memory_of(pid_t pid)
{
    static const char key[] = "RssAnon:";
    char line[256];
    size_t size = 0;

    snprintf(line, sizeof line, "/proc/%d/status", pid);
    FILE *status = fopen(line, "re");
    if (!status)
        return 0;
    while (fgets(line, sizeof line, status)) {
        if (strncmp(line, key, strlen(key)) == 0)
            size = MIN(strtoul(line + strlen(key), NULL, 10), MOST_MEMORY / KIB) * KIB;
    }
    fclose(status);
    return size;
}

/* Page faults are over half the cost of restoring fids, and far more under a hypervisor that has
 * taken free pages back. The last block stays, so that free(3) cannot shrink the heap again. */
static void *fault_in_heap(size_t size)
{
    void **last = NULL;

    for (size_t done = 0; done < size; done += BLOCK_SIZE) {
        void **block = malloc(BLOCK_SIZE);
        if (!block)
            break;
        explicit_bzero(block, BLOCK_SIZE);
        *block = last;
        last = block;
    }
    for (void **block = last ? *last : NULL, **earlier; block; block = earlier) {
        earlier = *block;
        free(block);
    }
    return last;
}

void *warm_up_begin(pid_t predecessor, int any_fd)
{
    size_t size = memory_of(predecessor);

    grow_descriptor_table(any_fd);
    return fault_in_heap(size + size / 4); /* the rest is for the state itself */
}

void warm_up_end(void *held)
{
    free(held);
    malloc_trim(0);
}
