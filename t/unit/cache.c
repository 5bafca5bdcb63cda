/* Drives the mount's cache through seeded orders of calls, changes on the host, reports, notices,
 * evictions and reconnections. Now and then it checks the two promises:
 *
 * - Once the reports are in and the short timeouts are over, all that the kernel or the daemon
 *   still trusts is what the host has.
 * - When a lock is granted, the same holds at once. */
#include "t/unit/cache_model/model.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    SEEDS = 10000,
    ROUNDS = 12,
    LONGEST_ROUND = 120, /* in steps */
};

static const struct cache_policy policies[] = {
    {CACHE_AUTO, .has_watches = true, .has_barrier = true, .can_expire = true},
    {CACHE_AUTO, .has_watches = true, .has_barrier = true},
    {CACHE_AUTO, .has_watches = true, .can_expire = true},
    {CACHE_AUTO, .can_expire = true},
    {CACHE_FAST, .has_watches = true, .has_barrier = true, .pipelines = true, .can_expire = true},
};

/* How many facts were found to be trusted, and so were compared. */
struct tally {
    unsigned names, attributes, listings, pages, xattrs;
    unsigned absences, vouched_names, vouched_pages; /* that would be answered without the server */
};

struct run {
    struct model model;
    uint64_t seed, random;
    int busy_directories; /* fewer make for more collisions */
    struct tally tally;
};

#define EXPECT(run, condition, what)                                                               \
    do {                                                                                           \
        if (!(condition))                                                                          \
            ck_abort_msg("seed %" PRIu64 ": stale %s", (run)->seed, what);                         \
    } while (0)

static int pick(struct run *run, int count)
{
    return (int)(unit_random(&run->random) % (uint64_t)count);
}

static void set_up(struct run *run, struct cache_policy policy)
{
    struct model *model = &run->model;
    struct p9_attributes root = {0};
    struct cache_entry entry;

    model->now = 1000 * SECOND;
    model->kernel.attr_version = 1;
    host_init(&model->host, pick(run, 2));
    cache_init(&model->cache, &kernel_hooks, &model->kernel);
    cache_set_policy(&model->cache, policy);
    root = host_attributes(&model->host, 0);
    REQUIRE(inode_obtain(&model->cache, &root, &model->cache.root) == 0);
    kernel_get_inode(&model->kernel, model->cache.root);
    for (int directory = 1; directory < DIRECTORIES; directory++) {
        struct p9_attributes attributes = host_attributes(&model->host, directory);
        char name[] = {(char)('0' + directory), '\0'};
        REQUIRE(cache_fill_entry(&model->cache, model->cache.root, name, &attributes,
                                 cache_begin(&model->cache, model->now), &entry) == 0);
        kernel_get_inode(&model->kernel, entry.inode);
    }
    run->busy_directories = 1 + pick(run, DIRECTORIES);
}

static void tear_down(struct model *model)
{
    memset(&model->kernel, 0, sizeof model->kernel);
    inode_free_all(&model->cache);
}

static int pick_directory(struct run *run)
{
    return DIRECTORIES - 1 - pick(run, run->busy_directories);
}

static struct kernel_inode *pick_inode(struct run *run)
{
    struct kernel_inode *inodes = run->model.kernel.inodes;
    int index = pick(run, KERNEL_INODES / 4);

    for (int tries = 0; tries < KERNEL_INODES && !inodes[index].inode; tries++)
        index = (index + 1) % KERNEL_INODES;
    return &inodes[index];
}

static void begin_call(struct run *run, struct model_call *call)
{
    *call = (struct model_call){0};
    /* Most calls only look. */
    call->kind = (enum call_kind)pick(run, pick(run, 2) ? CALL_KINDS : CALL_OPEN);
    call->directory = pick_directory(run);
    call->name = pick(run, NAMES);
    call->new_directory = pick_directory(run);
    call->new_name = pick(run, NAMES);
    call->inode = pick_inode(run);
    call_begin(&run->model, call);
}

static void change_host(struct run *run)
{
    struct host *host = &run->model.host;
    int directory = pick_directory(run);
    int name = pick(run, NAMES);
    int other_directory = pick_directory(run);
    int other_name = pick(run, NAMES);
    int file = host->entries[directory][name];

    if (file == NO_FILE) {
        if (pick(run, 4))
            host_create(host, directory, name);
        else
            host_change(host, directory, &host->files[directory].mode_version);
        return;
    }
    uint64_t *versions[] = {&host->files[file].mode_version, &host->files[file].data_version,
                            &host->files[file].xattr_version};
    int choice = pick(run, 6);
    if (choice < 3)
        host_change(host, file, versions[choice]);
    else if (choice == 3)
        host_link(host, directory, name, other_name);
    else if (choice == 4)
        host_unlink(host, directory, name);
    else
        host_rename(host, directory, name, other_directory, other_name);
}

