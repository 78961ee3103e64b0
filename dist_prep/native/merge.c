/* BPE on one unit: the pair with the lowest rank merges first, and of equals the leftmost. */
#include "pairs.h"

#define SPAN 16384 /* bytes of a longer unit that are merged at a time */

/* `places`, unless NULL, gets where in the text each symbol starts. */
INLINE size_t to_symbols(const Merges *m, const u8 *text, size_t size, u32 *symbols, u32 *places) {
    size_t count = 0;
    for (const u8 *at = text; at < text + size; count += symbols[count] != NO_SYMBOL) {
        if (places) {
            places[count] = at - text;
        }
        u32 code = m->char_ids ? take_utf8(&at) : *at++;
        if (!m->char_ids) {
            symbols[count] = m->byte_ids[code];
        } else {
            symbols[count] = m->char_ids[code] ? m->char_ids[code] - 1 : m->vocab_size + code;
        }
    }
    return count;
}

INLINE u8 *put_symbol(const Merges *m, u8 *to, u32 symbol) {
    if (LIKELY(symbol < m->vocab_size)) {
        return put_token(to, symbol, m->width);
    }
    if (!m->byte_ids) {
        return put_token(to, m->unknown, m->width);
    }
    u32 code = symbol - m->vocab_size;
    u8 bytes[4];
    u8 *end = put_utf8(bytes, code == ' ' ? SPACE_MARK : code);
    for (u8 *byte = bytes; byte < end; byte++) {
        to = put_token(to, m->byte_ids[*byte], m->width);
    }
    return to;
}

INLINE void add_piece(Batch *b, u32 count) {
    assert(count <= FEW && b->used + count <= BATCH_ROOM && b->count < BATCH_ROOM / 16);
    b->pieces[b->count].first = b->used;
    b->pieces[b->count].size = count;
    b->pieces[b->count++].alive = count ? ~(u64)0 >> (64 - count) : 0;
    for (int i = 0; i < 16; i++) {
        b->candidates[b->used + count - (count > 0) + i] = NO_CANDIDATE;
    }
    b->used += (count + 15) & ~15;
}

void batch_add(const Merges *m, Batch *b, const u8 *text, size_t size) {
    u32 *symbols = b->symbols + b->used;
    u32 *results = b->results + b->used;
    u32 seen = 0;
    u32 count = size;
    int32_t *candidates = b->candidates + b->used;
    for (u32 i = 0; i < size; i++) { /* the byte after the last may be any */
        const typeof(**m->ascii_pairs) pair = m->ascii_pairs[text[i] & 127][text[i + 1] & 127];
        symbols[i] = m->ascii_symbols[text[i] & 127];
        candidates[i] = pair.candidate | i;
        results[i] = pair.result;
        seen |= text[i] | (symbols[i] == NO_SYMBOL) << 7;
    }
    if (seen > 127) {
        count = to_symbols(m, text, size, symbols, NULL);
        for (u32 i = 0; i + 1 < count; i++) {
            b->lookups[b->lookup_count++] = lookup_of(b, b->used, i, i + 1);
        }
    }
    add_piece(b, count);
}

void batch_add_token(Batch *b, u32 id) {
    b->symbols[b->used] = id;
    add_piece(b, 1);
}

u8 *batch_put(const Merges *m, const Batch *b, u32 piece, u8 *to) {
    for (u64 alive = b->pieces[piece].alive; alive; alive &= alive - 1) {
        to = put_symbol(m, to, b->symbols[b->pieces[piece].first + __builtin_ctzll(alive)]);
    }
    return to;
}

static void heap_push(u64 *heap, size_t *size, u32 rank, u32 position) {
    if (rank == NO_MERGE) {
        return;
    }
    u64 item = (u64)rank << 32 | position;
    size_t at = (*size)++;
    for (; at && heap[(at - 1) / 2] > item; at = (at - 1) / 2) {
        heap[at] = heap[(at - 1) / 2];
    }
    heap[at] = item;
}

