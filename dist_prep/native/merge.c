/* BPE on one unit: the pair with the lowest rank merges first, and of equals the leftmost. */
#include "native.h"

#define SYMBOL_BITS 21
#define RANK_BITS 22
#define NO_MERGE 0x3fffff /* the rank of a pair that never merges */
#define SPAN 16384        /* bytes of a longer unit that are merged at a time */

INLINE u64 pair_of(u32 left, u32 right) {
    return (u64)left << SYMBOL_BITS | right;
}

INLINE u32 bucket_of(const Merges *m, u64 pair) {
    return (pair * m->seed >> 32) * m->buckets >> 32;
}

INLINE u32 slot_of(const Merges *m, u64 pair, u64 shift) {
    return ((pair * m->seed ^ shift << 20) * 0xbf58476d1ce4e5b9u >> 32) * m->slots >> 32;
}

/* The rank of a pair. If it has one, it merges to m->pairs[*slot].result. */
INLINE u32 find_merge(const Merges *m, u32 left, u32 right, u32 *slot) {
    u64 pair = pair_of(left, right);
    *slot = slot_of(m, pair, m->shifts[bucket_of(m, pair)]);
    u64 rank = m->pairs[*slot].key ^ pair << RANK_BITS;
    return rank < NO_MERGE ? rank : NO_MERGE;
}

/* `places`, unless NULL, gets where in the text each symbol starts. */
INLINE size_t to_symbols(const Merges *m, const u8 *text, size_t size, u32 *symbols, u32 *places) {
    size_t count = 0;
    for (const u8 *at = text; at < text + size; count += symbols[count] != NO_SYMBOL) {
        if (places) places[count] = at - text;
        u32 code = m->char_ids ? take_utf8(&at) : *at++;
        if (!m->char_ids) symbols[count] = m->byte_ids[code];
        else symbols[count] = m->char_ids[code] ? m->char_ids[code] - 1 : m->vocab_size + code;
    }
    return count;
}

INLINE u8 *put_symbol(const Merges *m, u8 *to, u32 symbol) {
    if (LIKELY(symbol < m->vocab_size)) return put_token(to, symbol, m->width);
    if (!m->byte_ids) return put_token(to, m->unknown, m->width);
    u32 code = symbol - m->vocab_size;
    u8 bytes[4], *end = put_utf8(bytes, code == ' ' ? SPACE_MARK : code);
    for (u8 *byte = bytes; byte < end; byte++)
        to = put_token(to, m->byte_ids[*byte], m->width);
    return to;
}

/* A candidate is rank << 8 | position, so the least one is the best and, among equals, leftmost. */
#define NO_CANDIDATE (NO_MERGE << 8)

INLINE void add_piece(Batch *b, u32 count) {
    b->pieces[b->count].first = b->used, b->pieces[b->count].size = count;
    b->pieces[b->count++].alive = count ? ~(u64)0 >> (64 - count) : 0;
    for (u32 end = b->used + count; b->used < end; b->used += 16)
        for (int i = 0; i < 16; i++) b->candidates[b->used + i] = NO_CANDIDATE;
}

void batch_add(const Merges *m, Batch *b, const u8 *text, size_t size) {
    add_piece(b, to_symbols(m, text, size, b->symbols + b->used, NULL));
}

void batch_add_token(Batch *b, u32 id) {
    b->symbols[b->used] = id;
    add_piece(b, 1);
}

typedef int32_t Four __attribute__((vector_size(16), aligned(4)));

INLINE Four lesser(Four a, Four b) { return b ^ ((a ^ b) & (a < b)); }

INLINE int32_t least(const int32_t *candidates, u32 count) {
    const Four *some = (const Four *)candidates;
    Four best = *some;
    for (u32 done = 0; done < count; done += 16, some += 4)
        best = lesser(best, lesser(lesser(some[0], some[1]), lesser(some[2], some[3])));
    best = lesser(best, (Four){best[2], best[3], best[0], best[1]});
    return lesser(best, (Four){best[1], best[0], best[3], best[2]})[0];
}

