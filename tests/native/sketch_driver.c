/* Sketches without Python, for another CPU. test_neon.py writes its input.
 *
 * The input is the table of words, the texts' bytes and their bounds. The output is their sketches.
 */
#include "driver.h"
#include "words.h"

int main(void) {
    choose_vector(0);
    fputs(vector->name, stderr);
    const u32 *table = next();
    const Strings texts = next_strings();
    Words words;
    if (words_prepare(&words, table, texts.bounds[texts.count])) {
        abort();
    }
    for (size_t n = 0; n < texts.count; n++) {
        uint16_t sketch[SKETCH_VALUES];
        const int64_t start = texts.bounds[n];
        make_sketch(&words, texts.data + start, texts.bounds[n + 1] - start, sketch);
        fwrite(sketch, sizeof sketch, 1, stdout);
    }
    return 0;
}
