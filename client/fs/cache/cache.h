/* The mount's cache: the one place that decides what is valid, for the daemon and for the kernel.
 *
 * It does no I/O and reads no clock. Callers pass the time in, and it acts through the hooks in
 * state.h, so t/unit/cache.c can drive it through any order of events. For the loop's thread.
 *
 * Replies and change reports overtake each other, so every fact goes the same way:
 *
 *   begin       cache_begin gives a ticket, just before a question is sent.
 *   fill        cache_fill_* stores the answer under its ticket.
 *   invalidate  A change, ours (cache_note_*) or another's (cache_apply_report, cache_drop_*),
 *               outdates the tickets that were given before it, and drops the kernel's copies.
 *   query       cache_has_* says whether a fact still holds; cache_tell_* says for how long the
 *               kernel may keep it.
 *
 * An answer under an outdated ticket is used once, and not kept. An answer is kept for a minute if
 * a watch covers it, and else for a second at most: see lifetime.c. Expiry times are absolute, and
 * 0 means "do not keep". */
#pragma once

#include "client/fs/cache/inode.h"

/* lifetime.c */

void cache_init(struct cache *cache, const struct cache_hooks *hooks, void *context);
/* Call it before the first use, and whenever the server or the kernel turns out to be another. */
void cache_set_policy(struct cache *cache, struct cache_policy policy);
struct ticket cache_begin(struct cache *cache, uint64_t now);

/* attributes.c */

bool cache_has_attributes(const struct inode *inode, uint64_t now);
/* Whether no change is known of since the attributes were fetched, however long ago that was. */
bool cache_attributes_are_current(const struct inode *inode);
bool cache_changed_since(const struct inode *inode, struct ticket ticket);
void cache_fill_attributes(struct cache *cache, struct inode *inode,
                           const struct p9_attributes *attributes, struct ticket ticket);
/* The attributes are about to be sent to the kernel, which asked at `asked`. Returns their expiry.
 */
uint64_t cache_tell_attributes(struct cache *cache, struct inode *inode, struct ticket asked);
/* The same for the reply to a setattr, which the kernel never discards. */
uint64_t cache_tell_new_attributes(struct cache *cache, struct inode *inode);

/* We have changed the inode at the kernel's request, so the kernel needs no notice. */
void cache_note_change(struct cache *cache, struct inode *inode);
/* The same, with what a Tgetattr found after the change. `after` may be NULL. */
void cache_note_result(struct cache *cache, struct inode *inode, const struct p9_attributes *after,
                       struct ticket ticket);
/* The inode has changed, or may have, without the kernel's knowledge. */
void cache_drop_attributes(struct cache *cache, struct inode *inode);

/* Only the latest answer about free space is kept, and the caller stores it. */
bool cache_has_statfs(const struct cache *cache, const struct inode *inode, uint64_t now);
void cache_fill_statfs(struct cache *cache, const struct inode *inode, struct ticket ticket);

/* data.c */

/* Call it when a write is accepted, and again when it has ended. */
void cache_note_write(struct cache *cache, struct inode *inode);
/* A write of ours has made the file at least that long, or will. */
void cache_note_growth(struct inode *inode, uint64_t size);
void cache_note_truncation(struct cache *cache, struct inode *inode);
void cache_note_writer_closed(struct inode *inode);
bool cache_written_since(const struct inode *inode, struct ticket ticket);
/* Whether we have written to the file since its attributes were fetched. */
bool cache_was_written(const struct inode *inode);

/* The kernel is about to get pages of the file. */
void cache_tell_pages(struct inode *inode);
bool cache_may_have_pages(const struct inode *inode);
/* Whether the kernel has pages that an open is likely to let it keep. */
bool cache_has_pages(const struct cache *cache, const struct inode *inode, uint64_t now);
/* Whether data that was read under the ticket may be given to the kernel. */
bool cache_has_data(const struct cache *cache, const struct inode *inode, struct ticket ticket,
                    uint64_t now);
/* Close-to-open: fills in the attributes that an open found, and drops the kernel's if they differ.
 * Returns whether the kernel's pages still match the file; if not, the caller must have them
 * dropped. */
bool cache_revalidate(struct cache *cache, struct inode *inode,
                      const struct p9_attributes *attributes, struct ticket ticket);
/* The open that was just revalidated was for reading. */
void cache_note_reader(struct inode *inode, uint32_t user);
/* Whether an open may let the kernel keep its pages without asking the server. */
bool cache_pages_are_current(const struct inode *inode, uint64_t now);
/* Whether, beyond that, the kernel has some, and the server has let this user read them. */
bool cache_may_reread(const struct inode *inode, uint32_t user, uint64_t now);
/* The contents have changed, or may have, without the kernel's knowledge. */
void cache_drop_data(struct cache *cache, struct inode *inode);
/* Has the kernel write out the pages that shared mappings have dirtied, by dropping them. */
void cache_flush_pages(struct cache *cache, struct inode *inode);

/* Whether the kernel may keep its listing of the directory. */
bool cache_has_listing(const struct inode *directory, uint64_t now);
/* Whether entries that were fetched under the ticket may be given to the kernel. A program in the
 * middle of a listing may have somewhat older ones, so that it is sure to make progress. */
