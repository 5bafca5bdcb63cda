#include "proto/layout.h"

static void qid(struct wire *w, struct p9_qid *id)
{
    wire_u8(w, NULL, &id->type);
    wire_u32(w, NULL, &id->version);
    wire_u64(w, "qid", &id->path);
}

static void timestamp(struct wire *w, const char *name, struct p9_time *time)
{
    wire_u64(w, name, &time->seconds);
    wire_u64(w, NULL, &time->nanoseconds);
}

static void attributes(struct wire *w, struct p9_attributes *a)
{
    wire_u64(w, "valid", &a->valid);
    qid(w, &a->qid);
    wire_u32(w, "mode", &a->mode);
    wire_u32(w, "uid", &a->uid);
    wire_u32(w, "gid", &a->gid);
    wire_u64(w, "nlink", &a->nlink);
    wire_u64(w, NULL, &a->rdev);
    wire_u64(w, "size", &a->size);
    wire_u64(w, NULL, &a->blksize);
    wire_u64(w, NULL, &a->blocks);
    timestamp(w, NULL, &a->atime);
    timestamp(w, "mtime", &a->mtime);
    timestamp(w, NULL, &a->ctime);
    timestamp(w, NULL, &a->btime);
    wire_u64(w, NULL, &a->gen);
    wire_u64(w, NULL, &a->data_version);
}

/* Only the count: where the bytes go is the codec's decision. */
static void payload(struct wire *w, struct p9_message *m)
{
    wire_u32(w, "count", &m->payload.count);
    w->has_payload = true;
}

static void twalk(struct wire *w, struct p9_message *m)
{
    wire_u32(w, "newfid", &m->walk.newfid);
    wire_u16(w, NULL, &m->walk.count);
    w->failed |= m->walk.count > P9_WALK_MAX;
    for (unsigned i = 0; i < m->walk.count && !w->failed; i++)
        wire_string(w, "name", &m->walk.names[i]);
}

static void rwalk(struct wire *w, struct p9_message *m)
{
    wire_u16(w, NULL, &m->walked.count);
    w->failed |= m->walked.count > P9_WALK_MAX;
    for (unsigned i = 0; i < m->walked.count && !w->failed; i++)
        qid(w, &m->walked.qids[i]);
}

static void tfsync(struct wire *w, struct p9_message *m)
{
    /* Some clients leave the field out. */
    if (w->mode == WIRE_DECODE && w->used == w->capacity)
        m->datasync = 0;
    else
        wire_u32(w, "datasync", &m->datasync);
}

static void tchain(struct wire *w, struct p9_message *m)
{
    wire_u32(w, "uid", &m->caller.uid);
    wire_u32(w, "gid", &m->caller.gid);
    wire_u16(w, "groups", &m->caller.group_count);
    wire_view(w, &m->caller.groups, m->caller.group_count * sizeof(uint32_t));
    payload(w, m);
}

static void rsession(struct wire *w, struct p9_message *m)
{
    wire_u64(w, "id", &m->session.id);
    wire_u32(w, "flags", &m->session.flags);
    wire_bytes(w, m->session.boot_id, sizeof m->session.boot_id);
}

static void qid_only(struct wire *w, struct p9_message *m)
{
    qid(w, &m->qid);
}

static void rlerror(struct wire *w, struct p9_message *m)
{
    wire_u32(w, "ecode", &m->ecode);
}

static void version(struct wire *w, struct p9_message *m)
{
    wire_u32(w, "msize", &m->version.msize);
    wire_string(w, "version", &m->version.version);
}

static void tauth(struct wire *w, struct p9_message *m)
{
    wire_u32(w, "afid", &m->attach.afid);
    wire_string(w, "uname", &m->attach.uname);
    wire_string(w, "aname", &m->attach.aname);
    wire_u32(w, "n_uname", &m->attach.n_uname);
}

static void tflush(struct wire *w, struct p9_message *m)
{
    wire_u16(w, "oldtag", &m->oldtag);
}