static void deliver_report(struct model *model)
{
    struct host *host = &model->host;

    if (host->report_count == 0)
        return;
    if (host->reports[0].what & P9_CHANGE_OVERFLOW)
        cache_lose_reports(&model->cache);
    else
        cache_apply_report(&model->cache, &host->reports[0], model->now);
    memmove(host->reports, host->reports + 1, --host->report_count * sizeof *host->reports);
}

static void reconnect(struct model *model)
{
    struct inode *inode;

    for (int i = 0; i < CALLS; i++)
        call_lose(model, &model->calls[i]);
    host_disconnect(&model->host);
    LIST_FOREACH (inode, &model->cache.all_inodes, link)
        cache_lose_watch(&model->cache, inode);
}

static void close_file(struct kernel_inode *inode)
{
    if (inode->is_open && inode->users == 0) {
        LIST_INIT(&inode->inode->handles);
        inode->is_open = false;
    }
}

static void take_rare_step(struct run *run)
{
    struct model *model = &run->model;

    switch (pick(run, 6)) {
    case 0:
        reconnect(model);
        break;
    case 1:
        host_overflow(&model->host);
        break;
    case 2:
        host_end_watch(&model->host, pick_directory(run));
        break;
    case 3:
        model->now += (uint64_t)pick(run, 20) * SECOND;
        break;
    default:
        close_file(pick_inode(run));
    }
}

static void take_step(struct run *run)
{
    struct model *model = &run->model;
    struct model_call *call = &model->calls[pick(run, CALLS)];
    int choice = pick(run, 100);

    model->now += (uint64_t)pick(run, 2000) * MICROSECOND;
    if (choice < 64 && call->phase == PHASE_FREE)
        begin_call(run, call);
    else if (choice < 64)
        call_advance(model, call);
    else if (choice < 72)
        change_host(run);
    else if (choice < 80)
        host_report(&model->host);
    else if (choice < 88)
        deliver_report(model);
    else if (choice < 92)
        kernel_take_name_notice(&model->kernel, pick_directory(run));
    else if (choice < 95)
        kernel_take_page_notice(pick_inode(run));
    else if (choice < 98)
        kernel_evict(&model->kernel, &model->cache, pick_inode(run));
    else
        take_rare_step(run);
}

static void finish_calls(struct model *model, enum call_kind from_kind)
{
    for (int i = 0; i < CALLS; i++) {
        while (model->calls[i].kind >= from_kind && model->calls[i].phase != PHASE_FREE)
            call_advance(model, &model->calls[i]);
    }
}

static void deliver_reports(struct model *model)
{
    while (model->host.event_count > 0 || model->host.report_count > 0) {
        host_report(&model->host);
        deliver_report(model);
    }
}

static void deliver_notices(struct kernel *kernel)
{
    for (int directory = 0; directory < DIRECTORIES; directory++) {
        while (kernel->notice_counts[directory] > 0)
            REQUIRE(kernel_take_name_notice(kernel, directory));
    }
    for (int i = 0; i < KERNEL_INODES; i++)
        kernel_take_page_notice(&kernel->inodes[i]);
}

static bool are_equal(const struct p9_attributes *one, const struct p9_attributes *other)
{
    return one->mode == other->mode && one->nlink == other->nlink &&
           one->mtime.seconds == other->mtime.seconds && one->ctime.seconds == other->ctime.seconds;
}

