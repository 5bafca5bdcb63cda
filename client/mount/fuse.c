#include "client/mount/fuse.h"
#include "client/fs/core/interrupt.h"
#include "client/fs/lifecycle.h"
#include "client/mount/answer.h"
#include "client/mount/compat.h"
#include "client/mount/dispatch.h"
#include "client/mount/notifier.h"

#include <errno.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define INPUT_SIZE                                                                                 \
    (DISPATCH_LARGEST_WRITE + sizeof(struct fuse_in_header) + sizeof(struct fuse_write_in))
#define LARGEST_COPY (256 * KIB) /* a larger write keeps the buffer that it came in */

enum {
    REQUESTS_PER_PASS = 32,
};

/* Handles one request, or returns a negative errno. We read the device ourselves, so that a large
 * write can go to the server from the very buffer that it arrived in. */
static int take_request(struct channel *channel, int fd)
{
    if (!channel->input)
        channel->input = buffer_get(&channel->fs->buffers, INPUT_SIZE);
    struct buffer *input = channel->input;
    if (!input)
        return -EAGAIN;
    ssize_t size = read(fd, input->data, input->capacity);
    if (size < (ssize_t)sizeof(struct fuse_in_header))
        return size < 0 ? -errno : -EIO;
    compat_prepare(channel, input->data, (size_t)size);
    fuse_session_process_buf(channel->session,
                             &(struct fuse_buf){.size = (size_t)size, .mem = input->data});
    if (input->references > 1) {
        buffer_release(input);
        channel->input = NULL;
    }
    return 0;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct channel *channel = context;
    int error = 0;

    (void)what;
    /* After a large write, let it leave while it is still in the CPU's cache. */
    for (unsigned i = 0; i < REQUESTS_PER_PASS && !error && (i == 0 || channel->input); i++)
        error = take_request(channel, fd);
    /* ENOENT is a request that was interrupted as we read it. */
    if (!error || error == -EAGAIN || error == -EINTR || error == -ENOENT)
        return;
    if (error != -ENODEV)
        log_line("cannot read from the kernel: %s", strerror(-error));
    event_del(channel->readable);
    fs_stop(channel->fs, false);
}

static struct buffer *keep_data(struct frontend *frontend, const char **data, size_t size)
{
    struct channel *channel = channel_of(frontend);

    if (size > LARGEST_COPY)
        return buffer_hold(channel->input);
    struct buffer *copy = buffer_get(&channel->fs->buffers, size);
    if (copy)
        *data = memcpy(copy->data, *data, size);
    return copy;
}

static int get_groups(struct frontend *frontend, void *token, gid_t *groups, int room)
{
    (void)frontend;
    return fuse_req_getgroups(token, room, groups);
}

static void on_interrupt(fuse_req_t kernel, void *context)
{
    (void)kernel;
    interrupt_note_signal(context);
}

static void watch_signals(struct frontend *frontend, void *token, void *context)
{
    (void)frontend;
    fuse_req_interrupt_func(token, on_interrupt, context);
}

static int store_file(struct frontend *frontend, struct inode *inode, const void *data, size_t size)
{
    struct channel *channel = channel_of(frontend);
    struct fuse_bufvec vector = FUSE_BUFVEC_INIT(size);

    vector.buf[0].mem = unconst(data);
    return fuse_lowlevel_notify_store(channel->session, channel_node_id(channel, inode), 0, &vector,
                                      0);
}

static void drop_attributes(struct frontend *frontend, struct inode *inode)
{
    struct channel *channel = channel_of(frontend);

    notifier_drop_attributes(channel->notifier, channel_node_id(channel, inode));
}

static void drop_name(struct frontend *frontend, struct inode *directory, const char *name,
                      bool expire_only)
{
    struct channel *channel = channel_of(frontend);

    notifier_drop_name(channel->notifier, channel_node_id(channel, directory), name, expire_only);
}

static void drop_pages(struct frontend *frontend, struct inode *inode)
{
    struct channel *channel = channel_of(frontend);

    notifier_drop_pages(channel->notifier, channel_node_id(channel, inode),
                        inode_is_directory(inode));
}

static void store_byte(struct frontend *frontend, struct inode *inode, uint64_t offset, char byte)
{
    struct channel *channel = channel_of(frontend);

    notifier_store_byte(channel->notifier, channel_node_id(channel, inode), offset, byte);
}

