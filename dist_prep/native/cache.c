/* The one loop from units to tokens: two fixed-size tables with the key and the tokens inline. */
#include "native.h"

#define SHORT_BITS 18 /* 2^18 lines of two entries: 16 MB */
#define LONG_BITS 16  /* 2^16 entries: 8 MB */
#define MOST_MISSES 48
#define AHEAD 64      /* units whose lines are fetched while as many others are emitted */

/* A key's last byte is its length and its kind, and a value's is its size in bytes. */
typedef struct { u64 key[2]; u8 value[16]; } Short;
typedef struct { u64 key[8]; u8 value[64]; } Long;

INLINE int has(const Short *entry, u64 low, u64 high) { return !((entry->key[0] ^ low) | (entry->key[1] ^ high)); }

static u64 masks[17][2];

size_t cache_size(void) { return (2 * sizeof(Short) << SHORT_BITS) + (sizeof(Long) << LONG_BITS); }

void cache_place(Kernel *k, u8 *memory) {
    k->shorts = memory;
    k->longs = memory + (2 * sizeof(Short) << SHORT_BITS);
    for (int length = 0; length < 16; length++) memset(masks[length], 0xff, length);
}

/* A unit that is not in the Shorts. Its tokens are put in place once several such are done. */
typedef struct {
    const u8 *text;
    size_t size;
    u64 key[2], long_key[8];
    Short *line;
    Long *entry; /* unless NULL, where it may be among the Longs */
    u8 *place;   /* in the output, as it stands without the misses */
    u32 first, last; /* its pieces in the batch */
    const u8 *tokens, *tokens_end;
} Miss;

/* A short unit with many tokens has a Short under this changed key, and is kept as a Long. */
INLINE u64 many(const u64 *key) { return key[1] | (u64)0x80 << 56; }

static void find_long(Kernel *k, Miss *miss, int kind) {
    u64 hash = 0, *key = memcpy(miss->long_key, miss->text, 64);
    for (size_t i = 0; i < 8; i++) key[i] &= masks[miss->size < 8 * i ? 0 : miss->size - 8 * i > 8 ? 8 : miss->size - 8 * i][0];
    key[7] |= (u64)(miss->size | kind) << 56;
    for (int i = 0; i < 8; i += 2) hash += fold(key[i] + i, key[i + 1]);
    miss->entry = (Long *)k->longs + (hash >> (64 - LONG_BITS));
    __builtin_prefetch(miss->entry->key), __builtin_prefetch(miss->entry->value);
}

static void keep(Kernel *k, Miss *miss, int kind) {
    const size_t size = miss->tokens_end - miss->tokens;
    if (size > 63) return;
    if (!miss->entry) {
        Short *line = miss->line;
        line[1] = line[0];
        line->key[0] = miss->key[0], line->key[1] = size > 15 ? many(miss->key) : miss->key[1];
        memcpy(line->value, miss->tokens, 16);
        line->value[15] = size;
        if (size <= 15) return;
        find_long(k, miss, kind);
    }
    memcpy(miss->entry->key, miss->long_key, 64);
    memcpy(miss->entry->value, miss->tokens, 64);
    miss->entry->value[63] = size;
}

INLINE u8 *encode_alone(Kernel *k, const u8 *text, size_t size, int kind, u8 *to) {
    return kind == UNSPLIT ? split_and_encode(k, text, size, 0, to) : merge(&k->merges, text, size, to);
}

/* Returns 0 if the unit is better done alone: Chinese and the like gain from being cut further. */
static int add_pieces(Kernel *k, Batch *batch, const Miss *miss, int kind) {
    const u8 *text = miss->text;
    u8 sizes[FEW] = {miss->size};
    if (kind == UNSPLIT && miss->size > 15 && text[miss->size - 3] >= 0xe0) return 0;
    size_t count = kind == UNSPLIT ? split_sizes(k, text, miss->size, sizes) : 1;
    if (batch->used + FEW + 16 * count > BATCH_ROOM || batch->count + count > BATCH_ROOM / 16) return 0;
    for (size_t i = 0; i < count; text += sizes[i++]) {
        int64_t whole = kind == UNSPLIT && k->whole.slots && sizes[i] > 1 ? vocabulary_find(&k->whole, text, sizes[i]) : -1;
        if (whole >= 0) batch_add_token(batch, whole);
        else batch_add(&k->merges, batch, text, sizes[i]);
    }
    return 1;
}