static void check_inode(struct run *run, const struct kernel_inode *inode)
{
    const struct model *model = &run->model;
    const struct host_file *file = &model->host.files[inode->file];
    struct p9_attributes truth = host_attributes(&model->host, inode->file);
    struct p9_payload list;

    if (cache_has_attributes(inode->inode, model->now))
        EXPECT(run, are_equal(&inode->inode->attributes, &truth), "attributes in the daemon");
    if (cache_has_xattr_list(inode->inode, 0, model->now, &list)) {
        EXPECT(run, memcmp(list.data, &file->xattr_version, list.count) == 0, "xattr list");
        run->tally.xattrs++;
    }
    if (cache_is_vouched(inode->inode, model->now))
        EXPECT(run, inode->inode->attributes.mode == truth.mode, "mode that is vouched for");
    if (inode->has_pages && inode->file >= DIRECTORIES &&
        cache_is_vouched(inode->inode, model->now) &&
        cache_pages_are_current(inode->inode, model->now)) {
        EXPECT(run, inode->data_version == file->data_version, "pages that an open would keep");
        run->tally.vouched_pages++;
    }
    /* The kernel refreshes attributes that have expired before it uses pages. */
    if (inode->expires <= model->now)
        return;
    EXPECT(run, are_equal(&inode->attributes, &truth), "attributes in the kernel");
    run->tally.attributes++;
    if (inode->has_pages && inode->file < DIRECTORIES) {
        const int *entries = model->host.entries[inode->file];
        EXPECT(run, memcmp(inode->listing, entries, sizeof inode->listing) == 0, "listing");
        run->tally.listings++;
    } else if (inode->has_pages && inode->is_open) {
        EXPECT(run, inode->data_version == file->data_version, "pages");
        run->tally.pages++;
    }
}

static void check_name_in_daemon(struct run *run, int directory, int name)
{
    const struct model *model = &run->model;
    struct inode *parent = model->kernel.inodes[directory].inode;
    const struct inode *inode =
        cache_vouched_entry(&model->cache, parent, model_names[name], model->now);
    int file = model->host.entries[directory][name];

    if (cache_lacks_name(&model->cache, parent, model_names[name], model->now)) {
        EXPECT(run, file == NO_FILE, "absence in the daemon");
        run->tally.absences++;
    }
    if (inode) {
        EXPECT(run, file == (int)inode->attributes.qid.path, "name in the daemon");
        run->tally.vouched_names++;
    }
}

static void check(struct run *run)
{
    const struct model *model = &run->model;

    for (int place = 0; place < DIRECTORIES * NAMES; place++) {
        const struct kernel_dentry *dentry = &model->kernel.dentries[place / NAMES][place % NAMES];
        int file = dentry->inode ? dentry->inode->file : NO_FILE;
        if (dentry->serial && dentry->expires > model->now) {
            EXPECT(run, file == model->host.entries[place / NAMES][place % NAMES], "dentry");
            run->tally.names++;
        }
        check_name_in_daemon(run, place / NAMES, place % NAMES);
    }
    for (int i = 0; i < KERNEL_INODES; i++) {
        if (model->kernel.inodes[i].inode)
            check_inode(run, &model->kernel.inodes[i]);
    }
}

static void settle(struct model *model)
{
    finish_calls(model, CALL_LOOKUP);
    deliver_reports(model);
    /* A listing lasts a second, and so do the attributes that are fetched at the end of that. */
    model->now += 2 * SECOND + 1;
}

/* Replies that were on their way at the grant must not bring anything old back. */
static void grant_lock(struct model *model, struct cache_policy policy)
{
    struct p9_attributes attributes = host_attributes(&model->host, FILES - 1);
    struct inode *locked;

    finish_calls(model, CALL_CHMOD);
    if (policy.has_barrier)
        deliver_reports(model);
    attributes.qid.path = FILES;
    REQUIRE(inode_obtain(&model->cache, &attributes, &locked) == 0);
    cache_note_lock(&model->cache, locked, &attributes, cache_begin(&model->cache, model->now),
                    model->now);
    inode_release(&model->cache, locked);
    finish_calls(model, CALL_LOOKUP);
}

/* The kernel's inodes would otherwise pile up, and crowd out those that have names. */
static void evict_removed_files(struct model *model)
{
    for (int i = DIRECTORIES; i < KERNEL_INODES; i++) {
        struct kernel_inode *inode = &model->kernel.inodes[i];
        if (inode->inode && model->host.files[inode->file].links == 0) {
            close_file(inode);
            kernel_evict(&model->kernel, &model->cache, inode);
        }
    }
}

static void run_seed(struct run *run, struct cache_policy policy)
{
    struct model *model = &run->model;

    memset(model, 0, sizeof *model);
    run->random = run->seed;
    set_up(run, policy);
    for (int round = 0; round < ROUNDS; round++) {
        for (int steps = pick(run, LONGEST_ROUND); steps > 0; steps--)
            take_step(run);
        if (pick(run, 2))
            grant_lock(model, policy);
        else
            settle(model);
        deliver_notices(&model->kernel);
        check(run);
        evict_removed_files(model);
    }
    tear_down(model);
}

