/* The ids inside a POSIX ACL, in the format of its extended attribute. Any thread; all arguments
 * are borrowed. */
#pragma once

#include "common/id_map.h"

/* Whether the extended attribute of this name holds an ACL. */
bool posix_acl_is_named(const char *name);

/* Returns what the id of a named user, or of a named group, becomes; or ID_NONE. */
typedef uint32_t posix_acl_translator(const void *context, bool is_user, uint32_t id);

/* Translates the named users and groups in place, and keeps the entries in their canonical order.
 * A value that is no ACL is left for the kernel to refuse. Returns 0, or -EINVAL for an ID_NONE. */
int posix_acl_translate(uint8_t *value, size_t size, posix_acl_translator *translate,
                        const void *context);

/* The same, by id maps. Only towards the host can an id be unmapped. */
void posix_acl_to_client(const struct id_maps *maps, uint8_t *value, size_t size);
int posix_acl_to_host(const struct id_maps *maps, uint8_t *value, size_t size);