bool cache_has_entries(const struct cache *cache, const struct inode *directory,
                       struct ticket ticket, bool is_first, uint64_t now);
/* Whether the mode lets such entries answer a lookup too. */
bool cache_vouches_for_entries(const struct cache *cache, const struct inode *directory,
                               struct ticket ticket, uint64_t now);
/* The kernel is about to get such entries. */
void cache_tell_listing(struct cache *cache, struct inode *directory, struct ticket ticket,
                        bool is_first);

/* kernel_size.c */

/* The kernel is about to get the attributes in a reply that it may take in after later ones, which
 * it would undo or discard. Adds the sizes that it may be left with to `possible`, which must go to
 * cache_note_taken_in when it is sure to have the reply. */
void cache_tell_unordered(struct cache *cache, struct inode *inode, struct size_bounds *possible);
void cache_note_taken_in(struct cache *cache, struct inode *inode, struct size_bounds possible,
                         uint64_t now);
/* The kernel is about to be told of a write that ends here. */
void cache_tell_write(struct inode *inode, uint64_t end);
/* The kernel is about to get a short read that ends here, which it may take for the size. */
void cache_tell_end(struct cache *cache, struct inode *inode, uint64_t end);
/* Whether the kernel's i_size may be less than the inode's size, more, or either. */
bool cache_size_may_be_short(const struct inode *inode);
bool cache_size_may_be_long(const struct inode *inode);
bool cache_size_may_be_wrong(const struct inode *inode);

/* names.c */

/* What the kernel is to be told of a name. */
struct cache_entry {
    struct inode *inode; /* NULL for a negative entry */
    uint64_t name_expires, attributes_expire;
};

/* Records that a name leads to the file with these attributes. The inode gets a lookup, which must
 * be forgotten if the kernel does not get the entry. Returns 0 or a negative errno. */
int cache_fill_entry(struct cache *cache, struct inode *parent, const char *name,
                     const struct p9_attributes *attributes, struct ticket ticket,
                     struct cache_entry *entry);
/* As cache_fill_entry, from what is known. Returns false, and does nothing, unless a watch vouches
 * for both the name and the attributes. `asked` is when the kernel did. */
bool cache_tell_entry(struct cache *cache, struct inode *parent, const char *name,
                      struct ticket asked, struct cache_entry *entry);
/* The inode that has the name, if the mode lets us act on that without asking the server; or NULL.
 */
struct inode *cache_vouched_entry(const struct cache *cache, struct inode *parent, const char *name,
                                  uint64_t now);
/* The directory that has the name, if the kernel has been told so and may be using it; or NULL. */
struct inode *cache_told_directory(const struct cache *cache, struct inode *parent,
                                   const char *name);
/* Whether an entry of a listing should be passed on as a bare name, and not filled in. */
bool cache_entry_is_outdated(const struct cache *cache, const struct p9_attributes *attributes,
                             struct ticket ticket);
/* Records that there is no such name. Returns until when the kernel may believe that. */
uint64_t cache_fill_negative(struct cache *cache, struct inode *parent, const char *name,
                             struct ticket ticket);
/* Whether the file's facts last only briefly because its name has not been checked since its
 * directory's watch began, as after a reconnection. A walk to that name would cure it. */
bool cache_needs_walk(const struct inode *inode);
/* A walk under the ticket has shown that the dentry is still right. */
void cache_confirm_dentry(struct dentry *dentry, struct ticket ticket);

/* Our own changes to names. After each, cache_note_entries must be called for each directory
 * concerned. */

/* As cache_fill_entry. With a NULL name it is an O_TMPFILE, which has none. */
int cache_note_created(struct cache *cache, struct inode *parent, const char *name,
                       const struct p9_attributes *attributes, struct ticket ticket,
                       struct cache_entry *entry);
/* A name, with the inode that it led to when the request began. That is held, or NULL if unknown.
 */
struct cache_name {
    struct inode *parent;
    const char *name;
    struct inode *inode;
};

void cache_note_unlink(struct cache *cache, struct cache_name removed);
/* `flags` are P9_RENAME_*. */
void cache_note_rename(struct cache *cache, struct cache_name from, struct cache_name to,
                       uint32_t flags, struct ticket ticket);
/* As cache_note_result, for a directory whose entries we have changed. */
void cache_note_entries(struct cache *cache, struct inode *directory,
                        const struct p9_attributes *after, struct ticket ticket);

/* The dentry is wrong. Frees it. */
void cache_drop_dentry(struct cache *cache, struct dentry *dentry);
/* Has the kernel look a name up again, which we may have changed without its knowledge. */
void cache_expire_name(struct cache *cache, struct inode *parent, const char *name);

/* name_set.c */

/* Entries of a listing that follow each other. */
struct listed_part {
    uint64_t offset, next_offset;
    bool is_last;
};

/* Call it before asking for the start of a listing. */
void cache_begin_names(struct cache *cache, struct inode *directory, uint64_t now);
void cache_add_name(struct cache *cache, struct inode *directory, struct p9_string name);
/* The names of that part have all been added. */
void cache_fill_names(struct cache *cache, struct inode *directory, struct listed_part part,
                      struct ticket ticket);
