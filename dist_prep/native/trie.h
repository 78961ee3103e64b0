/* A trie of the vocabulary's pieces, held in one hash table. A node is known by its slot. */
#pragma once
#include "native.h"

#define MOST_TRIE_BITS 23
#define ROOT (1u << MOST_TRIE_BITS) /* it has no slot */
#define NO_NODE UINT32_MAX
_Static_assert(MOST_TRIE_BITS + 1 + 8 <= 32, "a key holds a node and a byte");

INLINE u32 key_of(u32 parent, u8 byte) {
    return (parent << 8 | byte) + 1;
}

/* The slot that has this key, or else the free one that it would take. */
INLINE u32 trie_slot(const Trie *trie, u32 key) {
    u32 slot = key * 0x9e3779b97f4a7c15u >> (64 - trie->bits);
    while (trie->nodes[slot].key && trie->nodes[slot].key != key) {
        slot = (slot + 1) & ((1u << trie->bits) - 1);
    }
    return slot;
}

INLINE u32 child_of(const Trie *trie, u32 parent, u8 byte) {
    const u32 slot = trie_slot(trie, key_of(parent, byte));
    return trie->nodes[slot].key ? slot : NO_NODE;
}

/* Returns -1 if memory runs out. There is at most a node for each byte of the pieces. */
static inline int trie_build(Trie *trie, const Strings *pieces, const u32 *ids) {
    trie->bits = 8;
    while ((size_t)1 << trie->bits <= (size_t)pieces->bounds[pieces->count] * 9 / 8) {
        trie->bits++;
    }
    if (trie->bits > MOST_TRIE_BITS || !(trie->nodes = calloc(1 << trie->bits, sizeof(Node)))) {
        return -1;
    }
    for (size_t n = 0; n < pieces->count; n++) {
        u32 node = ROOT;
        for (int64_t at = pieces->bounds[n]; ids[n] != NO_SYMBOL && at < pieces->bounds[n + 1];
             at++) {
            const u32 key = key_of(node, pieces->data[at]);
            node = trie_slot(trie, key);
            if (!trie->nodes[node].key) {
                trie->nodes[node] = (Node){key, -1};
            }
        }
        if (node != ROOT) {
            trie->nodes[node].id = ids[n];
        }
    }
    return 0;
}
