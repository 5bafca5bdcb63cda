#include "client/cli/admin.h"

#include "client/cli/base/output.h"
#include "common/log.h"
#include "proto/codec.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* As remote_call. A server that lacks the request gives -EOPNOTSUPP, which is logged. `what`
 * follows "cannot". */
static int call_ninepind(struct remote *remote, const char *where, const char *what,
                         const struct p9_message *request, struct p9_message *reply, void *payload)
{
    if (!remote->session.dialect) {
        log_line("%s is not a ninepind, and cannot %s", where, what);
        return -EOPNOTSUPP;
    }
    int error = remote_call(remote, request, reply, payload);
    if (error == -EOPNOTSUPP)
        log_line("%s is an older ninepind, and cannot %s; upgrade it", where, what);
    return error;
}

static int print_exports(struct p9_payload rest, bool with_access)
{
    while (rest.count > 0) {
        struct p9_export export;
        if (p9_decode_export(&export, &rest) != 0)
            return -EPROTO;
        char *aname = strndup(export.aname.data, export.aname.length);
        if (!aname)
            return -ENOMEM;
        if (with_access)
            fputs(export.flags & P9_EXPORT_READ_ONLY ? "ro " : "rw ", stdout);
        output_name(aname);
        putchar('\n');
        free(aname);
    }
    return 0;
}

int command_exports(struct remote *remote, const struct arguments *arguments)
{
    const char *where = arguments->session.address.text;
    struct p9_message request = {.type = P9_TEXPORTS,
                                 .count = session_io_size(&remote->session, 0)};
    struct p9_message reply = {0};
    void *records = malloc(request.count);
    int error = records
                    ? call_ninepind(remote, where, "list its exports", &request, &reply, records)
                    : -ENOMEM;

    if (!error)
        error = print_exports((struct p9_payload){records, reply.payload.count},
                              arguments->long_listing);
    free(records);
    if (error && error != -EOPNOTSUPP)
        log_line("cannot list the exports of %s: %s", where, remote_strerror(remote, error));
    else if (!error && reply.payload.count == 0)
        log_line("%s has no export that this peer may mount; see the server's --allow", where);
    return error || reply.payload.count == 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int command_disconnect(struct remote *remote, const struct arguments *arguments)
{
    const char *where = arguments->session.address.text;
    uint64_t id = arguments->client_id;
    struct p9_message request = {.type = P9_TDISCONNECT, .session.id = id};
    struct p9_message reply;
    int error = call_ninepind(remote, where, "disconnect a client", &request, &reply, NULL);

    if (error == -ESRCH)
        log_line("%s has no client %" PRIu64 "; ninepin top shows their ids", where, id);
    else if (error == -EACCES)
        log_line("%s does not let this peer disconnect clients: run this on its host, as root or "
                 "as the server's user",
                 where);
    else if (error == -EBUSY)
        log_line("client %" PRIu64 " is disconnected, but may still hold files and locks: its "
                 "requests wait for the file system, as ninepin top shows",
                 id);
    else if (error && error != -EOPNOTSUPP)
        log_line("cannot disconnect client %" PRIu64 " of %s: %s", id, where,
                 remote_strerror(remote, error));
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
