#include "server/banner.h"

#include "common/quote.h"

#include <limits.h>
#include <sys/statvfs.h>

#define KERNEL_OPTIONS "version=9p2000.L,msize=1048576,access=client,uname=root,locktimeout=1"

static void print_export(const struct server *server, const struct export *export)
{
    const struct rules *rules = export->rules;
    char who[96];

    if (!server->privilege.can_impersonate || rules->squash)
        snprintf(who, sizeof who, "everyone acts as uid %u",
                 rules->squash ? rules->squash->uid : server->privilege.uid);
    else if (rules_map_ids(rules) && !rules->no_root_squash)
        snprintf(who, sizeof who, "unmapped users and the host's root are nobody");
    else if (rules->no_root_squash)
        snprintf(who, sizeof who, "a trusted peer's root is root");
    else
        snprintf(who, sizeof who, "%s acts as nobody (see --no-root-squash)",
                 rules->map_owners ? "everyone" : "root");
    log_line("serving %s%s%s, %s; %s%s%s", export->real_path, export->name ? " as " : "",
             export->name ? export->name : "", rules->read_only ? "read-only" : "read-write", who,
             rules->map_owners ? "; owners are mapped" : "",
             rules_map_ids(rules) ? "; ids are mapped" : "");
}

static void print_tcp_guest(const struct endpoint *endpoint, const char *text, const char *options)
{
    const char *port = strrchr(text, ':') + 1;
    char host[ENDPOINT_TEXT_SIZE];
    bool bracketed = *text == '[';

    snprintf(host, sizeof host, "%.*s", (int)(port - text - 1 - 2 * bracketed), text + bracketed);
    const char *target = host;
    if (endpoint_is_local(endpoint)) /* QEMU's user networking shows the host's loopback here */
        target = bracketed ? "fec0::2" : "10.0.2.2";
    else if (strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0)
        target = "THIS-HOST";
    log_line("  in a guest:  mount -t 9p -o trans=tcp,port=%s," KERNEL_OPTIONS ",%s %s /mnt", port,
             options, target);
}

static void print_kernel_command(const struct server *server, const struct export *export,
                                 const struct endpoint *endpoint, const char *text)
{
    const char *label = export_label(export);
    bool has_comma = strchr(label, ',');
    bool squashes_root = identity_uses_groups(&server->privilege, export->rules);
    char word[QUOTED_SIZE];
    char options[QUOTED_SIZE + 16];
    sa_family_t family = endpoint->storage.ss_family;

    if (has_comma && server->export_count > 1) {
        log_line("  the kernel cannot take the comma in %s; serve it as NAME=DIR", label);
        return;
    }
    /* Linux 6.1 writes cached pages back as root, which fails if root is squashed. */
    snprintf(options, sizeof options, "cache=%s%s", squashes_root ? "none" : "mmap",
             has_comma ? "" : quote_for_shell(word, ",aname=", label));
    if (family == AF_VSOCK)
        log_line("  in a guest:  ninepin kmount vsock:2%s /mnt -o %s", strrchr(text, ':'), options);
    else if (family == AF_UNIX)
        log_line("  the kernel:  mount -t 9p -o trans=unix," KERNEL_OPTIONS ",%s %s /mnt", options,
                 quote_for_shell(word, "", text + strlen("unix:")));
    else
        print_tcp_guest(endpoint, text, options);
}

static void print_fuse_command(const struct export *export, const struct endpoint *endpoint,
                               const char *text)
{
    char escaped[QUOTED_SIZE];
    char aname[QUOTED_SIZE];
    char word[QUOTED_SIZE];
    size_t used = 0;

    for (const char *at = export_label(export); *at && used + 2 < sizeof escaped; at++) {
        if (*at == ',' || *at == '\\')
            escaped[used++] = '\\';
        escaped[used++] = *at;
    }
    escaped[used] = '\0';
    log_line("  with FUSE:   ninepin-mount %s MOUNTPOINT -o %s",
             endpoint->storage.ss_family == AF_VSOCK
                 ? quote_for_shell(word, "vsock:2", strrchr(text, ':'))
                 : quote_for_shell(word, "", text),
             quote_for_shell(aname, "aname=", escaped));
}

void banner_print(const struct listeners *listeners)
{
    const struct server *server = listeners->server;

    for (size_t i = 0; i < server->export_count; i++) {
        if (server->exports[i].is_new && server->exports[i].root.fd >= 0)
            print_export(server, &server->exports[i]);
    }
    for (const struct listener *at = listeners->each; at < listeners->each + listeners->count;
         at++) {
        char text[ENDPOINT_TEXT_SIZE];
        if (!at->listening)
            continue;
        endpoint_format(&at->endpoint, text);
        bool is_new = at->is_new || !listeners->has_predecessor;
        if (is_new)
            log_line("listening on %s", text);
        for (size_t i = 0; i < server->export_count; i++) {
            if (!is_new && !server->exports[i].is_new)
                continue;
            print_kernel_command(server, &server->exports[i], &at->endpoint, text);
            print_fuse_command(&server->exports[i], &at->endpoint, text);
        }
    }
}

static bool is_writable_through(const struct export *inner, const struct export *outer)
{
    const struct rules *inner_rules = inner->rules;
    const struct rules *outer_rules = outer->rules;
    struct statvfs filesystem;

    if (!inner_rules->read_only || outer_rules->read_only ||
        !export_contains(outer, inner->real_path))
        return false;
    return fstatvfs(inner->root.fd, &filesystem) != 0 || !(filesystem.f_flag & ST_RDONLY);
}

void banner_warn_of_nesting(const struct server *server)
{
    const struct export *end = server->exports + server->export_count;

    for (const struct export *inner = server->exports; inner < end; inner++) {
        for (const struct export *outer = server->exports; outer < end; outer++) {
            if (is_writable_through(inner, outer))
                log_line(
                    "warning: %s is read-only, but clients of %s can write to it; move it out, "
                    "or bind-mount it read-only on itself",
                    inner->real_path, outer->real_path);
        }
    }
}
