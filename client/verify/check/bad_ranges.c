#include "client/verify/check/bad_ranges.h"

#include "client/verify/format/stamp.h"
#include "common/base.h"

#include <stdlib.h>

const char *finding_kind_name(enum finding_kind kind)
{
    static const char *const names[] = {"corrupt", "zeros",   "stale", "misplaced",
                                        "torn",    "missing", "memory"};

    return names[kind];
}

static bool merge(struct finding *into, const struct finding *next)
{
    uint64_t end = into->offset + into->length;

    if (next->kind != into->kind || next->offset < into->offset || next->offset > end)
        return false;
    if (into->kind == FINDING_MISPLACED &&
        (stamp_name(next->meant_file) != stamp_name(into->meant_file) ||
         next->meant_offset - next->first_bad != into->meant_offset - into->first_bad))
        return false;
    /* Otherwise it is the same damage, read again. */
    if (next->offset == end)
        into->bits += next->bits;
    into->length = MAX(end, next->offset + next->length) - into->offset;
    return true;
}

static int compare(const void *left, const void *right)
{
    const struct finding *a = left, *b = right;

    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (int)a->kind - (int)b->kind;
}

void findings_tidy(struct findings *findings)
{
    size_t kept = 1;

    if (findings->count == 0)
        return;
    qsort(findings->items, findings->count, sizeof *findings->items, compare);
    for (size_t i = 1; i < findings->count; i++) {
        if (!merge(&findings->items[kept - 1], &findings->items[i]))
            findings->items[kept++] = findings->items[i];
    }
    findings->count = kept;
}

static void make_room(struct findings *findings)
{
    findings_tidy(findings);
    if (findings->count < findings->capacity / 2)
        return;
    size_t capacity = MAX(16, 2 * findings->capacity);
    struct finding *grown =
        capacity <= FINDINGS_MAX ? reallocarray(findings->items, capacity, sizeof *grown) : NULL;
    findings->full = !grown;
    if (grown) {
        findings->items = grown;
        findings->capacity = capacity;
    }
}

void findings_add(struct findings *findings, const struct finding *finding)
{
    if (findings->count > 0 && merge(&findings->items[findings->count - 1], finding))
        return;
    if (findings->count == findings->capacity && !findings->full)
        make_room(findings);
    if (findings->count < findings->capacity)
        findings->items[findings->count++] = *finding;
    else
        findings->unlisted_bytes += finding->length;
}

void findings_move(struct findings *into, struct findings *from)
{
    for (size_t i = 0; i < from->count; i++)
        findings_add(into, &from->items[i]);
    into->unlisted_bytes += from->unlisted_bytes;
    findings_free(from);
}

void findings_free(struct findings *findings)
{
    free(findings->items);
    *findings = (struct findings){0};
}
