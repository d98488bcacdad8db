// A program written against the C header of release 0.1. Its argument is the folder `files`.

#include <math.h>
#include <rushlight.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                                  \
    do {                                                                                   \
        if (!(condition)) {                                                                \
            fprintf(stderr, "line %d: %s; %s\n", __LINE__, #condition, rush_last_error()); \
            exit(1);                                                                       \
        }                                                                                  \
    } while (0)
#define OK(call) EXPECT((call) == RUSH_OK)

// Programs that are already compiled hold these numbers and sizes.
_Static_assert(RUSH_OK == 0 && RUSH_ERROR_HANDLE == 1 && RUSH_ERROR_ARGUMENT == 2 &&
                   RUSH_ERROR_SHAPE == 3 && RUSH_ERROR_DTYPE == 4 && RUSH_ERROR_INDEX == 5 &&
                   RUSH_ERROR_MEMORY == 6 && RUSH_ERROR_GRADIENT == 7 && RUSH_ERROR_DEVICE == 8 &&
                   RUSH_ERROR_IO == 9 && RUSH_ERROR_FORMAT == 10 && RUSH_ERROR_UNSUPPORTED == 11 &&
                   RUSH_ERROR_INTERNAL == 12,
               "statuses");
_Static_assert(RUSH_F32 == 0 && RUSH_F64 == 1 && RUSH_F16 == 2 && RUSH_BF16 == 3 &&
                   RUSH_I64 == 4 && RUSH_I32 == 5 && RUSH_U8 == 6 && RUSH_BOOL == 7,
               "dtypes");
_Static_assert(sizeof(rush_tensor) == 8 && sizeof(rush_pool) == 8 && sizeof(rush_gradients) == 8 &&
                   sizeof(rush_optimizer) == 8 && sizeof(rush_status) == 4 &&
                   sizeof(rush_dtype) == 4,
               "sizes");

static bool sums_to(rush_tensor x, double expected) {
    double found;
    OK(rush_sum(x, &x));
    OK(rush_item(x, &found));
    return fabs(found - expected) < 1e-4;
}

static void ops(void) {
    rush_tensor x, y, indices;
    float values[4];
    size_t size;
    OK(rush_from_floats((float[]){1, 2, 3, 4}, (ptrdiff_t[]){2, 2}, 2, &x));
    OK(rush_transpose(x, 0, -1, &y));
    OK(rush_matmul(x, y, &y));
    OK(rush_to_floats(y, values, 4));
    EXPECT(values[0] == 5 && values[1] == 11 && values[3] == 25);
    OK(rush_mul_scalar(x, 2, &y));
    OK(rush_sub(y, x, &y));
    OK(rush_set(y, (ptrdiff_t[]){0, 0}, 2, 9));
    EXPECT(sums_to(y, 18) && sums_to(x, 10));
    OK(rush_max_dim(x, 1, false, &y, &indices));
    EXPECT(sums_to(y, 6) && sums_to(indices, 2));
    OK(rush_cat((rush_tensor[]){x, x}, 2, 0, &y));
    OK(rush_size(y, 0, &size));
    OK(rush_softmax(y, -1, &y));
    EXPECT(size == 4 && sums_to(y, 4));
    OK(rush_reshape(x, (ptrdiff_t[]){1, 1, 2, -1}, 4, &y));
    OK(rush_conv2d(y, y, (rush_tensor){0}, 2, 1, 1, 1, &y));
    EXPECT(sums_to(y, 20));

    EXPECT(rush_reshape(x, (ptrdiff_t[]){3}, 1, &y) == RUSH_ERROR_SHAPE);
    EXPECT(strlen(rush_last_error()) > 0);
    OK(rush_free(x));
    EXPECT(rush_relu(x, &y) == RUSH_ERROR_HANDLE);
}

static void training(void) {
    rush_tensor x, y, mean, deviation, parameters[2];
    rush_optimizer optimizer;
    double loss = 1;
    OK(rush_manual_seed(0));
    OK(rush_iris(&x, &y));
    OK(rush_standardize_fit(x, &mean, &deviation));
    OK(rush_standardize(x, mean, deviation, &x));
    OK(rush_glorot_uniform((ptrdiff_t[]){3, 4}, 2, &parameters[0]));
    OK(rush_zeros((ptrdiff_t[]){3}, 1, &parameters[1]));
    for (int i = 0; i < 2; i++) OK(rush_parameter(parameters[i], &parameters[i]));
    OK(rush_adam(parameters, 2, 0.3, 0.9, 0.999, 1e-8, 0, &optimizer));
    for (int i = 0; i < 20; i++) {
        rush_pool step;
        rush_tensor out;
        rush_gradients gradients;
        OK(rush_pool_begin(NULL, 0, &step));
        OK(rush_linear(x, parameters[0], parameters[1], &out));
        OK(rush_cross_entropy(out, y, &out));
        OK(rush_backward(out, &gradients));
        OK(rush_clip_norm(gradients, 1, NULL));
        OK(rush_step(optimizer, gradients));
        OK(rush_item(out, &loss));
        OK(rush_pool_release(step));
    }
    EXPECT(loss < 0.3);
}

static void stored(const char *folder) {
    const char *names[] = {"f32", "f64", "f16", "bf16", "i64", "i32", "u8", "bool"};
    char path[4096];
    snprintf(path, sizeof path, "%s/dtypes.safetensors", folder);
    for (rush_dtype expected = RUSH_F32; expected <= RUSH_BOOL; expected++) {
        rush_tensor x;
        rush_dtype dtype;
        OK(rush_load(path, names[expected], &x));
        OK(rush_dtype_of(x, &dtype));
        EXPECT(dtype == expected && sums_to(x, dtype == RUSH_BOOL ? 3 : 103));
    }
}

int main(int count, char **arguments) {
    static unsigned char region[1 << 20];
    rush_pool pool;
    size_t peak;
    EXPECT(count == 2 && strlen(rush_version()) > 0);
    OK(rush_set_device("cpu"));
    OK(rush_pool_begin(region, sizeof region, &pool));
    ops();
    training();
    stored(arguments[1]);
    OK(rush_pool_peak(pool, &peak));
    EXPECT(peak > 0);
    OK(rush_pool_release(pool));
    return 0;
}
