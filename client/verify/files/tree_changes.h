/* The phases that change a tree. Each goes through all of one clone's, on that clone's thread, and
 * counts its operations in the walker's tally. */
#pragma once

#include "client/verify/files/walker.h"

void tree_make_directories(struct walker *walker);
void tree_create_files(struct walker *walker);
/* With the option fsync, it syncs each file and notes that in the state. */
void tree_write_files(struct walker *walker);
/* Notes each in the state. */
void tree_sync_files(struct walker *walker);
/* Counts nothing. */
void tree_sync_directories(struct walker *walker);
void tree_rename_files(struct walker *walker);
void tree_link_files(struct walker *walker);
void tree_remove_files(struct walker *walker);
void tree_remove_directories(struct walker *walker);
