/* A trie of the vocabulary's pieces, held in one hash table. A node is known by its slot.
 *
 * The search for a slot starts from a hash of the node's bytes, and not from its parent's slot. So
 * the CPU can fetch several steps of a walk at once. */
#pragma once
#include "native.h"

#define MOST_TRIE_BITS 23
#define FETCHED_DEPTH 5
#define ROOT (1u << MOST_TRIE_BITS) /* it has no slot */
_Static_assert(MOST_TRIE_BITS + 1 + 8 <= 32, "a key holds a node and a byte");

/* How far a walk down the trie has come. */
typedef struct {
    u32 node;
    u64 hash; /* of the bytes so far */
} Walk;
static const Walk FROM_ROOT = {ROOT, 0};

INLINE u32 key_of(u32 parent, u8 byte) {
    return (parent << 8 | byte) + 1;
}

INLINE u64 hash_with(u64 hash, u8 byte) {
    return (hash + byte + 1) * 0x9e3779b97f4a7c15u;
}

/* Goes to the child's slot, or else to the free one that it would take. Returns whether there is
 * such a child. */
INLINE int step_down(const Trie *trie, Walk *walk, u8 byte) {
    const u32 key = key_of(walk->node, byte);
    walk->hash = hash_with(walk->hash, byte);
    walk->node = walk->hash >> (64 - trie->bits);
    while (trie->nodes[walk->node].key != key) {
        if (!trie->nodes[walk->node].key) {
            return 0;
        }
        walk->node = (walk->node + 1) & ((1u << trie->bits) - 1);
    }
    return 1;
}

/* Starts to fetch the nodes that walks from each character of a text will meet first. */
INLINE void fetch_walks(const Trie *trie, const u8 *text, size_t size) {
    for (size_t start = 0; start < size; start++) {
        if ((text[start] & 0xc0) == 0x80) {
            continue;
        }
        u64 hash = 0;
        for (size_t at = start; at < size && at < start + FETCHED_DEPTH; at++) {
            hash = hash_with(hash, text[at]);
            __builtin_prefetch(trie->nodes + (hash >> (64 - trie->bits)));
        }
    }
}

/* There is at most a node for each byte of the pieces. */
static inline u32 trie_bits(const Strings *pieces) {
    u32 bits = 8;
    while ((size_t)1 << bits <= (size_t)pieces->bounds[pieces->count] * 9 / 8) {
        bits++;
    }
    return bits;
}

/* In zeroed memory. Returns -1 if there are too many pieces. */
static inline int trie_build(Trie *trie, u8 *memory, const Strings *pieces, const u32 *ids) {
    *trie = (Trie){(Node *)memory, trie_bits(pieces)};
    if (trie->bits > MOST_TRIE_BITS) {
        return -1;
    }
    for (size_t n = 0; n < pieces->count; n++) {
        Walk walk = FROM_ROOT;
        for (int64_t at = pieces->bounds[n]; ids[n] != NO_SYMBOL && at < pieces->bounds[n + 1];
             at++) {
            const u32 key = key_of(walk.node, pieces->data[at]);
            if (!step_down(trie, &walk, pieces->data[at])) {
                trie->nodes[walk.node] = (Node){key, -1};
            }
        }
        if (walk.node != ROOT) {
            trie->nodes[walk.node].id = ids[n];
        }
    }
    return 0;
}