static u64 heap_pop(u64 *heap, size_t *size) {
    u64 top = heap[0];
    u64 item = heap[--*size];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < *size; at = child) {
        child += child + 1 < *size && heap[child + 1] < heap[child];
        if (item <= heap[child]) {
            break;
        }
        heap[at] = heap[child];
    }
    heap[at] = item;
    return top;
}

/* The merged symbols of some text, and where each starts; the text's size follows the last. */
typedef struct {
    u32 *symbols, *places, count;
    void *memory;
} Merged;

static int merge_many(const Merges *m, const u8 *text, size_t size, Merged *out) {
    /* Each merge takes one entry off the heap and adds at most two. */
    free(out->memory);
    u64 *heap = out->memory = size < UINT32_MAX ? malloc(size * (2 * 8 + 4 * 4) + 4) : NULL;
    if (!heap) {
        return -1;
    }
    u32 *symbols = (u32 *)(heap + 2 * size);
    u32 *next = symbols + size;
    u32 *prev = next + size;
    u32 *places = prev + size;
    u32 count = to_symbols(m, text, size, symbols, places);
    u32 slot;
    size_t waiting = 0;
    for (u32 i = 0; i < count; i++) {
        next[i] = i + 1;
        prev[i] = i - 1;
        if (i) {
            heap_push(heap, &waiting, find_merge(m, symbols[i - 1], symbols[i], &slot), i - 1);
        }
    }
    while (waiting) {
        u64 top = heap_pop(heap, &waiting);
        u32 at = (u32)top;
        u32 gone = next[at];
        if (gone == count || find_merge(m, symbols[at], symbols[gone], &slot) != top >> 32) {
            continue; /* an earlier merge took one of the two */
        }
        symbols[at] = m->pairs[slot].result;
        next[at] = next[gone];
        next[gone] = count;
        if (next[at] < count) {
            prev[next[at]] = at;
            heap_push(heap, &waiting, find_merge(m, symbols[at], symbols[next[at]], &slot), at);
        }
        u32 left = prev[at];
        if (at) {
            heap_push(heap, &waiting, find_merge(m, symbols[left], symbols[at], &slot), left);
        }
    }
    *out = (Merged){symbols, places, 0, heap};
    for (u32 at = 0; at < count; at = next[at], out->count++) {
        symbols[out->count] = symbols[at];
        places[out->count] = places[at];
    }
    places[out->count] = size;
    return 0;
}

/* A huge unit goes a span at a time, less each span's last quarter, so memory stays small.
 *
 * Tokens in a row are the encoding of their text if each two neighbours are the encoding of
 * theirs: the first merge across an edge would happen for those two alone as well. Inside a span
 * that holds, and at each seam it is checked. Sets `*again` if it fails, for a larger span.
 */
static u8 *merge_spans(const Merges *m, const u8 *text, size_t size, size_t span, u8 *to,
                       int *again) {
    Merged merged = {0};
    Merged seam = {0};
    const u8 *end = text + size;
    const u8 *last = NULL;
    const u8 *earlier = NULL; /* the last token, the last span */
    for (size_t length = 0; to && text < end;) {
        size_t before = length;
        length = (size_t)(end - text) < span ? (size_t)(end - text) : span;
        while (m->char_ids && text + length < end && (text[length] & 0xc0) == 0x80) {
            length++;
        }
        int repeats = length == before && !memcmp(text, earlier, length);
        if (!repeats && merge_many(m, text, length, &merged)) {
            to = NULL;
        }
        if (to && last && merged.count &&
            merge_many(m, last, text - last + merged.places[1], &seam)) {
            to = NULL;
        }
        if (!to) {
            break;
        }
        u32 kept = merged.count;
        while (text + length < end && kept && merged.places[kept] > span / 4 * 3) {
            kept--;
        }
        *again = last && merged.count &&
                 (seam.count != 2 || seam.places[1] != text - last + merged.places[0]);
        if ((*again |= text + length < end && !kept)) {
            break;
        }
        for (u32 i = 0; i < kept; i++) {
            to = put_symbol(m, to, merged.symbols[i]);
        }
        earlier = text;
        last = kept ? text + merged.places[kept - 1] : NULL;
        text += merged.places[kept];
    }
    free(merged.memory);
    free(seam.memory);
    return to;
}