START_TEST(nothing_stale_is_trusted)
{
    struct run *run = calloc(1, sizeof *run);

    ck_assert_ptr_nonnull(run);
    for (run->seed = 1; run->seed <= SEEDS; run->seed++)
        run_seed(run, policies[_i]);
    struct tally tally = run->tally;
    free(run);
    /* A cache that kept nothing would pass too. Without watches, little outlasts a check. */
    if (policies[_i].has_watches) {
        ck_assert_uint_gt(tally.names, SEEDS);
        ck_assert_uint_gt(tally.attributes, SEEDS);
        ck_assert_uint_gt(tally.listings, SEEDS / 20);
        ck_assert_uint_gt(tally.pages, SEEDS / 200);
        ck_assert_uint_gt(tally.xattrs, SEEDS / 20);
    }
    if (policies[_i].pipelines) {
        ck_assert_uint_gt(tally.absences, SEEDS);
        ck_assert_uint_gt(tally.vouched_names, SEEDS);
        ck_assert_uint_gt(tally.vouched_pages, SEEDS / 200);
    }
}

/* Orders that the seeds seldom reach. Each has a file with two links in a watched directory, and a
 * question about it whose answer, from before a change, comes late. */
enum overtaker {
    REPORT_OF_WHAT_IS_KNOWN,
    NEWER_ANSWER,
    REPORT_OF_A_LOST_LINK,
    OVERTAKERS,
};

static struct inode *look_up_first_name(struct model *model)
{
    struct model_call *call = &model->calls[0];

    *call = (struct model_call){.kind = CALL_LOOKUP};
    call_begin(model, call);
    finish_calls(model, CALL_LOOKUP);
    return model->kernel.dentries[0][0].inode->inode;
}

START_TEST(an_overtaken_answer_is_not_kept)
{
    struct run *run = calloc(1, sizeof *run);
    struct model *model = &run->model;
    struct cache *cache = &model->cache;
    struct host *host = &model->host;
    int file = DIRECTORIES;

    set_up(run, policies[0]);
    host_create(host, 0, 0);
    host_link(host, 0, 0, 1);
    struct inode *inode = look_up_first_name(model);
    ck_assert(cache_has_attributes(inode, model->now + 10 * SECOND));
    struct p9_attributes old = host_attributes(host, file);
    if (_i == REPORT_OF_A_LOST_LINK) {
        host_create(host, 0, 2); /* its report takes the inode off the list of hard links */
        deliver_reports(model);
        host_unlink(host, 0, 1);
    } else {
        host_change(host, file, &host->files[file].mode_version);
    }
    struct p9_attributes new = host_attributes(host, file);
    if (_i == REPORT_OF_WHAT_IS_KNOWN)
        cache_fill_attributes(cache, inode, &new, cache_begin(cache, model->now));

    struct ticket late = cache_begin(cache, model->now);
    if (_i == NEWER_ANSWER)
        cache_fill_attributes(cache, inode, &new, cache_begin(cache, model->now));
    else
        deliver_reports(model);
    cache_fill_attributes(cache, inode, &old, late);
    ck_assert(!cache_has_attributes(inode, model->now));
    tear_down(model);
    free(run);
}

START_TEST(an_old_kernel_keeps_the_dentry_of_an_open_file_that_we_rename)
{
    struct run *run = calloc(1, sizeof *run);
    struct model *model = &run->model;
    struct model_call *call = &model->calls[0];

    set_up(run, policies[1]);
    host_create(&model->host, 0, 0);
    struct inode *inode = look_up_first_name(model);
    LIST_INSERT_HEAD(&inode->handles, &model->handles[0], link);
    *call = (struct model_call){.kind = CALL_RENAME, .new_name = 1};
    call_begin(model, call);
    call_advance(model, call);
    host_create(&model->host, 0, 2); /* its report outdates the rename's ticket */
    deliver_reports(model);
    finish_calls(model, CALL_LOOKUP);
    deliver_notices(&model->kernel);
    ck_assert_ptr_nonnull(model->kernel.dentries[0][1].inode);
    ck_assert_uint_eq(model->kernel.dentries[0][1].expires, 0);
    tear_down(model);
    free(run);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, an_old_kernel_keeps_the_dentry_of_an_open_file_that_we_rename);
    tcase_add_loop_test(tests, an_overtaken_answer_is_not_kept, 0, OVERTAKERS);
    tcase_add_loop_test(tests, nothing_stale_is_trusted, 0, ARRAY_LENGTH(policies));
}