/* In each round every piece makes one merge, and then all the new pairs are looked up at once. */
void batch_merge(const Merges *m, Batch *b) {
    struct { u64 pair; u32 slot; uint16_t at, position; } asked[BATCH_ROOM + 2];
    u32 *symbols = b->symbols, busy[BATCH_ROOM / 16], left = 0, count = 0;
#define ASK(first, a, b) asked[count] = (typeof(*asked)){pair_of(symbols[first + a], symbols[first + b]), 0, first + a, a}
    for (u32 n = 0; n < b->count; n++) {
        for (u32 i = 0; i + 1 < b->pieces[n].size; i++, count++) ASK(b->pieces[n].first, i, i + 1);
        busy[left] = n, left += b->pieces[n].size > 1;
    }
    while (left) {
        for (u32 i = 0; i < count; i++) {
            asked[i].slot = slot_of(m, asked[i].pair, m->shifts[bucket_of(m, asked[i].pair)]);
            __builtin_prefetch(m->pairs + asked[i].slot);
        }
        for (u32 i = 0; i < count; i++) {
            u64 rank = m->pairs[asked[i].slot].key ^ asked[i].pair << RANK_BITS;
            u32 found = -(u32)(rank < NO_MERGE); /* with no branch */
            b->results[asked[i].at] = m->pairs[asked[i].slot].result;
            b->candidates[asked[i].at] = ((rank | ~found) & NO_MERGE) << 8 | asked[i].position;
        }
        u32 still = count = 0;
        for (u32 i = 0; i < left; i++) {
            const u32 first = b->pieces[busy[i]].first, size = b->pieces[busy[i]].size;
            int32_t *candidates = b->candidates + first, best = least(candidates, size);
            if (best >= NO_CANDIDATE) continue;
            const u32 at = best & 255;
            u64 *alive = &b->pieces[busy[i]].alive, after = *alive & ~(u64)1 << at;
            const u64 before = *alive & (((u64)1 << at) - 1);
            candidates[at] = candidates[__builtin_ctzll(after)] = NO_CANDIDATE;
            *alive ^= after & -after;
            after &= after - 1;
            symbols[first + at] = b->results[first + at];
            const u32 next = __builtin_ctzll(after ? after : 1), previous = 63 - __builtin_clzll(before | 1);
            ASK(first, at, next), count += after != 0;
            ASK(first, previous, at), count += before != 0;
            busy[still++] = busy[i];
        }
        left = still;
    }
}

u8 *batch_put(const Merges *m, const Batch *b, u32 piece, u8 *to) {
    for (u64 alive = b->pieces[piece].alive; alive; alive &= alive - 1)
        to = put_symbol(m, to, b->symbols[b->pieces[piece].first + __builtin_ctzll(alive)]);
    return to;
}

static void heap_push(u64 *heap, size_t *size, u32 rank, u32 position) {
    if (rank == NO_MERGE) return;
    u64 item = (u64)rank << 32 | position;
    size_t at = (*size)++;
    for (; at && heap[(at - 1) / 2] > item; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = item;
}

static u64 heap_pop(u64 *heap, size_t *size) {
    u64 top = heap[0], item = heap[--*size];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < *size; at = child) {
        child += child + 1 < *size && heap[child + 1] < heap[child];
        if (item <= heap[child]) break;
        heap[at] = heap[child];
    }
    heap[at] = item;
    return top;
}

/* The merged symbols of some text, and where each starts; the text's size follows the last. */
typedef struct { u32 *symbols, *places, count; void *memory; } Merged;

static int merge_many(const Merges *m, const u8 *text, size_t size, Merged *out) {
    /* Each merge takes one entry off the heap and adds at most two. */
    free(out->memory);
    u64 *heap = out->memory = size < UINT32_MAX ? malloc(size * (2 * 8 + 4 * 4) + 4) : NULL;
    if (!heap) return -1;
    u32 *symbols = (u32 *)(heap + 2 * size), *next = symbols + size, *prev = next + size;
    u32 *places = prev + size, count = to_symbols(m, text, size, symbols, places), slot;
    size_t waiting = 0;
    for (u32 i = 0; i < count; i++) {
        next[i] = i + 1;
        prev[i] = i - 1;
        if (i) heap_push(heap, &waiting, find_merge(m, symbols[i - 1], symbols[i], &slot), i - 1);
    }
    while (waiting) {
        u64 top = heap_pop(heap, &waiting);
        u32 at = (u32)top, gone = next[at];
        if (gone == count || find_merge(m, symbols[at], symbols[gone], &slot) != top >> 32)
            continue; /* an earlier merge took one of the two */
        symbols[at] = m->pairs[slot].result;
        next[at] = next[gone];
        next[gone] = count;
        if (next[at] < count) {
            prev[next[at]] = at;
            heap_push(heap, &waiting, find_merge(m, symbols[at], symbols[next[at]], &slot), at);
        }
        u32 left = prev[at];
        if (at) heap_push(heap, &waiting, find_merge(m, symbols[left], symbols[at], &slot), left);
    }
    *out = (Merged){symbols, places, 0, heap};
    for (u32 at = 0; at < count; at = next[at], out->count++)
        symbols[out->count] = symbols[at], places[out->count] = places[at];
    places[out->count] = size;
    return 0;
}

/* A huge unit goes a span at a time, less each span's last quarter, so memory stays small.
 *
 * Tokens in a row are the encoding of their text if each two neighbours are the encoding of
 * theirs: the first merge across an edge would happen for those two alone as well. Inside a span
 * that holds, and at each seam it is checked. Sets `*again` if it fails, for a larger span.
 */
