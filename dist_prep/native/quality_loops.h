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

/* Each number is added to on its own and in the rows' order, so every path gives the same sums. */
TARGET static void NAMED(add_rows)(const float *const *rows, size_t count, size_t width,
                                   float *restrict sum) {
    for (size_t n = 0; n < count; n++) {
        const float *restrict const row = rows[n];
        for (size_t at = 0; at < width; at++) {
            sum[at] += row[at];
        }
    }
}
