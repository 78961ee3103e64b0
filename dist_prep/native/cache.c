/* The units that the cache lacks: gathering them, encoding them together, and keeping the result.
 */
#include "cache.h"

/* A short unit with many tokens has a Short under this changed key, and is kept as a Long. */
static const Key MANY = {0, (u64)0x80 << 56};

INLINE int same_long(const Key *a, const Key *b) {
    return same((a[0] ^ b[0]) | (a[1] ^ b[1]) | (a[2] ^ b[2]) | (a[3] ^ b[3]), (Key){0});
}

/* A miss's length and kind. */
INLINE int label_of(const Miss *miss) {
    return label_in(miss->key[miss->line ? 0 : 3]);
}

void cache_prepare(Cache *c) {
    for (int unsplit = 0; unsplit < 2; unsplit++) {
        for (u64 length = 0; length <= 16; length++) {
            memset(&c->key_parts[unsplit][length].keep, 0xff, length % 16);
            c->key_parts[unsplit][length].add = labelled(length | (unsplit ? UNSPLIT : MERGEABLE));
        }
    }
}

INLINE Long *entry_of(Cache *c, const Key *key) {
    u64 hash = 0;
    for (int i = 0; i < 4; i++) {
        hash += fold(key[i][0] + i, key[i][1]);
    }
    Long *entry = c->longs + (hash >> (64 - LONG_BITS));
    __builtin_prefetch(entry->key);
    __builtin_prefetch(entry->value);
    return entry;
}

u8 *merge_or_recall(Kernel *k, const u8 *piece, size_t size, u8 *to) {
    assert(size >= FEW);
    const u64 hash = fold(load64(piece) + size, load64(piece + size - 8));
    Ruler *ruler = k->cache->rulers + (hash >> (64 - RULER_BITS));
    if (ruler->size == size && !memcmp(ruler->text, piece, size)) {
        return (u8 *)memcpy(to, ruler->tokens, ruler->token_size) + ruler->token_size;
    }
    u8 *const end = merge_long(&k->merges, piece, size, to);
    if (end && size <= sizeof ruler->text && (size_t)(end - to) <= sizeof ruler->tokens) {
        memcpy(ruler->text, piece, ruler->size = size);
        memcpy(ruler->tokens, to, ruler->token_size = end - to);
    }
    return end;
}

u8 *encode_long(Kernel *k, const u8 *unit, size_t size, int kind, u8 *to) {
    if (k->model != BPE) {
        return is_unigram(k) ? unigram_unit(k, unit, size, to) : wordpiece_unit(k, unit, size, to);
    }
    return kind == UNSPLIT ? split_and_encode(k, unit, size, 0, to)
                           : merge_or_recall(k, unit, size, to);
}

u8 *leave_gap(Kernel *k, const u8 *unit, size_t size, Key key, Short *line, u8 *to) {
    Cache *c = k->cache;
    const int kind = label_in(key) & UNSPLIT;
    /* Chinese and the like gain from being cut further. */
    if (size >= FEW || (kind == UNSPLIT && size > 15 && unit[size - 3] >= 0xe0)) {
        return encode_long(k, unit, size, kind, to);
    }
    assert(c->miss_count < MOST_MISSES && c->gap_count < MOST_GAPS);
    Miss *miss = c->misses + c->miss_count;
    miss->key[0] = key;
    miss->key[1] = miss->key[2] = miss->key[3] = (Key){0};
    miss->line = size > 15 ? NULL : line;
    miss->entry = NULL;
    if (size > 15) {
        memcpy(miss->key, unit, 64);
        for (size_t i = 1; i < 4; i++) {
            const Key last = miss->key[i] & c->key_parts[0][size % 16].keep;
            miss->key[i] = i < size / 16 ? miss->key[i] : i == size / 16 ? last : (Key){0};
        }
        miss->key[3] |= labelled(size | kind);
    }
    if (size > 15 || same(line[0].key, key | MANY) | same(line[1].key, key | MANY)) {
        miss->entry = entry_of(c, miss->key);
    }
    /* These are mostly indentations, so they are few and their entries are at hand. */
    if (miss->line && miss->entry && same_long(miss->entry->key, miss->key)) {
        return (u8 *)memcpy(to, miss->entry->value, 64) + miss->entry->size;
    }
    u8 *recent =
        c->recent + (miss->line ? (uintptr_t)line / 64 : (uintptr_t)miss->entry / 128) % RECENT;
    if (*recent >= c->miss_count || !same_long(c->misses[*recent].key, miss->key)) {
        *recent = c->miss_count++;
    }
    c->gaps[c->gap_count++] = (Gap){to, c->size, c->misses + *recent};
    return c->miss_count == MOST_MISSES || c->gap_count == MOST_GAPS ? settle(k, to) : to;
}

