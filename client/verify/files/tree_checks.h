/* The phases that compare a tree with what the walker's stage says of it. Each goes through all of
 * one clone's, on that clone's thread, and puts its operations and faults in the walker's tally. */
#pragma once

#include "client/verify/files/walker.h"

/* Checks by stat(2) which of its names each file has, and its type, size and number of links. */
void tree_check_attributes(struct walker *walker);
/* Checks that each directory lists each name that it should, once, and no other. */
void tree_check_listings(struct walker *walker);
/* Reads each file through each of its names. */
void tree_check_contents(struct walker *walker);
