/* WordPiece: the longest piece that fits, again and again, or else one unknown token for the word.
 *
 * A unit is a word with a space in front. So is each piece that starts a word, and the others have
 * lost their "##".
 */
#include "trie.h"

u8 *wordpiece_unit(const Kernel *k, const u8 *text, size_t size, u8 *to) {
    const Merges *m = &k->merges;
    u8 *const start = to;
    size_t characters = 0;
    for (size_t at = 1; at < size; at++) {
        characters += (text[at] & 0xc0) != 0x80;
    }
    if (characters > k->longest_word) {
        return put_token(start, m->unknown, m->width);
    }
    for (size_t at = 0; at < size;) {
        int32_t longest = -1;
        Walk walk = FROM_ROOT;
        for (size_t next = at; next < size && step_down(&k->trie, &walk, text[next]); next++) {
            if (k->trie.nodes[walk.node].id >= 0) {
                longest = k->trie.nodes[walk.node].id;
                at = next + 1;
            }
        }
        if (longest < 0) {
            return put_token(start, m->unknown, m->width);
        }
        to = put_token(to, longest, m->width);
    }
    return to;
}
