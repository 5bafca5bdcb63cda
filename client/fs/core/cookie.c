#include "client/fs/core/cookie.h"

#include "common/base.h"
#include "common/hash.h"

#include <errno.h>
#include <stdlib.h>

/* Smaller offsets stand for themselves. Cookies lie from here to twice this. */
#define FIRST_COOKIE (UINT32_C(1) << 30)
/* The longest that a program may pause in the middle of a listing, if the directory is also busy.
 */
#define LIFETIME (600 * SECOND)

enum {
    SLACK = 1024,
};

struct cookie {
    struct table_entry entry;
    uint32_t number;
    uint64_t offset, given_at;
};

struct cookie_jar {
    struct table cookies;
    size_t count_after_pruning;
};

static struct cookie *find(const struct cookie_jar *jar, uint32_t number)
{
    struct table_entry *entry = jar ? table_find(&jar->cookies, &number, sizeof number) : NULL;

    return entry ? CONTAINER_OF(entry, struct cookie, entry) : NULL;
}

static struct cookie *add(struct fs *fs, struct inode *directory, uint32_t number, uint64_t offset)
{
    if (fs->settings->max_cookies && fs->cookie_count >= fs->settings->max_cookies)
        return NULL;
    if (!directory->cookies)
        directory->cookies = calloc(1, sizeof *directory->cookies);
    struct cookie *cookie = directory->cookies ? malloc(sizeof *cookie) : NULL;
    if (!cookie)
        return NULL;
    *cookie = (struct cookie){.number = number, .offset = offset};
    if (table_add(&directory->cookies->cookies, &cookie->entry, &cookie->number, sizeof number)) {
        free(cookie);
        return NULL;
    }
    fs->cookie_count++;
    return cookie;
}

uint64_t cookie_from_offset(struct fs *fs, struct inode *directory, uint64_t offset)
{
    if (offset < FIRST_COOKIE)
        return offset;
    uint32_t number = FIRST_COOKIE + (uint32_t)(hash_number(offset) % FIRST_COOKIE);
    struct cookie *cookie = find(directory->cookies, number);
    while (cookie && cookie->offset != offset) {
        number = FIRST_COOKIE + (number + 1) % FIRST_COOKIE;
        cookie = find(directory->cookies, number);
    }
    if (!cookie)
        cookie = add(fs, directory, number, offset);
    if (!cookie)
        return offset;
    cookie->given_at = clock_now();
    return number; // NOLINT(clang-analyzer-unix.Malloc): the table has it, by its member
}

int cookie_to_offset(const struct inode *directory, uint64_t cookie, uint64_t *offset)
{
    *offset = cookie;
    if (cookie < FIRST_COOKIE || cookie >= UINT64_C(2) * FIRST_COOKIE)
        return 0;
    const struct cookie *found = find(directory->cookies, (uint32_t)cookie);
    if (!found)
        return -ESTALE;
    *offset = found->offset;
    return 0;
}

static void remove_older(struct fs *fs, struct cookie_jar *jar, uint64_t time)
{
    for (struct table_entry *next, *entry = table_first(&jar->cookies); entry; entry = next) {
        struct cookie *cookie = CONTAINER_OF(entry, struct cookie, entry);
        next = table_next(entry);
        if (cookie->given_at < time) {
            table_remove(&jar->cookies, entry);
            free(cookie);
            fs->cookie_count--;
        }
    }
}

void cookie_prune(struct fs *fs, struct inode *directory)
{
    struct cookie_jar *jar = directory->cookies;

    if (!jar || table_count(&jar->cookies) < 2 * jar->count_after_pruning + SLACK)
        return;
    uint64_t now = clock_now();
    remove_older(fs, jar, now - MIN(now, LIFETIME));
    jar->count_after_pruning = table_count(&jar->cookies);
}

void cookie_jar_free(struct fs *fs, struct cookie_jar *jar)
{
    if (jar)
        remove_older(fs, jar, UINT64_MAX);
    free(jar);
}