static void keep(Cache *c, Miss *miss, int width) {
    const u8 *tokens = c->tokens + miss->start;
    const int fits = miss->size <= (width == 2 ? 14 : 20);
    if (miss->size > sizeof miss->entry->tokens) {
        return;
    }
    if (!miss->entry) {
        Short *line = miss->line;
        line[1] = line[0];
        line->key = fits ? miss->key[0] : miss->key[0] | MANY;
        memcpy(line->value, tokens, 16);
        for (int i = 1; width == 4 && i < 5; i++) {
            memcpy(line->value + 3 * i, tokens + 4 * i, 4);
        }
        line->size = miss->size;
        if (fits) {
            return;
        }
        miss->entry = entry_of(c, miss->key);
    }
    memcpy(miss->entry->key, miss->key, 64);
    memcpy(miss->entry->value, tokens, 64);
    miss->entry->size = miss->size;
}

/* Encodes as many of the misses as fit the batch, and returns how many that is. */
static u32 encode_some(Kernel *k, Miss **misses, u32 count, u32 *used) {
    Cache *c = k->cache;
    Batch *batch = &c->batch;
    struct {
        const u8 *text;
        u64 tag;
        u32 size;
    } pieces[BATCH_ROOM / 16];
    u32 taken = 0;
    u32 listed = 0;
    for (u32 room = BATCH_ROOM; taken < count; taken++) {
        Miss *miss = misses[taken];
        const u8 *text = (const u8 *)miss->key;
        const int unsplit = label_of(miss) & UNSPLIT;
        u8 sizes[FEW];
        sizes[0] = label_of(miss) & ~UNSPLIT;
        const u32 size = sizes[0];
        const u32 some = unsplit ? split_sizes(k, text, size, sizes) : 1;
        const u32 needed = 16 * some + (size - some) / 16 * 16;
        if (needed > room) {
            break;
        }
        room -= needed;
        miss->first = listed;
        miss->last = listed + some;
        for (u32 i = 0; i < some; text += sizes[i++], listed++) {
            pieces[listed].text = text;
            pieces[listed].size = sizes[i];
            pieces[listed].tag = unsplit && k->whole.slots && sizes[i] > 1
                                     ? vocabulary_tag(&k->whole, text, sizes[i])
                                     : 0;
        }
    }
    batch->count = batch->used = batch->lookup_count = 0;
    for (u32 n = 0; n < listed; n++) {
        int64_t whole =
            pieces[n].tag ? vocabulary_find(&k->whole, pieces[n].text, pieces[n].tag) : -1;
        if (whole >= 0) {
            batch_add_token(batch, whole);
        } else {
            batch_add(&k->merges, batch, pieces[n].text, pieces[n].size);
        }
    }
    vector->merge_batch(&k->merges, batch);
    for (u32 i = 0; i < taken; i++) {
        u8 *to = c->tokens + *used;
        for (u32 n = misses[i]->first; n < misses[i]->last; n++) {
            to = batch_put(&k->merges, batch, n, to);
        }
        misses[i]->start = *used;
        misses[i]->size = to - c->tokens - *used;
        *used += misses[i]->size;
        assert(*used + PADDING <= sizeof c->tokens);
    }
    return taken;
}

/* For the models whose misses gain nothing from being done side by side. None needs memory. */
static void encode_singly(Kernel *k, Miss **misses, u32 count, u32 *used) {
    u8 *const tokens = k->cache->tokens;
    for (u32 i = 0; i < count; i++) {
        const u8 *text = (const u8 *)misses[i]->key;
        const u8 *end = encode_long(k, text, label_of(misses[i]), MERGEABLE, tokens + *used);
        misses[i]->start = *used;
        misses[i]->size = end - tokens - *used;
        *used += misses[i]->size;
    }
}

/* Fills the gaps in the output that ends at `to`, and returns its new end. */
u8 *settle(Kernel *k, u8 *to) {
    Cache *c = k->cache;
    Miss *unknown[MOST_MISSES];
    u32 count = 0;
    u32 used = 0;
    u32 added = 0;
    for (Miss *miss = c->misses; miss < c->misses + c->miss_count; miss++) {
        if (miss->entry && same_long(miss->entry->key, miss->key)) {
            memcpy(c->tokens + used, miss->entry->value, 64);
            miss->start = used;
            miss->size = miss->entry->size;
            used += miss->size;
        } else {
            unknown[count++] = miss;
        }
    }
    if (k->model != BPE) {
        encode_singly(k, unknown, count, &used);
    }
    for (u32 done = 0; k->model == BPE && done < count;) {
        done += encode_some(k, unknown + done, count - done, &used);
    }
    for (u32 i = 0; i < count; i++) {
        keep(c, unknown[i], k->merges.width);
    }
    for (Gap *gap = c->gaps; gap < c->gaps + c->gap_count; gap++) {
        added += gap->miss->size;
        *gap->size += gap->miss->size;
    }
    u8 *const end = to + added;
    u8 *moved = end;
    for (Gap *gap = c->gaps + c->gap_count; gap-- > c->gaps; to = gap->place) {
        moved -= to - gap->place;
        memmove(moved, gap->place, to - gap->place);
        moved -= gap->miss->size;
        memcpy(moved, c->tokens + gap->miss->start, gap->miss->size);
    }
    c->miss_count = c->gap_count = 0;
    c->opened += added;
    return end;
}
