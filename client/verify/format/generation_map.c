#include "client/verify/format/generation_map.h"

#include "common/base.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* An entry is BLANK, UNKNOWN, or 1 + generation % MODULUS with or without UNSYNCED. */
enum {
    BLANK = 0,
    MODULUS = 0x7ffe,
    UNKNOWN = 0x7fff,
    UNSYNCED = 0x8000,
};

int ledger_init(struct ledger *ledger, uint64_t count)
{
    *ledger = (struct ledger){.count = count};
    if (count == 0)
        return 0;
    if (count > SIZE_MAX / sizeof *ledger->entries)
        return -ENOMEM;
    void *entries = mmap(NULL, (size_t)count * sizeof *ledger->entries, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (entries == MAP_FAILED)
        return -ENOMEM;
    ledger->entries = entries;
    ledger->unsynced = calloc((size_t)MIN(count, LEDGER_MAX_SPANS), sizeof *ledger->unsynced);
    return ledger->unsynced ? 0 : -ENOMEM;
}

void ledger_free(struct ledger *ledger)
{
    if (ledger->entries)
        munmap(ledger->entries, (size_t)ledger->count * sizeof *ledger->entries);
    free(ledger->unsynced);
    *ledger = (struct ledger){0};
}

static void set(struct ledger *ledger, struct ledger_span span, uint16_t entry)
{
    struct ledger_span *touched = &ledger->touched;

    for (uint64_t i = span.first; i < span.end; i++)
        ledger->entries[i] = entry;
    touched->first = touched->end ? MIN(touched->first, span.first) : span.first;
    touched->end = MAX(touched->end, span.end);
}

static size_t span_capacity(const struct ledger *ledger)
{
    return (size_t)MIN(ledger->count, LEDGER_MAX_SPANS);
}

void ledger_note_write(struct ledger *ledger, struct ledger_span span, uint64_t generation)
{
    size_t count = ledger->unsynced_count;

    ledger->newest = MAX(ledger->newest, generation);
    set(ledger, span, (uint16_t)(UNSYNCED | (1 + generation % MODULUS)));
    if (count >= span_capacity(ledger))
        ledger->unsynced_count = LEDGER_MAX_SPANS + 1;
    else if (count > 0 && ledger->unsynced[count - 1].end == span.first)
        ledger->unsynced[count - 1].end = span.end;
    else
        ledger->unsynced[ledger->unsynced_count++] = span;
}

void ledger_note_failure(struct ledger *ledger, struct ledger_span span)
{
    set(ledger, span, UNKNOWN);
}

static void settle(struct ledger *ledger, struct ledger_span span, bool succeeded)
{
    for (uint64_t i = span.first; i < span.end; i++) {
        if (ledger->entries[i] & UNSYNCED)
            ledger->entries[i] = succeeded ? ledger->entries[i] & (UNSYNCED - 1) : UNKNOWN;
    }
}

void ledger_note_sync(struct ledger *ledger, bool succeeded)
{
    if (ledger->unsynced_count > LEDGER_MAX_SPANS) {
        settle(ledger, ledger->touched, succeeded);
    } else {
        for (size_t i = 0; i < ledger->unsynced_count; i++)
            settle(ledger, ledger->unsynced[i], succeeded);
    }
    ledger->unsynced_count = 0;
}

void ledger_clear(struct ledger *ledger)
{
    set(ledger, ledger->touched, BLANK);
    ledger->touched = (struct ledger_span){0};
    ledger->unsynced_count = 0;
}

struct ledger_entry ledger_get(const struct ledger *ledger, uint64_t index)
{
    uint16_t entry = ledger->entries[index];

    if (entry == BLANK || entry == UNKNOWN)
        return (struct ledger_entry){.unknown = entry == UNKNOWN};
    uint64_t low = (uint64_t)(entry & (UNSYNCED - 1)) - 1;
    uint64_t age = (ledger->newest + MODULUS - low) % MODULUS;
    return (struct ledger_entry){ledger->newest - age, !(entry & UNSYNCED), false};
}

uint64_t ledger_run_end(const struct ledger *ledger, uint64_t first, uint64_t limit)
{
    uint64_t end = first + 1;

    if (first >= ledger->touched.end)
        return limit;
    if (first < ledger->touched.first)
        return MIN(ledger->touched.first, limit);
    while (end < limit && ledger->entries[end] == ledger->entries[first])
        end++;
    return end;
}
