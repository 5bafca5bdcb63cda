#include "client/rpc/tag_table.h"

#include <assert.h>

enum {
    NOTAG_SLOT = 0,
};

static bool is_ordinary(int tag)
{
    return tag > NOTAG_SLOT && tag < TAG_TABLE_SIZE;
}

static void free_if_unused(struct tag_table *table, uint16_t tag)
{
    if (!table->slots[tag].call && !table->slots[tag].flushing)
        table->free_tags[table->free_count++] = tag;
}

void tag_table_init(struct tag_table *table)
{
    memset(table, 0, sizeof *table);
    for (uint16_t tag = TAG_TABLE_SIZE - 1; tag > NOTAG_SLOT; tag--)
        table->free_tags[table->free_count++] = tag;
}

void tag_table_add(struct tag_table *table, struct rpc_call *call)
{
    assert(!tag_table_is_full(table));
    if (call->request.type == P9_TVERSION) {
        assert(!table->slots[NOTAG_SLOT].call);
        call->request.tag = P9_NOTAG;
        table->slots[NOTAG_SLOT].call = call;
    } else {
        call->request.tag = table->free_tags[--table->free_count];
        table->slots[call->request.tag].call = call;
    }
}

void tag_table_remove(struct tag_table *table, const struct rpc_call *call)
{
    uint16_t tag = call->request.tag;

    assert(tag_table_find(table, tag) == call);
    if (tag == P9_NOTAG) {
        table->slots[NOTAG_SLOT].call = NULL;
    } else {
        table->slots[tag].call = NULL;
        free_if_unused(table, tag);
    }
}

struct rpc_call *tag_table_find(const struct tag_table *table, uint16_t tag)
{
    if (tag == P9_NOTAG)
        return table->slots[NOTAG_SLOT].call;
    return is_ordinary(tag) ? table->slots[tag].call : NULL;
}

struct p9_message tag_table_flush_request(uint16_t tag)
{
    return (struct p9_message){.type = P9_TFLUSH, .tag = TAG_TABLE_SIZE + tag, .oldtag = tag};
}

bool tag_table_can_flush(const struct tag_table *table, uint16_t tag)
{
    return is_ordinary(tag) && !table->slots[tag].flushing;
}

void tag_table_begin_flush(struct tag_table *table, uint16_t tag)
{
    assert(tag_table_can_flush(table, tag) && table->slots[tag].call);
    table->slots[tag].flushing = true;
}

void tag_table_end_flush(struct tag_table *table, uint16_t tag)
{
    assert(table->slots[tag].flushing);
    table->slots[tag].flushing = false;
    free_if_unused(table, tag);
}

int tag_table_find_flushed(const struct tag_table *table, uint16_t reply_tag)
{
    int tag = reply_tag - TAG_TABLE_SIZE;

    return is_ordinary(tag) && table->slots[tag].flushing ? tag : -1;
}
