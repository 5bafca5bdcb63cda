/* Acts a fuzzer's input out as a guest and its VMM, and checks what the device does.
 *
 * An input is records with "\n--\n" between them, so that a mutation can change the length of one
 * and leave the others whole. A record is a struct record and then any bytes. In a request's
 * arguments, an aligned word that is "node" or "file" and a 32-bit number stands for that node id
 * or handle of those that the device has given. Node 0 is the root. A word that begins with
 * "tokn" stands for the replay agent's token. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum action {
    ACTION_REQUEST,  /* the bytes are its arguments */
    ACTION_POST,     /* posts the last request, for the first time or again */
    ACTION_SCRIBBLE, /* writes the bytes at offset `size` of the area `code` */
    ACTION_PAUSE,    /* stops the queues and resumes them */
    ACTION_REBOOT,   /* resets the device, and sends FUSE_INIT unless `flags` has FLAG_HELD */
    ACTION_SPLIT,   /* cuts the memory at offset `size` of the area, with a hole of `result_size` */
    ACTION_MESSAGE, /* vhost-user's request `code`, with `node` descriptors and the bytes */
    ACTION_HOST,    /* does the host_event `code` */
    ACTION_COUNT,
};

enum host_event {
    HOST_UNLINKS,
    HOST_EXCHANGES,
    HOST_RESIZES,
    HOST_INVERTS, /* a directory and its child change places */
    HOST_CUTS_CONNECTION,
    HOST_MOVES, /* from one of a few names to another, by `node` and `size` */
    HOST_MAKES_DIRECTORY,
    HOST_REMOVES_DIRECTORY,
    HOST_EVENT_COUNT,
};

/* Of the last request. */
enum area {
    AREA_DESCRIPTOR,
    AREA_TABLE,
    AREA_HEADER,
    AREA_ARGUMENTS,
    AREA_PAGE,
    AREA_AVAIL,
    AREA_USED,
    AREA_COUNT,
};

enum {
    FLAG_PIPELINED = 1,     /* the next record does not wait for the reply */
    FLAG_HELD = 2,          /* the request is laid out and not posted */
    FLAG_SENDS_PAGES = 4,   /* else the pages are room for the reply */
    FLAG_HIGH_PRIORITY = 8, /* the queue */
    FLAG_OTHER_USER = 16,
    FLAG_KICK = 32,    /* a message's descriptors are the kick, and not the memory */
    FLAG_AGENT = 64,   /* the request has the replay agent's group */
    FLAG_PADDED = 128, /* its arguments are filled with zeros to the size of REPLAY_NEXT's */
};

struct record {
    uint8_t action;
    uint8_t code; /* a request's opcode */
    uint8_t flags;
    uint8_t node;
    uint16_t size;        /* of a request's pages, in units of 16 bytes */
    uint16_t result_size; /* the room for the fixed part of its reply */
};

struct guest_host {
    int export;                   /* its directory; borrowed */
    void (*cut_connection)(void); /* between the device and the server */
};

/* Borrows a socket that is connected to the device. */
void guest_play(int socket, struct guest_host host, const uint8_t *input, size_t size);
