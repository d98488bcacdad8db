// Trains a 4-32-3 classifier on Iris, with every tensor in one static region. The same file runs
// on a Cortex-M3: see ../cortex-m3.

#include "check.h"

enum { ROWS = 150, TRAIN = 120, BATCH = 8, HIDDEN = 32, EPOCHS = 10 };

#ifndef REGION_BYTES
#define REGION_BYTES (32 * 1024)
#endif

static unsigned char region[REGION_BYTES];

// A weight and a bias for each layer.
static rush_tensor parameters[4];

static void layer(ptrdiff_t inputs, ptrdiff_t outputs, rush_tensor made[2]) {
    rush_tensor first[2];
    CHECK(rush_glorot_uniform((ptrdiff_t[]){outputs, inputs}, 2, &first[0]));
    CHECK(rush_zeros(&outputs, 1, &first[1]));
    for (int i = 0; i < 2; i++) {
        CHECK(rush_parameter(first[i], &made[i]));
        CHECK(rush_free(first[i]));
    }
}

static rush_tensor forward(rush_tensor x) {
    CHECK(rush_linear(x, parameters[0], parameters[1], &x));
    CHECK(rush_relu(x, &x));
    CHECK(rush_linear(x, parameters[2], parameters[3], &x));
    return x;
}

// Shuffled rows, standardised by those that are for training. Only the results outlive the pool.
static void load(rush_tensor *features, rush_tensor *labels) {
    rush_pool scratch;
    rush_tensor raw[2], x, y, train, mean, deviation;
    CHECK(rush_pool_begin(NULL, 0, &scratch));
    CHECK(rush_iris(&raw[0], &raw[1]));
    CHECK(rush_shuffle(raw[0], raw[1], &x, &y));
    CHECK(rush_free(raw[0]));
    CHECK(rush_free(raw[1]));
    CHECK(rush_narrow(x, 0, 0, TRAIN, &train));
    CHECK(rush_standardize_fit(train, &mean, &deviation));
    CHECK(rush_standardize(x, mean, deviation, &x));
    CHECK(rush_keep(x, features));
    CHECK(rush_keep(y, labels));
    CHECK(rush_pool_release(scratch));
}

static double train_step(rush_optimizer optimizer, rush_tensor x, rush_tensor y, ptrdiff_t start) {
    rush_pool step;
    rush_tensor loss;
    rush_gradients gradients;
    double value;
    CHECK(rush_pool_begin(NULL, 0, &step));
    CHECK(rush_narrow(x, 0, start, BATCH, &x));
    CHECK(rush_narrow(y, 0, start, BATCH, &y));
    CHECK(rush_cross_entropy(forward(x), y, &loss));
    CHECK(rush_backward(loss, &gradients));
    CHECK(rush_clip_norm(gradients, 1.0, NULL));
    CHECK(rush_step(optimizer, gradients));
    CHECK(rush_item(loss, &value));
    CHECK(rush_pool_release(step));
    return value;
}

static int is_right(rush_tensor x, rush_tensor y, ptrdiff_t row) {
    rush_pool step;
    double guess, label;
    CHECK(rush_pool_begin(NULL, 0, &step));
    CHECK(rush_narrow(x, 0, row, 1, &x));
    CHECK(rush_argmax(forward(x), &x));
    CHECK(rush_item(x, &guess));
    CHECK(rush_get(y, &row, 1, &label));
    CHECK(rush_pool_release(step));
    return guess == label;
}

int main(void) {
    rush_pool memory;
    rush_tensor x, y;
    rush_optimizer optimizer;
    CHECK(rush_pool_begin(region, sizeof region, &memory));
    CHECK(rush_manual_seed(0));
    load(&x, &y);
    layer(4, HIDDEN, &parameters[0]);
    layer(HIDDEN, 3, &parameters[2]);
    CHECK(rush_adam(parameters, 4, 0.02, 0.9, 0.999, 1e-8, 0, &optimizer));

    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        double total = 0;
        for (ptrdiff_t start = 0; start < TRAIN; start += BATCH) {
            total += train_step(optimizer, x, y, start);
        }
        printf("loss %.6f\n", total / (TRAIN / BATCH));
    }

    int right = 0;
    size_t needed;
    CHECK(rush_no_grad_begin());
    for (ptrdiff_t row = TRAIN; row < ROWS; row++) right += is_right(x, y, row);
    CHECK(rush_no_grad_end());
    CHECK(rush_pool_high_water(memory, &needed));
    CHECK(rush_pool_release(memory));
    printf("right %d of %d\nregion %lu\n", right, ROWS - TRAIN, (unsigned long)needed);
    return right * 10 >= (ROWS - TRAIN) * 9 ? EXIT_SUCCESS : EXIT_FAILURE;
}