static void tlopen(struct wire *w, struct p9_message *m)
{
    wire_u32(w, "flags", &m->open_flags);
}

static void ropen(struct wire *w, struct p9_message *m)
{
    qid(w, &m->opened.qid);
    wire_u32(w, "iounit", &m->opened.iounit);
}

static void tlcreate(struct wire *w, struct p9_message *m)
{
    wire_string(w, "name", &m->create.name);
    wire_u32(w, "flags", &m->create.flags);
    wire_u32(w, "mode", &m->create.mode);
    wire_u32(w, "gid", &m->create.gid);
}

static void ttmpfile(struct wire *w, struct p9_message *m)
{
    wire_u32(w, "flags", &m->create.flags);
    wire_u32(w, "mode", &m->create.mode);
    wire_u32(w, "gid", &m->create.gid);
}

static void tsymlink(struct wire *w, struct p9_message *m)
{
    wire_string(w, "name", &m->create.name);
    wire_string(w, "target", &m->create.target);
    wire_u32(w, "gid", &m->create.gid);
}

static void tmknod(struct wire *w, struct p9_message *m)
{
    wire_string(w, "name", &m->create.name);
    wire_u32(w, "mode", &m->create.mode);
    wire_u32(w, "major", &m->create.major);
    wire_u32(w, "minor", &m->create.minor);
    wire_u32(w, "gid", &m->create.gid);
}

static void tmkdir(struct wire *w, struct p9_message *m)
{
    wire_string(w, "name", &m->create.name);
    wire_u32(w, "mode", &m->create.mode);
    wire_u32(w, "gid", &m->create.gid);
}

static void tlink(struct wire *w, struct p9_message *m)
{
    wire_u32(w, "source", &m->link.source);
    wire_string(w, "name", &m->link.name);
}

static void trename(struct wire *w, struct p9_message *m)
{
    wire_u32(w, "new_directory", &m->rename.new_directory);
    wire_string(w, "new_name", &m->rename.new_name);
}

static void trenameat(struct wire *w, struct p9_message *m)
{
    wire_string(w, "old_name", &m->rename.old_name);
    trename(w, m);
}

static void trenameat2(struct wire *w, struct p9_message *m)
{
    trenameat(w, m);
    wire_u32(w, "flags", &m->rename.flags);
}

static void tunlinkat(struct wire *w, struct p9_message *m)
{
    wire_string(w, "name", &m->unlink.name);
    wire_u32(w, "flags", &m->unlink.flags);
}

static void rreadlink(struct wire *w, struct p9_message *m)
{
    wire_string(w, "target", &m->target);
}

static void tgetattr(struct wire *w, struct p9_message *m)
{
    wire_u64(w, "mask", &m->getattr_mask);
}

static void rgetattr(struct wire *w, struct p9_message *m)
{
    attributes(w, &m->attributes);
}

static void tsetattr(struct wire *w, struct p9_message *m)
{
    wire_u32(w, "valid", &m->setattr.valid);
    wire_u32(w, "mode", &m->setattr.mode);
    wire_u32(w, "uid", &m->setattr.uid);
    wire_u32(w, "gid", &m->setattr.gid);
    wire_u64(w, "size", &m->setattr.size);
    timestamp(w, "atime", &m->setattr.atime);
    timestamp(w, "mtime", &m->setattr.mtime);
}

static void rstatfs(struct wire *w, struct p9_message *m)
{
    wire_u32(w, "type", &m->statfs.type);
    wire_u32(w, "bsize", &m->statfs.bsize);
    wire_u64(w, "blocks", &m->statfs.blocks);
    wire_u64(w, "bfree", &m->statfs.bfree);
    wire_u64(w, "bavail", &m->statfs.bavail);
    wire_u64(w, "files", &m->statfs.files);
    wire_u64(w, "ffree", &m->statfs.ffree);
    wire_u64(w, "fsid", &m->statfs.fsid);
    wire_u32(w, "namelen", &m->statfs.namelen);
}

