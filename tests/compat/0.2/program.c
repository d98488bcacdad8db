// A program on the functions that release 0.2 added to the C header. Its argument is the folder
// `files`, and it writes `again.plan` in the current one.

#include <math.h>
#include <rushlight.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void expect(bool holds, int line) {
    if (!holds) {
        fprintf(stderr, "line %d fails; %s\n", line, rush_last_error());
        exit(1);
    }
}
#define EXPECT(condition) expect(condition, __LINE__)
#define OK(call) EXPECT((call) == RUSH_OK)

// Programs that are already compiled hold this layout.
_Static_assert(sizeof(rush_model) == 8 && sizeof(rush_port) == 4 * sizeof(void *) &&
                   offsetof(rush_port, dtype) == sizeof(void *) &&
                   offsetof(rush_port, shape) == 2 * sizeof(void *) &&
                   offsetof(rush_port, rank) == 3 * sizeof(void *),
               "layout");

static rush_model open_model(const char *folder, const char *name) {
    char path[4096];
    rush_model model;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    OK(rush_model_open(path, &model));
    return model;
}

// The input for which the results were recorded, in the shape that the model takes first.
static rush_tensor wave_for(rush_model model) {
    float values[128];
    rush_port port;
    rush_tensor wave;
    for (int i = 0; i < 128; i++) {
        values[i] = sinf((float)i);
    }
    OK(rush_model_input(model, 0, &port));
    OK(rush_from_floats(values, port.shape, port.rank, &wave));
    return wave;
}

static bool sums_to(rush_tensor x, double expected) {
    double sum;
    OK(rush_sum(x, &x));
    OK(rush_item(x, &sum));
    return fabs(sum - expected) < 1e-3;
}

static void predict(const char *folder) {
    rush_model model = open_model(folder, "plans/predictor-2.plan");
    rush_tensor images = wave_for(model), scores;
    size_t inputs, outputs;
    rush_port port;
    OK(rush_model_counts(model, &inputs, &outputs));
    EXPECT(inputs == 1 && outputs == 1);
    OK(rush_model_output(model, 0, &port));
    EXPECT(strcmp(port.name, "scores") == 0 && port.dtype == RUSH_F32);
    EXPECT(port.rank == 2 && port.shape[0] == 2 && port.shape[1] == 3);
    OK(rush_model_run(model, &images, 1, &scores, 1));
    OK(rush_model_free(model));
    EXPECT(sums_to(scores, -0.88447));
    EXPECT(rush_model_counts(model, &inputs, &outputs) == RUSH_ERROR_HANDLE);
}

static void train(const char *folder) {
    rush_model step = open_model(folder, "plans/step.plan");
    rush_tensor batch[2] = {wave_for(step)}, loss, rate, weight;
    OK(rush_from_data((int64_t[]){0, 1, 1, 0}, RUSH_I64, (ptrdiff_t[]){4}, 1, &batch[1]));
    OK(rush_model_run(step, batch, 2, &loss, 1));
    EXPECT(sums_to(loss, 0.68421));

    rush_tensor faster;
    OK(rush_from_floats((float[]){0.2f}, NULL, 0, &faster));
    OK(rush_model_variable(step, "optimizer.groups.0.lr.rounded", &rate));
    OK(rush_assign(rate, faster));
    OK(rush_model_save(step, "again.plan"));
    step = open_model(".", "again.plan");
    OK(rush_model_run(step, batch, 2, &loss, 1));
    OK(rush_model_variable(step, "model.0.weight", &weight));
    EXPECT(sums_to(weight, -1.34717));
}

int main(int count, char **arguments) {
    rush_pool pool;
    EXPECT(count == 2);
    OK(rush_set_device("cpu"));
    OK(rush_pool_begin(NULL, 0, &pool));
    predict(arguments[1]);
    train(arguments[1]);
    OK(rush_pool_release(pool));
    return 0;
}
