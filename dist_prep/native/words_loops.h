/* From a text to its words' hashes, and from its runs of words to a sketch. */

/* Blocks of ASCII go at once. They get the same as from the table, which a test checks. */
TARGET static size_t NAMED(fold_text)(const u32 *table, const u8 *at, const u8 *end, u8 *folded) {
    u8 *to = folded;
    while (at < end) {
        if (end - at >= SIZE) {
            const V bytes = NAMED(load)(at);
            const V lower = bytes | 32;
            const V letters = (V)((V)(lower - 'a') < 26);
            const V digits = (V)((V)(bytes - '0') < 10);
            const V block = (lower & letters) | (bytes & digits) | (' ' & ~(letters | digits));
            const u32 beyond_ascii = NAMED(bits)((V)(bytes >= 128));
            memcpy(to, &block, SIZE);
            if (LIKELY(!beyond_ascii)) {
                at += SIZE;
                to += SIZE;
                continue;
            }
            at += __builtin_ctz(beyond_ascii);
            to += __builtin_ctz(beyond_ascii);
        }
        do {
            to = put_folded(table[take_utf8(&at)], to);
        } while (at < end && *at >= 128);
    }
    memset(to, ' ', PADDING);
    return to - folded;
}

TARGET static size_t NAMED(hash_words)(const u8 *folded, size_t size, u64 *hashes) {
    const u32 whole_block = (u32)((1ull << SIZE) - 1);
    size_t count = 0;
    u32 after_a_space = 1;
    const u8 *open = NULL; /* a word that began in an earlier window */
    for (const u8 *window = folded; window <= folded + size; window += WINDOW) {
        Edge edges[WINDOW + 8]; /* where words start and end, in turn */
        Edge *last = edges;
        for (Edge at = 0; at < WINDOW && window + at <= folded + size; at += SIZE) {
            const u32 spaces = NAMED(bits)((V)(NAMED(load)(window + at) == ' '));
            const u32 changes = (spaces ^ (spaces << 1 | after_a_space)) & whole_block;
            last = NAMED(put_edges)(last, at, changes);
            after_a_space = spaces >> (SIZE - 1);
        }
        const Edge *edge = edges;
        if (open && edge < last) {
            hashes[count++] = word_hash(open, window + *edge++ - open);
            open = NULL;
        }
        for (; edge + 1 < last; edge += 2) {
            hashes[count++] = word_hash(window + edge[0], edge[1] - edge[0]);
        }
        open = edge < last ? window + *edge : open;
    }
    return count;
}

/* Each lane orders the runs in its own way, and keeps the least. The compiler makes vectors of the
 * inner loop, whose lanes all stay in registers. */
TARGET static void NAMED(least_values)(const u32 *runs, size_t count, const u32 *multipliers,
                                       u32 *least) {
    for (int first = 0; first < SKETCH_VALUES; first += SIZE) {
        u32 lanes[SIZE];
        memset(lanes, 0xff, sizeof lanes);
        for (size_t n = 0; n < count; n++) {
#pragma GCC unroll 4
            for (int lane = 0; lane < SIZE; lane++) {
                const u32 value = runs[n] * multipliers[first + lane];
                lanes[lane] = value < lanes[lane] ? value : lanes[lane];
            }
        }
        memcpy(least + first, lanes, sizeof lanes);
    }
}
