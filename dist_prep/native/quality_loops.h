/* The loops of stats.c and fasttext.c. */

TARGET static void NAMED(mark_ascii)(const u8 *text, size_t size, u64 *spaces, u64 *letters,
                                     u64 *symbols, u64 *others) {
    for (size_t at = 0; at < size; at += SIZE) {
        const V bytes = NAMED(load)(text + at);
        const u32 space = NAMED(bits)(NAMED(between)(bytes, 9, 13) | NAMED(between)(bytes, 28, 32));
        const u32 letter = NAMED(bits)(NAMED(between)(bytes | 32, 'a', 'z'));
        const u32 symbol = ~(space | letter | NAMED(bits)(NAMED(between)(bytes, '0', '9')));
        const u32 other = NAMED(bits)((V)(bytes >= 128));
        memcpy((u8 *)spaces + at / 8, &space, SIZE / 8);
        memcpy((u8 *)letters + at / 8, &letter, SIZE / 8);
        memcpy((u8 *)symbols + at / 8, &symbol, SIZE / 8);
        memcpy((u8 *)others + at / 8, &other, SIZE / 8);
    }
}

TARGET static u64 NAMED(mark_gaps)(const u8 *text) {
    u64 gaps = 0;
    for (int at = 0; at < 64; at += SIZE) {
        const V bytes = NAMED(load)(text + at);
        gaps |= (u64)NAMED(bits)(NAMED(between)(bytes, 9, 13) | (V)((bytes | ' ') == ' ')) << at;
    }
    return gaps;
}

/* Each number is added to on its own and in the rows' order, so every path gives the same sums. */
TARGET static void NAMED(add_rows)(const u8 *const *rows, size_t count, size_t width, float *sum) {
    typedef float Many __attribute__((vector_size(SIZE), aligned(1), may_alias));
    typedef float One __attribute__((aligned(1), may_alias));
    size_t at = 0;
    for (; at + 2 * SIZE / sizeof(float) <= width; at += 2 * SIZE / sizeof(float)) {
        Many *const both = (Many *)(sum + at);
        Many first = both[0], second = both[1];
        for (size_t n = 0; n < count; n++) {
            const Many *const row = (const Many *)(rows[n] + at * sizeof(float));
            first += row[0];
            second += row[1];
        }
        both[0] = first;
        both[1] = second;
    }
    for (size_t n = 0; n < count && at < width; n++) {
        for (size_t rest = at; rest < width; rest++) {
            sum[rest] += ((const One *)rows[n])[rest];
        }
    }
}
