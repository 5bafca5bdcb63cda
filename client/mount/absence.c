#include "client/mount/absence.h"

#include "client/mount/cache.h"
#include "client/mount/reach.h"

#include <errno.h>

#define ACCESS_ACL "system.posix_acl_access"
#define DEFAULT_ACL "system.posix_acl_default"

enum {
    ACCESS_BIT = 1,
    DEFAULT_BIT = 2,
    SIBLINGS_AT_ONCE = 128,
};

struct probe {
    struct request request;
    const char *name;
    struct fid *fid;
};

static uint8_t bit_of(const char *name)
{
    return strcmp(name, ACCESS_ACL) == 0    ? ACCESS_BIT
           : strcmp(name, DEFAULT_ACL) == 0 ? DEFAULT_BIT
                                            : 0;
}

static struct absence *current(const struct mount *mount, struct inode *inode)
{
    struct absence *absence = &inode->absence;
    const struct name *name = TAILQ_FIRST(&inode->names);
    /* Unlike a directory's times, its ACL is reported to its parent's watch. */
    uint64_t lifetime = cache_lifetime(mount, name ? name->directory : inode, absence->asked);
    bool distrusted = name && name->directory->distrusted_at > absence->asked;

    if (distrusted || inode->changed_at > absence->asked || absence->asked + lifetime < clock_now())
        absence->lacking = absence->tried = 0;
    return absence;
}

void absence_note(struct request *request, const char *name, int error)
{
    struct absence *absence = current(request->mount, request->inode);
    uint8_t bit = bit_of(name);

    if (!bit)
        return;
    absence->asked = absence->tried ? MIN(absence->asked, request->asked) : request->asked;
    absence->tried |= bit;
    if (error == -ENODATA)
        absence->lacking |= bit;
}

static void finish_probe(struct request *request, int error)
{
    struct probe *probe = (struct probe *)request;

    if (reach_confirm(request, probe->fid, error) == 0) {
        absence_note(request, probe->name, error);
        if (inode_is_directory(request->inode))
            reach_adopt(request, request->inode, probe->fid); /* it will probably be listed next */
    }
    request_end(request, 0);
}

static void start_probe(struct request *request)
{
    struct probe *probe = (struct probe *)request;
    const struct fid *value;

    if (TAILQ_EMPTY(&request->inode->names)) {
        request_end(request, 0);
    } else if ((probe->fid = reach_by_name(request, request->inode)) &&
               (value = request_new_fid(request))) {
        request_step(request, P9_TXATTRWALK, probe->fid)->xattr =
            (struct p9_txattr){.newfid = value->number, .name = p9_string_of(probe->name)};
        request_send(request, finish_probe);
    }
}

static void end_probe(struct request *request, int error)
{
    (void)error;
    request->inode->absence.probing &= (uint8_t)~bit_of(((struct probe *)request)->name);
    request_wake(&request->inode->waiters);
}

static void probe(const struct request *cause, struct inode *inode, const char *name)
{
    static const struct request_kind kind = {
        .size = sizeof(struct probe), .start = start_probe, .ended = end_probe};
    struct absence *absence = current(cause->mount, inode);
    struct probe *errand;

    if ((absence->tried | absence->probing) & bit_of(name) ||
        !(errand = request_new_errand(cause->mount, &kind, inode)))
        return;
    absence->probing |= bit_of(name);
    errand->name = name;
    errand->request.caller = (struct caller){.uid = cause->caller.uid, .gid = cause->caller.gid};
    request_start_soon(&errand->request);
}

static void probe_siblings(const struct request *request)
{
    const struct name *name = TAILQ_FIRST(&request->inode->names);

    if (!name || name->directory->listing_expires < request->arrived ||
        !mount_has_dialect(request->mount))
        return;
    for (unsigned i = 0; i < SIBLINGS_AT_ONCE && (name = TAILQ_NEXT(name, sibling)); i++) {
        if (name->inode && !S_ISLNK(name->inode->attributes.mode))
            probe(request, name->inode, ACCESS_ACL);
        if (name->inode && inode_is_directory(name->inode))
            probe(request, name->inode, DEFAULT_ACL);
    }
}

bool absence_is_unknown(struct request *request, const char *name)
{
    const struct absence *absence = current(request->mount, request->inode);
    uint8_t bit = bit_of(name);

    if (absence->lacking & bit) {
        request_end(request, -ENODATA);
        return false;
    }
    if (absence->probing & bit) {
        request_wait(request, &request->inode->waiters);
        return false;
    }
    if (bit == ACCESS_BIT && !(absence->tried & bit))
        probe_siblings(request);
    return true;
}
