/* From a text to its words' hashes. */

TARGET INLINE V NAMED(between)(V bytes, u8 first, u8 last) {
    return (V)((V)(bytes - first) <= (u8)(last - first));
}

TARGET INLINE V NAMED(operators)(V bytes) {
    return NAMED(between)(bytes, '%', '&') | NAMED(between)(bytes, '(', '+') | (V)(bytes == '-') |
           (V)(bytes == '/') | NAMED(between)(bytes, '<', '>') | (V)(bytes == '[') |
           NAMED(between)(bytes, ']', '^') | NAMED(between)(bytes, '{', '~');
}

/* Blocks of ASCII go at once. They get the same as from the table, which a test checks. */
TARGET static size_t NAMED(fold_text)(const u32 *table, const u8 *at, const u8 *end, u8 *folded) {
    const int keeps_operators = (table['+'] & CODE) == '+';
    u8 *to = folded;
    while (at < end) {
        if (end - at >= SIZE) {
            const V bytes = NAMED(load)(at);
            const V lower = bytes | 32;
            const V letters = NAMED(between)(lower, 'a', 'z');
            V kept = NAMED(between)(bytes, '0', '9');
            if (keeps_operators) {
                kept |= NAMED(operators)(bytes);
            }
            const V block = (lower & letters) | (bytes & kept) | (' ' & ~(letters | kept));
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
    size_t count = 0;
    u32 last_was_letter = 0, last_was_operator = 0; /* the byte before this block */
    const u8 *open = NULL;                          /* a word that began in an earlier window */
    for (const u8 *window = folded; window <= folded + size; window += WINDOW) {
        Edge starts[WINDOW + 8], ends[WINDOW + 8];
        Edge *last_start = starts, *last_end = ends;
        for (Edge at = 0; at < WINDOW && window + at <= folded + size; at += SIZE) {
            const V bytes = NAMED(load)(window + at);
            const u32 letters = NAMED(bits)(NAMED(between)(bytes, 'a', 'z') |
                                            NAMED(between)(bytes, '0', '9') | (V)(bytes >= 128));
            const u32 operators = NAMED(bits)((V)(bytes != ' ')) & ~letters;
            const u32 after_letters = letters << 1 | last_was_letter;
            const u32 after_operators = operators << 1 | last_was_operator;
            last_start = NAMED(put_edges)(last_start, at, operators | (letters & ~after_letters));
            last_end = NAMED(put_edges)(last_end, at, after_operators | (after_letters & ~letters));
            last_was_letter = letters >> (SIZE - 1);
            last_was_operator = operators >> (SIZE - 1);
        }
        const Edge *start = starts, *end = ends;
        if (open && end < last_end) {
            hashes[count++] = word_hash(open, window + *end++ - open);
            open = NULL;
        }
        for (; end < last_end; start++, end++) {
            hashes[count++] = word_hash(window + *start, *end - *start);
        }
        open = start < last_start ? window + *start : open;
    }
    return count;
}