static bool is_dropping_pages(struct frontend *frontend, struct inode *inode, uint64_t since)
{
    struct channel *channel = channel_of(frontend);

    return notifier_is_dropping_pages(channel->notifier, channel_node_id(channel, inode), since);
}

static bool is_dropping_names(struct frontend *frontend, struct inode *directory)
{
    struct channel *channel = channel_of(frontend);

    return notifier_is_dropping_names(channel->notifier, channel_node_id(channel, directory));
}

static bool await_notices(struct frontend *frontend, struct inode *inode, bool and_others,
                          struct notice_waiter *waiter)
{
    struct channel *channel = channel_of(frontend);

    return notifier_await_notices(channel->notifier, channel_node_id(channel, inode), and_others,
                                  waiter);
}

static bool is_idle(struct frontend *frontend)
{
    return notifier_is_idle(channel_of(frontend)->notifier);
}

static void wake_agent(struct frontend *frontend)
{
    agent_wake(&channel_of(frontend)->agent);
}

void channel_init(struct channel *channel, struct fs *fs)
{
    static const struct frontend_ops ops = {
        .answer = answer_send,
        .pack_entry = answer_pack_entry,
        .keep_data = keep_data,
        .get_groups = get_groups,
        .watch_signals = watch_signals,
        .drop_attributes = drop_attributes,
        .store_file = store_file,
        .drop_name = drop_name,
        .drop_pages = drop_pages,
        .store_byte = store_byte,
        .is_dropping_pages = is_dropping_pages,
        .is_dropping_names = is_dropping_names,
        .await_notices = await_notices,
        .is_idle = is_idle,
        .wake_agent = wake_agent,
    };

    *channel = (struct channel){.frontend.ops = &ops, .fs = fs};
}

/* The value of libfuse's -o, to be freed; or NULL. */
static char *join_options(const struct options *options)
{
    char source[PATH_MAX];
    char *list = NULL;

    snprintf(source, sizeof source, "fsname=%s", options->fs.source);
    int failed = fuse_opt_add_opt_escaped(&list, source);
    failed |= fuse_opt_add_opt(&list, "subtype=ninepin-mount");
    if (options->fs.kernel_checks)
        failed |= fuse_opt_add_opt(&list, "default_permissions");
    if (options->for_fuse)
        failed |= fuse_opt_add_opt(&list, options->for_fuse);
    if (!failed)
        return list;
    free(list);
    return NULL;
}

static struct fuse_session *new_session(struct channel *channel, const struct options *options)
{
    char *list = join_options(options);
    char *words[] = {unconst("ninepin-mount"), unconst("-o"), list, NULL};
    struct fuse_args arguments = FUSE_ARGS_INIT(3, words);

    if (!list)
        return NULL;
    struct fuse_session *session =
        fuse_session_new(&arguments, &dispatch_operations, sizeof dispatch_operations, channel);
    fuse_opt_free_args(&arguments);
    free(list);
    return session;
}

int channel_mount(struct channel *channel, const struct options *options, const char *mountpoint)
{
    channel->session = new_session(channel, options);
    if (!channel->session || fuse_session_mount(channel->session, mountpoint) != 0) {
        log_line("cannot mount on %s", mountpoint); /* libfuse has said why */
        return -EIO;
    }
    channel->is_mounted = true;
    int fd = fuse_session_fd(channel->session);
    channel->readable =
        event_new(channel->fs->base, fd, EV_READ | EV_PERSIST, on_readable, channel);
    if (!channel->readable || compat_attach(channel) != 0 ||
        evutil_make_socket_nonblocking(fd) != 0 || evutil_make_socket_closeonexec(fd) != 0 ||
        event_add(channel->readable, NULL) != 0) {
        log_line("cannot listen to the kernel: %s", strerror(errno));
        return -EIO;
    }
    return 0;
}

int channel_start(struct channel *channel)
{
    int error = notifier_new(&channel->notifier, channel->session, channel->fs->base);

    if (error)
        log_line("cannot start a thread: %s", strerror(-error));
    return error;
}

void channel_close(struct channel *channel)
{
    agent_close(&channel->agent);
    notifier_free(channel->notifier);
    if (channel->readable)
        event_free(channel->readable);
    if (channel->is_mounted)
        fuse_session_unmount(channel->session);
    if (channel->session)
        fuse_session_destroy(channel->session);
    buffer_release(channel->input);
}
