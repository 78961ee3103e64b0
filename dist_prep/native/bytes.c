/* Loops over bytes that NumPy does several times more slowly. columns/ragged.py has their twins. */
#include "native.h"

/* Returns the count of records, which may be more than there was room for. */
size_t find_records(const u8 *text, size_t size, int64_t base, int at_line_start, int64_t *starts,
                    size_t room, size_t *newlines) {
    size_t count = 0;
    size_t lines = 0;
    for (const u8 *at = text, *end = text + size; at < end; at++, lines++, at_line_start = 1) {
        if (at_line_start) {
            const u8 *line = at;
            while (at < end && (*at == ' ' || *at == '\t' || *at == '\r')) {
                at++;
            }
            if ((at == end || *at != '\n') && count++ < room) {
                starts[count - 1] = base + (line - text);
            }
        }
        if (!(at = memchr(at, '\n', end - at))) {
            break;
        }
    }
    *newlines = lines;
    return count;
}

/* Returns 0 if a slice lies outside either buffer. */
int gather(const u8 *from, size_t size, const int64_t *starts, const int64_t *sizes, size_t count,
           u8 *to, size_t room) {
    for (size_t i = 0; i < count; i++) {
        u64 start = starts[i];
        u64 length = sizes[i];
        if (start > size || length > size - start || length > room) {
            return 0;
        }
        if (i + 8 < count && (u64)starts[i + 8] < size) {
            __builtin_prefetch(from + starts[i + 8]);
        }
        if (length) {
            memcpy(to, from + start, length);
            to += length;
            room -= length;
        }
    }
    return 1;
}

/* Returns NULL at an id that has no piece, or if the room runs out. A piece is read as one block of
 * 16 bytes if it is no longer, so the pieces need that much room after them. */
u8 *spell(const Strings *pieces, const u8 *tokens, size_t count, int width, u8 *to,
          const u8 *limit) {
    for (size_t n = 0; n < count; n++) {
        const u32 id = token_at(tokens, n, width);
        if (id >= pieces->count) {
            return NULL;
        }
        const size_t size = pieces->bounds[id + 1] - pieces->bounds[id];
        if ((size_t)(limit - to) < size + 16) {
            return NULL;
        }
        if (LIKELY(size <= 16)) {
            memcpy(to, pieces->data + pieces->bounds[id], 16);
        } else {
            memcpy(to, pieces->data + pieces->bounds[id], size);
        }
        to += size;
    }
    return to;
}
