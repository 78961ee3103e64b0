/* `_stats` and fastText's vectors without Python, for another CPU. test_neon.py writes its input.
 *
 * The input is the table of characters, the texts, and a model without pruning. For each text, the
 * output has its counts and its vector.
 */
#include "driver.h"
#include "fasttext.h"
#include "stats.h"

int main(void) {
    choose_vector(0);
    fputs(vector->name, stderr);
    const u8 *classes = next();
    const Strings texts = next_strings();
    FastText model = {0};
    memcpy(&model, next(), 6 * sizeof(int64_t));
    model.entries = next_strings();
    model.index = next();
    model.index_size = size / sizeof(int32_t);
    model.rows = next();
    model.cache = calloc(model.cache_slots = 64, slot_size(&model));
    const int what = OF_LINES | OF_RUNS | SPLITTING;
    Counter counter;
    if (counter_prepare(&counter, classes, texts.bounds[texts.count], what)) {
        abort();
    }
    for (size_t n = 0; n < texts.count; n++) {
        const u8 *text = texts.data + texts.bounds[n];
        const size_t length = texts.bounds[n + 1] - texts.bounds[n];
        Stats stats;
        double mean[model.width];
        count_stats(&counter, text, length, what, &stats);
        text_vector(&model, text, length, mean);
        fwrite(&stats, sizeof stats, 1, stdout);
        fwrite(mean, sizeof mean, 1, stdout);
    }
    return 0;
}