u8 *merge_long(const Merges *m, const u8 *text, size_t size, u8 *to) {
    for (size_t span = SPAN;; span *= 8) {
        int again = 0;
        u8 *end = merge_spans(m, text, size, span, to, &again);
        if (!end || !again) {
            return end;
        }
    }
}

/* ---- Building the table ---- */

/* Finds a salt that puts each of a bucket's pairs in a slot that is not taken, and takes those. */
static int find_salt(const Merges *m, const u64 *pairs, u32 count, u8 *taken) {
    for (int salt = 0; salt <= UINT16_MAX; salt++) {
        u32 done = 0;
        for (u32 slot; done < count && !taken[slot = slot_of(m, pairs[done], salt)]; done++) {
            taken[slot] = 1;
        }
        if (done == count) {
            return salt;
        }
        while (done--) {
            taken[slot_of(m, pairs[done], salt)] = 0;
        }
    }
    return -1;
}

/* The fullest buckets go first, while there is most room. */
static int place_merges(Merges *m, const MergeRow *rows, u32 count) {
    u64 *pairs = calloc(8 * (size_t)count + 4 * (m->buckets + 1) + m->slots, 1); /* by bucket */
    if (!pairs) {
        return -1;
    }
    u32 *starts = (u32 *)(pairs + count);
    u32 most = 0;
    u8 *taken = (u8 *)(starts + m->buckets + 1);
    const MergeRow *row;
    const MergeRow *end = rows + count;
    for (row = rows; row < end; row++) {
        starts[bucket_of(m, pair_of(row->left, row->right))]++;
    }
    for (u32 n = 0; n < m->buckets; n++) {
        most = starts[n] > most ? starts[n] : most;
    }
    for (u32 n = 0; n < m->buckets; n++) {
        starts[n + 1] += starts[n];
    }
    for (row = rows; row < end; row++) {
        pairs[--starts[bucket_of(m, pair_of(row->left, row->right))]] =
            pair_of(row->left, row->right);
    }
    int salt = 0;
    for (u32 size = most; size; size--) {
        for (u32 n = 0; n < m->buckets && salt >= 0; n++) {
            if (starts[n + 1] - starts[n] == size) {
                m->salts[n] = salt = find_salt(m, pairs + starts[n], size, taken);
            }
        }
    }
    free(pairs);
    memset(m->pairs, 0xff, m->slots * sizeof *m->pairs);
    for (row = rows; row < end && salt >= 0; row++) {
        const u64 pair = pair_of(row->left, row->right);
        m->pairs[slot_of(m, pair, m->salts[bucket_of(m, pair)])] =
            (typeof(*m->pairs)){pair << RANK_BITS | row->rank, row->result};
    }
    return salt < 0;
}

size_t merges_size(Merges *m, u32 count) {
    m->slots = count + count / 6 + 16;
    m->buckets = count / 4 + 1;
    return 128 * sizeof *m->ascii_pairs + m->slots * sizeof *m->pairs +
           m->buckets * sizeof *m->salts;
}

static void place_ascii(Merges *m) {
    for (u8 code = 0; code < 128; code++) {
        to_symbols(m, &code, 1, m->ascii_symbols + code, NULL);
    }
    for (int left = 0; left < 128; left++) {
        for (int right = 0; right < 128; right++) {
            u32 slot;
            u32 rank = find_merge(m, m->ascii_symbols[left], m->ascii_symbols[right], &slot);
            m->ascii_pairs[left][right] =
                (typeof(**m->ascii_pairs)){rank << 8, m->pairs[slot].result};
        }
    }
}

int merges_build(Merges *m, void *memory, const MergeRow *rows, u32 count) {
    m->ascii_pairs = memory;
    m->pairs = (void *)(m->ascii_pairs + 128);
    m->salts = (uint16_t *)(m->pairs + m->slots);
    for (int attempt = 1; attempt <= 16; attempt++) {
        m->seed = fold(attempt, attempt) | 1;
        if (!place_merges(m, rows, count)) {
            place_ascii(m);
            return 0;
        }
    }
    return -1;
}
