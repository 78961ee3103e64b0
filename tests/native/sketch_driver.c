/* Sketches without Python, for another CPU. test_neon.py writes its input.
 *
 * The input is the table of words, the texts' bytes and their bounds. The output is their sketches.
 */
#include "driver.h"
#include "sketch.h"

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
        Sketch sketch;
        const int64_t start = texts.bounds[n];
        const Part text = {texts.data + start, texts.bounds[n + 1] - start};
        make_sketch(&words, &text, 1, 0, &sketch);
        fwrite(&sketch, sizeof sketch, 1, stdout);
    }
    return 0;
}
