/* The state that this folder's modules share. replay.h explains the whole. */
#pragma once

#include "client/fs/core/request.h"
#include "client/notify/command.h"

enum {
    REPLAY_BURST = 64,  /* queued events, from which on throughput counts for more than latency */
    SCRIPT_FILES = 8,   /* a command is about two at most, but may come across stale dentries */
    SCRIPT_NAMES = 256, /* so a rename can be replayed between directories half as deep */
};

/* See view.h. */
struct name_view {
    struct table_entry entry;
    TAILQ_ENTRY(name_view) idle_link;    /* while `pending` is 0 */
    LIST_ENTRY(name_view) occupant_link; /* among the occupant's views */
    struct inode *occupant;              /* not held; NULL for none, or one that we do not know */
    unsigned pending;                    /* the events that are queued for the name */
    unsigned pending_moves;              /* those of them that are removals or renames */
    unsigned lost_dentries;              /* how many the cache has dropped meanwhile */
    struct queued_event *last;           /* the latest of those */
    bool awaits_own_report;              /* we have changed the name, and that report is to come */
    bool was_overtaken;                  /* meanwhile, an earlier change was replayed */
    uint64_t directory_key;              /* with `name`, the key */
    char name[];
};

/* Where an event happens. */
struct place {
    struct inode *directory; /* held; NULL for some directory that is not watched */
    struct name_view *view;  /* NULL for that, and for the directory itself */
};

/* A change that is yet to be replayed. All its inodes are held, and may be NULL. */
struct queued_event {
    TAILQ_ENTRY(queued_event) link;
    uint64_t number; /* it is ready once `noticed` has reached this */
    enum replay_action
        action;     /* REPLAY_REVALIDATE only has the subject looked up at `destination` */
    uint32_t steps; /* enum replay_step */
    unsigned failures;
    bool is_directory;
    bool is_probed;         /* see probe.h */
    bool keeps_dentry;      /* the kernel still has the subject under its old name */
    unsigned lost_dentries; /* then the view's count, with that one */
    struct place place, destination;
    struct inode *subject;
    struct inode *replaced; /* by a move */
    uint32_t links;         /* of the one that loses a link, before it did */

    /* A directory that leaves `place`, which may be an unwatched one: see struct inode's
     * `departure`. */
    struct inode *departing;
    struct queued_event *next_departure;
};

/* What the agent's lookup of one name is told. */
struct script_name {
    struct inode *parent, *inode; /* held; `inode` is NULL for ENOENT */
    uint32_t links;               /* the least link count to show */
    bool was_asked;
    char name[P9_NAME_MAX + 1];
};

/* The command that the agent is carrying out, and the tree as it is to see that. */
struct script {
    struct replay_command command;
    size_t text_size;
    struct inode *subject;               /* held: the event's, or a stand-in */
    struct script_name *source, *target; /* of the command's two names, or NULL */
    struct {
        struct inode *inode; /* held */
        struct size_bounds sizes;
    } described[SCRIPT_FILES]; /* the files whose attributes the agent has been given */
    size_t described_count;
    size_t count;
    struct script_name names[SCRIPT_NAMES];
};

enum agent_state {
    AGENT_ASLEEP,  /* it has been told that there is nothing to do */
    AGENT_AWAKE,   /* it will ask for a command */
    AGENT_WAITING, /* it has asked, by `waiting_call` */
};

/* The reasons for missing events that have been logged. */
enum replay_trouble {
    TROUBLE_UNSUPPORTED = 1 << 0,
    TROUBLE_READ_ONLY = 1 << 1,
    TROUBLE_LOST = 1 << 2,
    TROUBLE_FAILED = 1 << 3,
};

struct replay {
    struct fs *fs;
    struct event *wake; /* has replay.c look for the next command */
    unsigned logged;    /* enum replay_trouble */
    unsigned probes;    /* under way: see probe.h */

    /* For view.c. */
    struct table views;
    TAILQ_HEAD(, name_view) idle_views; /* oldest first */
    size_t idle_view_count;

    /* For queue.c. */
    TAILQ_HEAD(, queued_event) events;
    size_t event_count, kept_dentries;
    uint64_t last_number;
    bool has_overflowed;
    struct event *keep_timer;
    struct queued_event *current; /* the first, while the agent has a command for it */

    /* For sweep.c. */
    struct {
        struct inode **inodes; /* held */
        size_t count;
        unsigned running;
        bool announces;
    } sweep;

    /* For script.c. */
    struct script script;
    struct inode *elsewhere, *any_file; /* stand-ins; held, or NULL */
    struct inode *last_directory;       /* held, or NULL: the agent has it open */
    uint64_t stand_ins;

    /* For replay.c and outcome.c. */
    uint64_t token;
    enum agent_state agent;
    struct call waiting_call;
    bool must_revalidate;   /* before the first event's next try */
    struct inode *obstacle; /* held, or NULL: a directory to move aside before that, instead */
    bool is_moving_aside;   /* that is what the current command does */
    bool has_given_up;      /* on the last event for a name */
    struct event *pause;    /* a timer, before a slow try */
    uint64_t noticed, noticing;
    struct notice_waiter notices;

    /* For bystanders.c. */
    struct request_queue waiters; /* for the current command to end */
    struct event *patience;
    bool is_overdue; /* they wait no longer */
};

static inline struct inode *place_directory_in_use(const struct replay *replay,
                                                   const struct place *place)
{
    return place->view
               ? cache_told_directory(&replay->fs->cache, place->directory, place->view->name)
               : NULL;
}

static inline void replay_wake(struct replay *replay)
{
    event_active(replay->wake, 0, 0);
}

/* Whether this is the first such trouble, and so is to be logged. */
static inline bool replay_is_news(struct replay *replay, enum replay_trouble trouble)
{
    bool is_news = !(replay->logged & trouble);

    replay->logged |= trouble;
    return is_news;
}
