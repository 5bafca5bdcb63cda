/* What the command line and the configuration file ask for. The main thread loads settings; they
 * never change afterwards, so any thread may read them. */
#pragma once

#include "common/address.h"
#include "proto/placement.h"
#include "server/auth/rules.h"

#include <stdio.h>

/* What peers must share. */
enum resource {
    RESOURCE_CONNECTIONS,
    RESOURCE_DESCRIPTORS,
    RESOURCE_MEMORY,
    RESOURCE_WATCHES,
    RESOURCE_INSTANCES, /* of inotify */
    RESOURCE_KINDS,
};

struct limits {
    uint64_t total[RESOURCE_KINDS]; /* 0 for a default that depends on the machine */
    uint64_t peer[RESOURCE_KINDS];  /* 0 for most of what the others leave: see quota.h */

    /* For each connection. */
    uint64_t fids;
    uint64_t open_files; /* 0 for a share of the descriptor limit */
    uint64_t locks;
    uint64_t requests;
    uint64_t xattr;
    uint64_t memory;
    uint64_t handshake_seconds;
};

struct export_settings {
    char *name; /* may be NULL */
    char *path;
    bool may_be_missing; /* it is waited for, rather than taken for a mistake */
    struct rules rules;
};

struct settings {
    const char *config_path; /* borrowed; may be NULL */
    char *config_text;       /* as it was read; not terminated */
    size_t config_size;
    struct address *listeners;
    size_t listener_count;
    struct export_settings *exports;
    size_t export_count;
    struct limits limits;
    enum p9_payload_mode payload;
    uint64_t poll_microseconds;
    bool trace, no_sandbox;
    struct settings
        *superseded; /* from before a reload; kept, since requests may use their rules */
};

/* One flag, which is also a key of the configuration file. */
struct setting {
    const char *name;
    const char *argument; /* NULL for a switch */
    const char *help;
    bool is_rule; /* it may be given for each export */
    /* Returns NULL, or a static phrase that says what is wrong with the value. `field` is `offset`
     * bytes into the settings or the rules. */
    const char *(*apply)(void *field, const char *value, struct privsep *privsep);
    size_t offset;
};

extern const struct setting setting_table[];
extern const size_t setting_count;

/* Returns NULL if out of memory. */
struct settings *settings_new(void);
/* Accepts NULL. */
void settings_free(struct settings *settings);

/* Sets a rule of `export`, or anything else. Returns NULL or a static phrase. */
const char *settings_apply(struct settings *settings, struct export_settings *export,
                           const struct setting *setting, const char *value,
                           struct privsep *privsep);
/* Calls rules_inherit for every export. */
void settings_inherit_rules(struct settings *settings);
/* Copies both strings, which may be NULL. Returns NULL or a static phrase. */
const char *settings_add_export(struct settings *settings, const char *name, const char *path);
void settings_forget_listeners(struct settings *settings);