static void txattrwalk(struct wire *w, struct p9_message *m)
{
    wire_u32(w, "newfid", &m->xattr.newfid);
    wire_string(w, "name", &m->xattr.name);
}

static void txattrcreate(struct wire *w, struct p9_message *m)
{
    wire_string(w, "name", &m->xattr.name);
    wire_u64(w, "size", &m->xattr.size);
    wire_u32(w, "flags", &m->xattr.flags);
}

static void size_only(struct wire *w, struct p9_message *m)
{
    wire_u64(w, "size", &m->size);
}

static void count_only(struct wire *w, struct p9_message *m)
{
    wire_u32(w, "count", &m->count);
}

static void tread(struct wire *w, struct p9_message *m)
{
    wire_u64(w, "offset", &m->io.offset);
    wire_u32(w, "count", &m->io.count);
}

static void twrite(struct wire *w, struct p9_message *m)
{
    wire_u64(w, "offset", &m->io.offset);
    payload(w, m);
}

static void lock_range(struct wire *w, struct p9_message *m)
{
    wire_u64(w, "start", &m->lock.start);
    wire_u64(w, "length", &m->lock.length);
    wire_u32(w, "proc_id", &m->lock.proc_id);
    wire_string(w, "client_id", &m->lock.client_id);
}

static void tlock(struct wire *w, struct p9_message *m)
{
    wire_u8(w, "type", &m->lock.type);
    wire_u32(w, "flags", &m->lock.flags);
    lock_range(w, m);
}

static void rlock(struct wire *w, struct p9_message *m)
{
    wire_u8(w, "status", &m->lock_status);
}

static void getlock(struct wire *w, struct p9_message *m)
{
    wire_u8(w, "type", &m->lock.type);
    lock_range(w, m);
}

static void tsession(struct wire *w, struct p9_message *m)
{
    wire_u64(w, "id", &m->session.id);
}

static void tresume(struct wire *w, struct p9_message *m)
{
    wire_u64(w, "features", &m->session.features);
    wire_bytes(w, m->session.secret, sizeof m->session.secret);
    wire_bytes(w, m->session.boot_id, sizeof m->session.boot_id);
}

static void rresume(struct wire *w, struct p9_message *m)
{
    wire_u32(w, "flags", &m->session.flags);
    wire_u8(w, "predecessor", &m->session.predecessor);
    wire_u64(w, "time", &m->session.host_time);
    tresume(w, m);
}

static void taccess(struct wire *w, struct p9_message *m)
{
    wire_u32(w, "mode", &m->access_mode);
}

static void twatch(struct wire *w, struct p9_message *m)
{
    wire_u64(w, "cookie", &m->cookie);
}

static void rwatch(struct wire *w, struct p9_message *m)
{
    wire_u8(w, "vouched", &m->vouched);
}

static void tfallocate(struct wire *w, struct p9_message *m)
{
    wire_u32(w, "mode", &m->fallocate.mode);
    wire_u64(w, "offset", &m->fallocate.offset);
    wire_u64(w, "length", &m->fallocate.length);
}

static void tseek(struct wire *w, struct p9_message *m)
{
    wire_u64(w, "offset", &m->seek.offset);
    wire_u32(w, "whence", &m->seek.whence);
}

static void rseek(struct wire *w, struct p9_message *m)
{
    wire_u64(w, "offset", &m->offset);
}

static void tcopy(struct wire *w, struct p9_message *m)
{
    wire_u64(w, "offset", &m->copy.offset);
    wire_u32(w, "target", &m->copy.target);
    wire_u64(w, "target_offset", &m->copy.target_offset);
    wire_u64(w, "length", &m->copy.length);
}

