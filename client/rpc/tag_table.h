/* Which call has which 9P tag.
 *
 * Calls get the tags from 1 to TAG_TABLE_SIZE - 1, except Tversion, which must use P9_NOTAG. The
 * Tflush for tag N always has the tag TAG_TABLE_SIZE + N, so cancelling never waits for a free tag.
 *
 * A table belongs to the thread of its rpc, and borrows the calls. */
#pragma once

#include "client/rpc/call.h"

enum {
    TAG_TABLE_SIZE = 4096,
    TAG_NEVER_USED = 2 * TAG_TABLE_SIZE, /* by neither a call nor a Tflush */
};

struct tag_slot {
    struct rpc_call *call;
    bool flushing; /* 9P forbids reusing the tag before Rflush, even if the call was answered */
};

struct tag_table {
    struct tag_slot slots[TAG_TABLE_SIZE]; /* by tag; slot 0 stands for P9_NOTAG */
    uint16_t free_tags[TAG_TABLE_SIZE];    /* a stack */
    unsigned free_count;
};

void tag_table_init(struct tag_table *table);

static inline bool tag_table_is_full(const struct tag_table *table)
{
    return table->free_count == 0;
}

/* Gives the call a tag, in call->request.tag. The table must not be full. */
void tag_table_add(struct tag_table *table, struct rpc_call *call);
/* Frees the call's tag, unless a Tflush for it is still unanswered. */
void tag_table_remove(struct tag_table *table, const struct rpc_call *call);
/* The call that has a tag, or NULL. Takes any number that a server may send. */
struct rpc_call *tag_table_find(const struct tag_table *table, uint16_t tag);

/* The Tflush that cancels the call with this tag. */
struct p9_message tag_table_flush_request(uint16_t tag);
/* False for P9_NOTAG, and for a tag whose Tflush has been sent already. */
bool tag_table_can_flush(const struct tag_table *table, uint16_t tag);
/* Records that the Tflush for a tag has been sent, or has been answered. */
void tag_table_begin_flush(struct tag_table *table, uint16_t tag);
void tag_table_end_flush(struct tag_table *table, uint16_t tag);
/* If `reply_tag` is that of an unanswered Tflush, returns the tag that it cancels; otherwise -1. */
int tag_table_find_flushed(const struct tag_table *table, uint16_t reply_tag);
