/* The ids inside a POSIX ACL, in the format of its extended attribute. Any thread; all arguments
 * are borrowed. */
#pragma once

#include "common/id_map.h"

/* Whether the extended attribute of this name holds an ACL. */
bool posix_acl_is_named(const char *name);

/* These two translate the named users and groups in place. A value that is no ACL is left for the
 * kernel to refuse. The second returns 0, or -EINVAL if an id is unmapped. */
void posix_acl_to_client(const struct id_maps *maps, uint8_t *value, size_t size);
int posix_acl_to_host(const struct id_maps *maps, uint8_t *value, size_t size);