static const struct layout layouts[UINT8_MAX + 1] = {
    [P9_RLERROR] = {"Rlerror", false, rlerror},
    [P9_TSTATFS] = {"Tstatfs", true, NULL},
    [P9_RSTATFS] = {"Rstatfs", false, rstatfs},
    [P9_TLOPEN] = {"Tlopen", true, tlopen},
    [P9_RLOPEN] = {"Rlopen", false, ropen},
    [P9_TLCREATE] = {"Tlcreate", true, tlcreate},
    [P9_RLCREATE] = {"Rlcreate", false, ropen},
    [P9_TSYMLINK] = {"Tsymlink", true, tsymlink},
    [P9_RSYMLINK] = {"Rsymlink", false, qid_only},
    [P9_TMKNOD] = {"Tmknod", true, tmknod},
    [P9_RMKNOD] = {"Rmknod", false, qid_only},
    [P9_TRENAME] = {"Trename", true, trename},
    [P9_RRENAME] = {"Rrename", false, NULL},
    [P9_TREADLINK] = {"Treadlink", true, NULL},
    [P9_RREADLINK] = {"Rreadlink", false, rreadlink},
    [P9_TGETATTR] = {"Tgetattr", true, tgetattr},
    [P9_RGETATTR] = {"Rgetattr", false, rgetattr},
    [P9_TSETATTR] = {"Tsetattr", true, tsetattr},
    [P9_RSETATTR] = {"Rsetattr", false, NULL},
    [P9_TXATTRWALK] = {"Txattrwalk", true, txattrwalk},
    [P9_RXATTRWALK] = {"Rxattrwalk", false, size_only},
    [P9_TXATTRCREATE] = {"Txattrcreate", true, txattrcreate},
    [P9_RXATTRCREATE] = {"Rxattrcreate", false, NULL},
    [P9_TREADDIR] = {"Treaddir", true, tread},
    [P9_RREADDIR] = {"Rreaddir", false, payload},
    [P9_TFSYNC] = {"Tfsync", true, tfsync},
    [P9_RFSYNC] = {"Rfsync", false, NULL},
    [P9_TLOCK] = {"Tlock", true, tlock},
    [P9_RLOCK] = {"Rlock", false, rlock},
    [P9_TGETLOCK] = {"Tgetlock", true, getlock},
    [P9_RGETLOCK] = {"Rgetlock", false, getlock},
    [P9_TLINK] = {"Tlink", true, tlink},
    [P9_RLINK] = {"Rlink", false, NULL},
    [P9_TMKDIR] = {"Tmkdir", true, tmkdir},
    [P9_RMKDIR] = {"Rmkdir", false, qid_only},
    [P9_TRENAMEAT] = {"Trenameat", true, trenameat},
    [P9_RRENAMEAT] = {"Rrenameat", false, NULL},
    [P9_TUNLINKAT] = {"Tunlinkat", true, tunlinkat},
    [P9_RUNLINKAT] = {"Runlinkat", false, NULL},
    [P9_TVERSION] = {"Tversion", false, version},
    [P9_RVERSION] = {"Rversion", false, version},
    [P9_TAUTH] = {"Tauth", false, tauth},
    [P9_RAUTH] = {"Rauth", false, qid_only},
    [P9_TATTACH] = {"Tattach", true, tauth},
    [P9_RATTACH] = {"Rattach", false, qid_only},
    [P9_TFLUSH] = {"Tflush", false, tflush},
    [P9_RFLUSH] = {"Rflush", false, NULL},
    [P9_TWALK] = {"Twalk", true, twalk},
    [P9_RWALK] = {"Rwalk", false, rwalk},
    [P9_TREAD] = {"Tread", true, tread},
    [P9_RREAD] = {"Rread", false, payload},
    [P9_TWRITE] = {"Twrite", true, twrite},
    [P9_RWRITE] = {"Rwrite", false, count_only},
    [P9_TCLUNK] = {"Tclunk", true, NULL},
    [P9_RCLUNK] = {"Rclunk", false, NULL},
    [P9_TREMOVE] = {"Tremove", true, NULL},
    [P9_RREMOVE] = {"Rremove", false, NULL},
    [P9_TCHAIN] = {"Tchain", false, tchain},
    [P9_RCHAIN] = {"Rchain", false, payload},
    [P9_TSESSION] = {"Tsession", false, tsession},
    [P9_RSESSION] = {"Rsession", false, rsession},
    [P9_TREADDIRPLUS] = {"Treaddirplus", true, tread},
    [P9_RREADDIRPLUS] = {"Rreaddirplus", false, payload},
    [P9_TWATCH] = {"Twatch", true, twatch},
    [P9_RWATCH] = {"Rwatch", false, rwatch},
    [P9_TCHANGES] = {"Tchanges", false, count_only},
    [P9_RCHANGES] = {"Rchanges", false, payload},
    [P9_TAPPEND] = {"Tappend", true, payload},
    [P9_RAPPEND] = {"Rappend", false, count_only},
    [P9_TFALLOCATE] = {"Tfallocate", true, tfallocate},
    [P9_RFALLOCATE] = {"Rfallocate", false, NULL},
    [P9_TSEEK] = {"Tseek", true, tseek},
    [P9_RSEEK] = {"Rseek", false, rseek},
    [P9_TCOPY] = {"Tcopy", true, tcopy},
    [P9_RCOPY] = {"Rcopy", false, size_only},
    [P9_TRENAMEAT2] = {"Trenameat2", true, trenameat2},
    [P9_RRENAMEAT2] = {"Rrenameat2", false, NULL},
    [P9_TSTATUS] = {"Tstatus", false, count_only},
    [P9_RSTATUS] = {"Rstatus", false, payload},
    [P9_TRESUME] = {"Tresume", true, tresume},
    [P9_RRESUME] = {"Rresume", false, rresume},
    [P9_TACCESS] = {"Taccess", true, taccess},
    [P9_RACCESS] = {"Raccess", false, NULL},
    [P9_TFFLUSH] = {"Tfflush", true, NULL},
    [P9_RFFLUSH] = {"Rfflush", false, NULL},
    [P9_TBARRIER] = {"Tbarrier", false, NULL},
    [P9_RBARRIER] = {"Rbarrier", false, NULL},
    [P9_TTMPFILE] = {"Ttmpfile", true, ttmpfile},
    [P9_RTMPFILE] = {"Rtmpfile", false, ropen},
    [P9_TSYNCFS] = {"Tsyncfs", true, NULL},
    [P9_RSYNCFS] = {"Rsyncfs", false, NULL},
    [P9_TORDERED] = {"Tordered", false, tchain},
    [P9_RORDERED] = {"Rordered", false, payload},
    [P9_TEXPORTS] = {"Texports", false, count_only},
    [P9_REXPORTS] = {"Rexports", false, payload},
    [P9_TDISCONNECT] = {"Tdisconnect", false, tsession},
    [P9_RDISCONNECT] = {"Rdisconnect", false, NULL},
};

const struct layout *layout_of(uint8_t type)
{
    return layouts[type].name ? &layouts[type] : NULL;
}

void layout_entry(struct wire *wire, struct p9_entry *entry, bool with_attributes)
{
    qid(wire, &entry->qid);
    wire_u64(wire, "offset", &entry->offset);
    wire_u8(wire, "type", &entry->type);
    wire_string(wire, "name", &entry->name);
    if (with_attributes)
        attributes(wire, &entry->attributes);
}

void layout_export(struct wire *wire, struct p9_export *export)
{
    wire_u32(wire, "flags", &export->flags);
    wire_string(wire, "aname", &export->aname);
}

void layout_change(struct wire *wire, struct p9_change *change, bool with_events)
{
    wire_u64(wire, "cookie", &change->cookie);
    wire_u8(wire, "what", &change->what);
    wire_string(wire, "name", &change->name);
    attributes(wire, &change->attributes);
    if (with_events) {
        wire_u16(wire, "events", &change->events);
        wire_u32(wire, "move", &change->move);
    }
}