static u8 *merge_spans(const Merges *m, const u8 *text, size_t size, size_t span, u8 *to, int *again) {
    Merged merged = {0}, seam = {0};
    const u8 *end = text + size, *last = NULL, *earlier = NULL; /* the last token, the last span */
    for (size_t length = 0; to && text < end;) {
        size_t before = length;
        length = (size_t)(end - text) < span ? (size_t)(end - text) : span;
        while (m->char_ids && text + length < end && (text[length] & 0xc0) == 0x80) length++;
        int repeats = length == before && !memcmp(text, earlier, length);
        if (!repeats && merge_many(m, text, length, &merged)) to = NULL;
        if (to && last && merged.count && merge_many(m, last, text - last + merged.places[1], &seam)) to = NULL;
        if (!to) break;
        u32 kept = merged.count;
        while (text + length < end && kept && merged.places[kept] > span / 4 * 3) kept--;
        *again = last && merged.count && (seam.count != 2 || seam.places[1] != text - last + merged.places[0]);
        if ((*again |= text + length < end && !kept)) break;
        for (u32 i = 0; i < kept; i++) to = put_symbol(m, to, merged.symbols[i]);
        earlier = text;
        last = kept ? text + merged.places[kept - 1] : NULL;
        text += merged.places[kept];
    }
    free(merged.memory);
    free(seam.memory);
    return to;
}

u8 *merge(const Merges *m, const u8 *text, size_t size, u8 *to) {
    if (size <= FEW) {
        Batch batch;
        batch.count = batch.used = 0;
        batch_add(m, &batch, text, size);
        batch_merge(m, &batch);
        return batch_put(m, &batch, 0, to);
    }
    for (size_t span = SPAN;; span *= 8) {
        int again = 0;
        u8 *end = merge_spans(m, text, size, span, to, &again);
        if (!end || !again) return end;
    }
}

/* ---- Building the table ---- */

/* Finds a shift that puts each pair of one bucket in a free slot. `next` links its rows. */
static int place_bucket(Merges *m, const u32 *rows, const u32 *next, u32 first) {
    for (u32 shift = 0; shift <= UINT16_MAX; shift++) {
        u32 row = first;
        for (; row != UINT32_MAX; row = next[row]) {
            u64 pair = pair_of(rows[4 * row], rows[4 * row + 1]);
            u32 slot = slot_of(m, pair, shift);
            if (m->pairs[slot].key != UINT64_MAX) break;
            m->pairs[slot].key = pair << RANK_BITS | rows[4 * row + 2];
            m->pairs[slot].result = rows[4 * row + 3];
            m->shifts[bucket_of(m, pair)] = shift;
        }
        if (row == UINT32_MAX) return 0;
        for (u32 undo = first; undo != row; undo = next[undo])
            m->pairs[slot_of(m, pair_of(rows[4 * undo], rows[4 * undo + 1]), shift)].key = UINT64_MAX;
    }
    return -1;
}

/* Rows are (left, right, rank, result). The fullest buckets go first, while there is most room. */
static int place_merges(Merges *m, const u32 *rows, u32 count) {
    u32 *sizes = calloc(2 * m->buckets + count, 4), most = 0;
    if (!sizes) return -1;
    u32 *firsts = sizes + m->buckets, *next = firsts + m->buckets;
    memset(firsts, 0xff, 4 * m->buckets);
    memset(m->pairs, 0xff, 12 * m->slots);
    for (u32 row = 0; row < count; row++) {
        u32 bucket = bucket_of(m, pair_of(rows[4 * row], rows[4 * row + 1]));
        next[row] = firsts[bucket];
        firsts[bucket] = row;
        most = ++sizes[bucket] > most ? sizes[bucket] : most;
    }
    int failed = 0;
    for (u32 size = most; size; size--)
        for (u32 bucket = 0; bucket < m->buckets && !failed; bucket++)
            failed = sizes[bucket] == size && place_bucket(m, rows, next, firsts[bucket]);
    free(sizes);
    return failed;
}

size_t merges_size(Merges *m, u32 count) {
    m->slots = count + count / 6 + 16;
    m->buckets = count / 4 + 1;
    return 12 * m->slots + 2 * m->buckets;
}

int merges_build(Merges *m, void *memory, const u32 *rows, u32 count) {
    m->pairs = memory;
    m->shifts = (uint16_t *)(m->pairs + m->slots);
    for (int attempt = 1; attempt <= 16; attempt++) {
        m->seed = fold(attempt, attempt) | 1;
        if (!place_merges(m, rows, count)) return 0;
    }
    return -1;
}
