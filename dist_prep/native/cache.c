/* The one loop from units to tokens: two fixed-size tables with the key and the tokens inline. */
#include "native.h"

#define SHORT_BITS 18 /* 2^18 lines of two entries: 16 MB */
#define LONG_BITS 16  /* 2^16 entries: 8 MB */

/* A key's last byte is its length and its kind, and a value's is its size in bytes. */
typedef struct { u64 key[2]; u8 value[16]; } Short;
typedef struct { u64 key[8]; u8 value[64]; } Long;

static u64 masks[17][2];

size_t cache_size(void) { return (2 * sizeof(Short) << SHORT_BITS) + (sizeof(Long) << LONG_BITS); }

void cache_place(Kernel *k, u8 *memory) {
    k->shorts = memory;
    k->longs = memory + (2 * sizeof(Short) << SHORT_BITS);
    for (int length = 0; length < 16; length++) memset(masks[length], 0xff, length);
}

INLINE u8 *miss(Kernel *k, const u8 *text, size_t size, int kind, u8 *to) {
    return kind == UNSPLIT ? split_and_encode(k, text, size, 0, to) : merge(&k->merges, text, size, to);
}

INLINE Long *long_entry(Kernel *k, const u8 *text, size_t size, int kind, u64 *key) {
    u64 hash = 0;
    memset(key, 0, 64);
    memcpy(key, text, size);
    ((u8 *)key)[63] = size | kind;
    for (int i = 0; i < 8; i += 2) hash += fold(key[i] + i, key[i + 1]);
    return (Long *)k->longs + (hash >> (64 - LONG_BITS));
}

INLINE void keep_long(Long *entry, const u64 *key, const u8 *tokens, const u8 *end) {
    if (!end || end - tokens >= 64) return;
    memcpy(entry->key, key, 64);
    memcpy(entry->value, tokens, 64);
    entry->value[63] = end - tokens;
}

/* A unit whose text or tokens do not fit a Short. */
static u8 *emit_long(Kernel *k, const u8 *text, size_t size, int kind, u8 *to) {
    if (size >= 64) return miss(k, text, size, kind, to);
    u64 key[8];
    Long *entry = long_entry(k, text, size, kind, key);
    if (!memcmp(entry->key, key, 64)) return (u8 *)memcpy(to, entry->value, 64) + entry->value[63];
    u8 *end = miss(k, text, size, kind, to);
    keep_long(entry, key, to, end);
    return end;
}

/* A unit that is not in the first entry of its line. The entry used last moves to the front. A
 * short unit with many tokens has an entry under a changed key, which says to look in the Longs. */
static __attribute__((noinline)) u8 *emit_other(Kernel *k, Short *line, const u64 *key, const u8 *text,
                                                size_t size, int kind, u8 *to) {
    const u64 many = key[1] | (u64)0x80 << 56;
    if (size > 15) return emit_long(k, text, size, kind, to);
    Short found = line[1];
    if (found.key[0] != key[0] || found.key[1] != key[1]) {
        for (int way = 0; way < 2; way++)
            if (line[way].key[0] == key[0] && line[way].key[1] == many) return emit_long(k, text, size, kind, to);
        u8 *end = miss(k, text, size, kind, to);
        if (!end) return NULL;
        found.key[0] = key[0], found.key[1] = key[1];
        if (end - to > 15) {
            u64 long_key[8];
            keep_long(long_entry(k, text, size, kind, long_key), long_key, to, end);
            found.key[1] = many, line[1] = found;
            return end;
        }
        memcpy(found.value, to, 16);
        found.value[15] = end - to;
    }
    line[1] = line[0];
    line[0] = found;
    return (u8 *)memcpy(to, found.value, 16) + found.value[15];
}

u8 *emit(Kernel *k, const u8 *text, const size_t *edges, size_t count, int kind, u8 *to) {
    struct { u64 key[2]; Short *line; } units[WINDOW + 1];
    Short *const shorts = k->shorts;
    for (size_t i = 0; i < count; i++) {
        /* A long unit gets the key of length 16 and no bytes, which no entry has. */
        u64 key[2], length = edges[i + 1] - edges[i];
        length = length > 15 ? 16 : length;
        memcpy(key, text + edges[i], 16);
        units[i].key[0] = key[0] &= masks[length][0];
        units[i].key[1] = key[1] = (key[1] & masks[length][1]) | (length | kind) << 56;
        units[i].line = shorts + 2 * (fold(key[0], key[1]) >> (64 - SHORT_BITS));
        __builtin_prefetch(units[i].line);
    }
    for (size_t i = 0; i < count; i++) {
        Short *line = units[i].line;
        if (LIKELY(!((line->key[0] ^ units[i].key[0]) | (line->key[1] ^ units[i].key[1])))) {
            size_t size = line->value[15];
            to = (u8 *)memcpy(to, line->value, 16) + size;
        } else if (!(to = emit_other(k, line, units[i].key, text + edges[i], edges[i + 1] - edges[i], kind, to))) {
            return NULL;
        }
    }
    return to;
}
