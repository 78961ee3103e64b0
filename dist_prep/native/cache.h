/* The cache: three fixed-size tables with the key and the tokens inline, and the misses that wait.
 *
 * A miss only leaves a gap in the output. When many have gathered, from any number of texts, they
 * are merged together and the gaps are opened for their tokens.
 */
#pragma once
#include "native.h"

#define SHORT_BITS 19 /* 2^19 lines of two entries: 32 MB */
#define LONG_BITS 15  /* 2^15 entries: 4 MB */
#define RULER_BITS 9
#define MOST_MISSES 192
#define MOST_GAPS 512
#define RECENT 2048

/* A key is a unit's bytes, and ends in a label: the unit's length and kind. `size` is that of the
 * tokens in the output. A Short keeps a token of four bytes in three. */
typedef u64 Key __attribute__((vector_size(16)));
typedef struct {
    Key key;
    union {
        u8 value[16]; /* copied as one block */
        struct {
            u8 tokens[15];
            u8 size;
        };
    };
} Short;
typedef struct {
    Key key[4];
    union {
        u8 value[64];
        struct {
            u8 tokens[63];
            u8 size;
        };
    };
} Long;
/* A piece of FEW bytes or more. Those that repeat are nearly all rules, such as a line of dashes.
 */
typedef struct {
    u8 size, token_size;
    u8 text[UINT8_MAX], tokens[UINT8_MAX];
} Ruler;
_Static_assert(2 * sizeof(Short) == 64, "two entries fill one line of the CPU's cache");
_Static_assert(sizeof(Long) == 128 && sizeof(Key[4]) == FEW, "a Long holds any unit under FEW");
_Static_assert(MOST_MISSES <= 256, "`recent` holds a miss's number in a byte");

INLINE int label_in(Key key) {
    return key[1] >> 56;
}

/* A key of zeros but for its label. */
INLINE Key labelled(u64 label) {
    return (Key){0, label << 56};
}

typedef struct {
    Key key[4];      /* it starts with the text */
    Short *line;     /* NULL for a unit that is too long for one */
    Long *entry;     /* unless NULL, where it may be among the Longs */
    u32 first, last; /* its pieces in the batch */
    u32 start, size; /* of its tokens */
} Miss;

typedef struct {
    u8 *place;
    int64_t *size;
    const Miss *miss;
} Gap;

/* What to keep of the 16 bytes from a unit's start, and what to add to them, to make its key. */
typedef struct {
    Key keep, add;
} KeyParts;

typedef struct Cache {
    Short shorts[1 << SHORT_BITS][2];
    Long longs[1 << LONG_BITS];
    Ruler rulers[1 << RULER_BITS];
    Miss misses[MOST_MISSES];
    Gap gaps[MOST_GAPS];
    u8 recent[RECENT]; /* by a hash, the miss that a unit may repeat */
    u32 miss_count, gap_count;
    int64_t *size;  /* of the current text's tokens, to which its gaps will add */
    int64_t opened; /* the bytes of all the gaps that have been filled */
    Batch batch;
    u8 tokens[MOST_MISSES * FEW * 3 * 4 + PADDING];
    /* By kind and by length. 16 stands for any more, and gives a key that no entry has. */
    KeyParts key_parts[2][17];
} Cache;

INLINE int same(Key a, Key b) {
    return !((a[0] ^ b[0]) | (a[1] ^ b[1]));
}

INLINE Short *line_of(Cache *cache, Key key) {
    return cache->shorts[(key[0] * 0x9e3779b97f4a7c15u + key[1] * 0xd6e8feb86659fd93u) >>
                         (64 - SHORT_BITS)];
}

void cache_prepare(Cache *); /* in zeroed memory */
u8 *leave_gap(Kernel *, const u8 *unit, size_t size, Key key, Short *line, u8 *to);
u8 *merge_or_recall(Kernel *, const u8 *piece, size_t size, u8 *to);
u8 *encode_long(Kernel *, const u8 *unit, size_t size, int kind, u8 *to);
u8 *settle(Kernel *, u8 *to);