/* Encodes the misses, and opens gaps for them in the output that ends at `to`. */
static __attribute__((noinline)) u8 *settle(Kernel *k, Miss *misses, size_t count, int kind, u8 *to) {
    u8 memory[MOST_MISSES * FEW * 3 * 4 + PADDING], *tokens = memory;
    Batch batch;
    batch.count = batch.used = 0;
    for (Miss *miss = misses; miss < misses + count; miss++) {
        miss->tokens = tokens, miss->first = miss->last = batch.count;
        if (miss->entry && !memcmp(miss->entry->key, miss->long_key, 64)) {
            tokens = (u8 *)memcpy(tokens, miss->entry->value, 64) + miss->entry->value[63];
            miss->line = NULL;
        } else if (add_pieces(k, &batch, miss, kind)) {
            miss->last = batch.count;
        } else if (!(tokens = encode_alone(k, miss->text, miss->size, kind, tokens))) {
            return NULL;
        }
        miss->tokens_end = tokens;
    }
    batch_merge(&k->merges, &batch);
    for (Miss *miss = misses; miss < misses + count; miss++) {
        if (miss->first < miss->last) {
            miss->tokens = tokens;
            for (u32 n = miss->first; n < miss->last; n++) tokens = batch_put(&k->merges, &batch, n, tokens);
            miss->tokens_end = tokens;
        }
        if (miss->line) keep(k, miss, kind);
    }
    u8 *const end = to + (tokens - memory), *moved = end;
    for (Miss *miss = misses + count; miss-- > misses; to = miss->place) {
        moved -= to - miss->place;
        memmove(moved, miss->place, to - miss->place);
        moved -= miss->tokens_end - miss->tokens;
        memcpy(moved, miss->tokens, miss->tokens_end - miss->tokens);
    }
    return end;
}

u8 *emit(Kernel *k, const u8 *text, const size_t *edges, size_t count, int kind, u8 *to) {
    struct { u64 key[2]; Short *line; } units[2 * AHEAD];
    Miss misses[MOST_MISSES];
    size_t missed = 0;
    Short *const shorts = k->shorts;
    for (size_t start = 0; start < count + AHEAD; start += AHEAD) {
        for (size_t i = start, stop = start + AHEAD < count ? start + AHEAD : count; i < stop; i++) {
            /* A long unit gets the key of length 16 and no bytes, which no entry has. */
            u64 key[2], length = edges[i + 1] - edges[i];
            length = length > 15 ? 16 : length;
            memcpy(key, text + edges[i], 16);
            units[i % (2 * AHEAD)].key[0] = key[0] &= masks[length][0];
            units[i % (2 * AHEAD)].key[1] = key[1] = (key[1] & masks[length][1]) | (length | kind) << 56;
            units[i % (2 * AHEAD)].line = shorts + 2 * (fold(key[0], key[1]) >> (64 - SHORT_BITS));
            __builtin_prefetch(units[i % (2 * AHEAD)].line);
        }
        for (size_t i = start ? start - AHEAD : 0, stop = start < count ? start : count; i < stop; i++) {
            Short *line = units[i % (2 * AHEAD)].line;
            const u64 *key = units[i % (2 * AHEAD)].key;
            if (!LIKELY(has(line, key[0], key[1]))) {
                if (!has(line + 1, key[0], key[1])) {
                    Miss *miss = misses + missed;
                    miss->text = text + edges[i], miss->size = edges[i + 1] - edges[i];
                    miss->key[0] = key[0], miss->key[1] = key[1];
                    miss->line = line, miss->entry = NULL, miss->place = to;
                    if (miss->size < FEW) {
                        if (miss->size > 15 || has(line, key[0], many(key)) || has(line + 1, key[0], many(key)))
                            find_long(k, miss, kind);
                        else if (k->whole.slots) vocabulary_prefetch(&k->whole, miss->text, miss->size);
                        if (++missed < MOST_MISSES) continue;
                    }
                    to = settle(k, misses, missed, kind, to), missed = 0;
                    if (to && miss->size >= FEW) to = encode_alone(k, miss->text, miss->size, kind, to);
                    if (!to) return NULL;
                    continue;
                }
                Short second = line[1]; /* the entry that was used last goes in front */
                line[1] = line[0], line[0] = second;
            }
            size_t size = line->value[15];
            to = (u8 *)memcpy(to, line->value, 16) + size;
        }
    }
    return missed ? settle(k, misses, missed, kind, to) : to;
}
