/* The one loop from units to tokens. A unit's line is fetched AHEAD units before it is needed. */

/* Makes a unit's key, and starts to fetch its line. Its KeyParts are found by an offset in bytes,
 * since those can be worked out for many units at once. */
TARGET INLINE Short *NAMED(fetch)(Cache *cache, const u8 *unit, const u8 *parts, Key *key) {
    Key text;
    memcpy(&text, unit, sizeof text);
    *key = (text & ((const KeyParts *)parts)->keep) | ((const KeyParts *)parts)->add;
    Short *line = line_of(cache, *key);
    __builtin_prefetch(line);
    return line;
}

TARGET INLINE u8 *NAMED(put_short)(int width, const Short *entry, u8 *to) {
    static const u8 WIDENED[32] = {0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8, 0, 9, 10, 11, 0, 12, 13, 14, 0};
    typedef u32 Words __attribute__((vector_size(SIZE)));
    const size_t size = entry->size;
    if (width == 2) {
        memcpy(to, entry->value, 16);
    }
    for (int at = 0; width == 4 && at < 20; at += SIZE) {
        Words ids = (Words)NAMED(lookup16)(entry->value, NAMED(load)(WIDENED + at)) & 0xffffff;
        memcpy(to + at, &ids, SIZE);
    }
    return to + size;
}

/* For a unit that is not the first entry of its line. */
TARGET static __attribute__((noinline)) u8 *
NAMED(emit_other)(Kernel *k, const u8 *window, const Edge *edge, Key key, Short *line, u8 *to) {
    if (!NAMED(same)(line[1].key, key)) {
        return leave_gap(k, window + edge[0], edge[1] - edge[0], key, line, to);
    }
    const Short second = line[1]; /* the entry that was used last goes in front */
    line[1] = line[0];
    line[0] = second;
    return NAMED(put_short)(k->merges.width, line, to);
}

TARGET INLINE u8 *NAMED(emit_as)(int width, Kernel *k, const u8 *window, Edge *edges, size_t count,
                                 int kind, u8 *to) {
    Cache *const cache = k->cache;
    const u8 *const parts = (const u8 *)cache->key_parts[kind == UNSPLIT];
    /* Empty units follow the last one, so that the loop needs no check before it fetches. */
    for (size_t i = 1; i <= AHEAD; i++) {
        edges[count + i] = edges[count];
    }
    uint16_t offsets[MOST_EDGES]; /* of each unit's KeyParts */
    for (size_t i = 0; i < count + AHEAD; i++) {
        const Edge length = edges[i + 1] - edges[i];
        offsets[i] = (length < 16 ? length : 16) * sizeof(KeyParts);
    }
    Key keys[AHEAD];
    Short *lines[AHEAD];
    for (size_t i = 0; i < AHEAD && i < count; i++) {
        lines[i] = NAMED(fetch)(cache, window + edges[i], parts + offsets[i], keys + i);
    }
    for (size_t done = 0; done < count; done += AHEAD) {
        const size_t some = count - done < AHEAD ? count - done : AHEAD;
        const Edge *own_edges = edges + done;
        const uint16_t *own_offsets = offsets + done;
        for (size_t i = 0; i < some; i++) {
            if (LIKELY(NAMED(same)(lines[i]->key, keys[i]))) {
                to = NAMED(put_short)(width, lines[i], to);
            } else if (!(to = NAMED(emit_other)(k, window, own_edges + i, keys[i], lines[i], to))) {
                return NULL;
            }
            lines[i] = NAMED(fetch)(cache, window + own_edges[i + AHEAD],
                                    parts + own_offsets[i + AHEAD], keys + i);
        }
    }
    return to;
}

TARGET static u8 *NAMED(emit)(Kernel *k, const u8 *window, Edge *edges, size_t count, int kind,
                              u8 *to) {
    return k->merges.width == 2 ? NAMED(emit_as)(2, k, window, edges, count, kind, to)
                                : NAMED(emit_as)(4, k, window, edges, count, kind, to);
}