/* Whether a lookup may be told ENOENT without asking the server. */
bool cache_lacks_name(const struct cache *cache, struct inode *directory, const char *name,
                      uint64_t now);

/* new_directory.c */

/* The cookie for the Twatch of a directory that is about to be made, or 0 if it needs none. */
uint64_t cache_new_watch_alias(struct cache *cache);
/* That Twatch has been vouched for, or is expected to be. Returns false without memory. */
bool cache_adopt_watch(struct cache *cache, struct inode *directory, uint64_t cookie,
                       struct ticket ticket);
/* The directory that a report with this cookie is about, or NULL. */
struct inode *cache_watched_directory(const struct cache *cache, uint64_t cookie);
/* We have made the directory, and nothing is in it. */
void cache_note_empty(struct cache *cache, struct inode *directory, struct ticket ticket);
/* It may have names that we do not know of. */
void cache_note_touched(struct cache *cache, struct inode *directory);
/* Whether we made it after that sequence number, and nobody else has changed its entries. */
bool cache_is_ours_since(const struct inode *directory, uint64_t sequence);

/* pending.c */

/* Whether the mode lets us act on the inode's attributes, with our own changes to them, as if they
 * were the server's. */
bool cache_is_vouched(const struct inode *inode, uint64_t now);
bool cache_is_ahead(const struct inode *inode);
/* These come in pairs, as a change enters the pipeline and leaves it. */
void cache_begin_change(struct cache *cache, struct inode *inode);
void cache_end_change(struct cache *cache, struct inode *inode);
void cache_begin_name_change(struct cache *cache, struct inode *directory);
void cache_end_name_change(struct inode *directory);
/* For a reply that is newer than all our own changes that have ended. Returns a ticket that those
 * do not outdate, unless another has changed the inode since `ticket`. */
struct ticket cache_renew(struct cache *cache, const struct inode *inode, struct ticket ticket);

void cache_predict_setattr(struct cache *cache, struct inode *inode,
                           const struct p9_tsetattr *change);
/* As cache_note_created, for an inode that is INODE_TO_BE_MADE. One of the next two must follow. */
int cache_note_to_be_made(struct cache *cache, struct inode *parent, const char *name,
                          const struct p9_attributes *predicted, uint64_t now,
                          struct cache_entry *entry);
void cache_note_made(struct cache *cache, struct inode *inode, const struct p9_attributes *found);
void cache_note_never_made(struct cache *cache, struct inode *inode);
/* A change to the name has failed after the kernel was told of success. */
void cache_drop_name(struct cache *cache, struct inode *parent, const char *name);

/* xattrs.c */

bool cache_lacks_xattr(const struct inode *inode, const char *name, uint64_t now);
/* The names as listxattr(2) gives them to that user, borrowed. Returns false if they are unknown.
 */
bool cache_has_xattr_list(const struct inode *inode, uint32_t user, uint64_t now,
                          struct p9_payload *list);
/* Only the ACLs' absence is kept, since ls -l asks every file for those. */
void cache_fill_no_xattr(struct cache *cache, struct inode *inode, const char *name,
                         struct ticket ticket);
void cache_fill_xattr_list(struct cache *cache, struct inode *inode, uint32_t user,
                           struct p9_payload list, struct ticket ticket);
/* The kernel asks for security.capability before each write. Its absence is therefore kept from
 * cache_fill_no_capability until cache_forget_capability, when the last writer closes. */
void cache_fill_no_capability(struct inode *inode);
void cache_forget_capability(struct inode *inode);

/* reports.c */

enum watch_state cache_watch_state(const struct inode *directory);
/* If the directory needs a Twatch, returns a nonzero token, which cache_end_watch must be given.
 * The Twatch must come first in its chain. */
uint64_t cache_begin_watch(struct cache *cache, struct inode *directory, uint64_t now);
/* `result` is WATCH_ACTIVE, WATCH_REFUSED, or WATCH_NONE if there was no answer. `ticket` is that
 * of the chain. */
void cache_end_watch(struct cache *cache, struct inode *directory, uint64_t token,
                     enum watch_state result, struct ticket ticket);
/* The watch has ended without a report of that, with its fid or its connection. */
void cache_lose_watch(struct cache *cache, struct inode *directory);
/* With P9_EVENT_MOVED_FROM, the caller undertakes to move or drop the kernel's dentry. Until then
 * a file's is only made to expire, and a directory's is left as it is. */
void cache_apply_report(struct cache *cache, const struct p9_change *report, uint64_t now);
/* Reports may have been lost, in any directory. */
void cache_lose_reports(struct cache *cache);

/* barrier.c */

/* A lock on the inode has been granted, and its chain has brought `attributes` (or NULL) and, if
 * the server has one, passed a Tbarrier. Drops all that the last holder may have changed. */
void cache_note_lock(struct cache *cache, struct inode *locked,
                     const struct p9_attributes *attributes, struct ticket ticket, uint64_t now);
