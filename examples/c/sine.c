// Fits a 1-64-32-1 network with ELU to a noisy sine over four periods: `sine [EPOCHS]`.

#include <math.h>
#include <time.h>

#include "check.h"

enum { POINTS = 2048, TEST_POINTS = 512, BATCH = 64, LAYERS = 3 };
static const double PI = 3.14159265358979323846;

// A weight and a bias for each layer.
static rush_tensor parameters[2 * LAYERS];

static rush_tensor forward(rush_tensor x) {
    for (int layer = 0; layer < LAYERS; layer++) {
        if (layer > 0) CHECK(rush_elu(x, 1.0, &x));
        CHECK(rush_linear(x, parameters[2 * layer], parameters[2 * layer + 1], &x));
    }
    return x;
}

// Points between -4π and 4π, and their sines with noise of 0.05.
static void sample(ptrdiff_t count, rush_tensor *x, rush_tensor *y) {
    const ptrdiff_t shape[] = {count, 1};
    rush_tensor noise;
    CHECK(rush_rand(shape, 2, x));
    CHECK(rush_sub_scalar(*x, 0.5, x));
    CHECK(rush_mul_scalar(*x, 8 * PI, x));
    CHECK(rush_randn(shape, 2, &noise));
    CHECK(rush_mul_scalar(noise, 0.05, &noise));
    CHECK(rush_sin(*x, y));
    CHECK(rush_add(*y, noise, y));
}

static void train_epoch(rush_optimizer optimizer, rush_tensor x, rush_tensor y) {
    rush_pool epoch;
    CHECK(rush_pool_begin(NULL, 0, &epoch));
    CHECK(rush_shuffle(x, y, &x, &y));
    for (ptrdiff_t start = 0; start < POINTS; start += BATCH) {
        rush_pool step;
        rush_tensor inputs, targets, loss;
        rush_gradients gradients;
        CHECK(rush_pool_begin(NULL, 0, &step));
        CHECK(rush_narrow(x, 0, start, BATCH, &inputs));
        CHECK(rush_narrow(y, 0, start, BATCH, &targets));
        CHECK(rush_mse_loss(forward(inputs), targets, &loss));
        CHECK(rush_backward(loss, &gradients));
        CHECK(rush_step(optimizer, gradients));
        CHECK(rush_pool_release(step));
    }
    CHECK(rush_pool_release(epoch));
}

static double now(void) {
    struct timespec time;
    timespec_get(&time, TIME_UTC);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    const int epochs = argc > 1 ? atoi(argv[1]) : 200;
    const double started = now();
    rush_pool model;
    rush_tensor x, y, loss;
    rush_optimizer optimizer;
    CHECK(rush_pool_begin(NULL, 0, &model));
    CHECK(rush_manual_seed(0));

    const ptrdiff_t widths[LAYERS + 1] = {1, 64, 32, 1};
    for (int layer = 0; layer < LAYERS; layer++) {
        rush_tensor weight, bias;
        CHECK(rush_glorot_uniform((ptrdiff_t[]){widths[layer + 1], widths[layer]}, 2, &weight));
        CHECK(rush_zeros(&widths[layer + 1], 1, &bias));
        CHECK(rush_parameter(weight, &parameters[2 * layer]));
        CHECK(rush_parameter(bias, &parameters[2 * layer + 1]));
    }
    CHECK(rush_adam(parameters, 2 * LAYERS, 0.01, 0.9, 0.999, 1e-8, 0, &optimizer));

    sample(POINTS, &x, &y);
    for (int epoch = 0; epoch < epochs; epoch++) {
        CHECK(rush_set_learning_rate(optimizer, 0.005 * (1 + cos(PI * epoch / epochs))));
        train_epoch(optimizer, x, y);
    }

    double error;
    sample(TEST_POINTS, &x, &y);
    CHECK(rush_no_grad_begin());
    CHECK(rush_mse_loss(forward(x), y, &loss));
    CHECK(rush_no_grad_end());
    CHECK(rush_item(loss, &error));
    CHECK(rush_pool_release(model));
    printf("test MSE %.5f after %d epochs, in %.2f s\n", error, epochs, now() - started);
    return EXIT_SUCCESS;
}
