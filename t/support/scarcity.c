/* For LD_PRELOAD: makes allocations fail on request.
 *
 * The file that $SCARCITY names holds two 64-bit counts, which a test sets while the program runs:
 * how many more allocations succeed, and how many fail after those. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *old, size_t size) __asm__("__libc_realloc");
void *real_aligned_alloc(size_t alignment, size_t size) __asm__("__libc_memalign");

static struct {
    _Atomic int64_t successes, failures;
} * plan;

static void spare_helper(void)
{
    static int forks;

    if (++forks == 2)
        plan = NULL;
}

__attribute__((constructor)) static void read_plan(void)
{
    const char *path = getenv("SCARCITY");
    int fd = path ? open(path, O_RDWR) : -1;

    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (plan == MAP_FAILED)
        abort();
    close(fd);
    /* The monitor forks the server, and that its helper. The helper only looks up users, and
     * glibc's name service aborts when memory runs out. */
    pthread_atfork(NULL, NULL, spare_helper);
}

static bool fails(void)
{
    if (!plan || plan->failures <= 0 || plan->successes-- > 0)
        return false;
    plan->failures--;
    errno = ENOMEM;
    return true;
}

void *malloc(size_t size)
{
    return fails() ? NULL : real_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
    return fails() ? NULL : real_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    return fails() ? NULL : real_realloc(ptr, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return fails() ? NULL : real_aligned_alloc(alignment, size);
}
