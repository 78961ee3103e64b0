/* Finding the rank of a pair of symbols: the lower the rank, the sooner BPE merges the pair.
 *
 * The table is a perfect hash, so a look-up reads one slot. A pair's bucket holds a salt, which
 * was chosen so that all the bucket's pairs land in free slots. A slot's key is, from its high
 * bits down, the left symbol, the right symbol and the rank. */
#pragma once
#include "native.h"

#define SYMBOL_BITS 21
#define RANK_BITS 22
#define NO_MERGE 0x3fffff /* the rank of a pair that never merges */
/* A candidate is rank << 8 | position, so the least one is the best and, among equals, leftmost. */
#define NO_CANDIDATE (NO_MERGE << 8)
_Static_assert(2 * SYMBOL_BITS + RANK_BITS == 64, "a key holds two symbols and a rank");
_Static_assert(NO_MERGE == (1 << RANK_BITS) - 1, "it is the highest rank");

INLINE u64 pair_of(u32 left, u32 right) {
    return (u64)left << SYMBOL_BITS | right;
}

INLINE u32 bucket_of(const Merges *m, u64 pair) {
    return (pair * m->seed >> 32) * m->buckets >> 32;
}

INLINE u32 slot_of(const Merges *m, u64 pair, u64 salt) {
    return ((pair * m->seed ^ salt << 20) * 0xbf58476d1ce4e5b9u >> 32) * m->slots >> 32;
}

/* The rank of a pair. If it has one, it merges to m->pairs[*slot].result. */
INLINE u32 find_merge(const Merges *m, u32 left, u32 right, u32 *slot) {
    u64 pair = pair_of(left, right);
    *slot = slot_of(m, pair, m->salts[bucket_of(m, pair)]);
    /* If the slot is this pair's, the XOR clears the symbols and leaves the rank. If it is
     * another's, high bits remain, and the result is above every rank. */
    u64 rank = m->pairs[*slot].key ^ pair << RANK_BITS;
    return rank < NO_MERGE ? rank : NO_MERGE;
}

/* A look-up, to be made later, of two neighbours in the piece that starts at `first`. */
INLINE Lookup lookup_of(const Batch *b, u32 first, u32 left, u32 right) {
    return (Lookup){pair_of(b->symbols[first + left], b->symbols[first + right]), 0, first + left,
                    left};
}
