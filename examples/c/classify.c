// Times a classifier: `classify MODEL IMAGES.safetensors RUNS`. MODEL is a saved plan or ONNX.

#include <time.h>

#include "check.h"

int main(int count, char **arguments) {
    if (count != 4 || atoi(arguments[3]) < 1) return puts("classify MODEL IMAGES RUNS"), 2;
    rush_model model;
    rush_tensor images, logits, labels;
    CHECK(rush_model_open(arguments[1], &model));
    CHECK(rush_load(arguments[2], "images", &images));

    double best = 1e300;
    for (int run = 0; run < atoi(arguments[3]); run++) {
        if (run > 0) CHECK(rush_free(logits));
        struct timespec start, end;
        timespec_get(&start, TIME_UTC);
        CHECK(rush_model_run(model, &images, 1, &logits, 1));
        timespec_get(&end, TIME_UTC);
        double ms = (end.tv_sec - start.tv_sec) * 1e3 + (end.tv_nsec - start.tv_nsec) / 1e6;
        if (ms < best) best = ms;
    }
    CHECK(rush_argmax_dim(logits, -1, false, &labels));
    CHECK(rush_print(labels));
    printf("%.3f ms\n", best);
    return rush_model_free(model);
}
