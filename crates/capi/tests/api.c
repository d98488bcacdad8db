// Every function of the header, on small values, and the ways to misuse them.

#include <math.h>
#include <pthread.h>
#include <rushlight.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                                  \
    do {                                                                                   \
        if (!(condition)) {                                                                \
            fprintf(stderr, "line %d: %s\n%s\n", __LINE__, #condition, rush_last_error()); \
            exit(1);                                                                       \
        }                                                                                  \
    } while (0)
#define OK(call) EXPECT((call) == RUSH_OK)
#define FAILS(call, status, text) EXPECT((call) == (status) && strstr(rush_last_error(), text))

#define COUNT(type, ...) (sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define DIMS(...) (ptrdiff_t[]){__VA_ARGS__}, COUNT(ptrdiff_t, __VA_ARGS__)
#define HOLDS(x, ...) EXPECT(holds(x, (double[]){__VA_ARGS__}, COUNT(double, __VA_ARGS__)))
// The call writes to `out`.
#define GIVES(call, ...) do { OK(call); HOLDS(out, __VA_ARGS__); } while (0)
#define VECTOR(...) tensor((float[]){__VA_ARGS__}, DIMS(COUNT(float, __VA_ARGS__)))

static rush_tensor out, other;
static const rush_tensor NONE = {0};

static bool holds(rush_tensor x, const double *expected, size_t count) {
    double found[16];
    size_t numel;
    if (rush_numel(x, &numel) || numel != count) return false;
    OK(rush_to_data(x, found, RUSH_F64, 16));
    for (size_t i = 0; i < count; i++) {
        if (!(fabs(found[i] - expected[i]) <= 1e-5 * (1 + fabs(expected[i])))) {
            fprintf(stderr, "element %zu is %.8g, not %.8g\n", i, found[i], expected[i]);
            return false;
        }
    }
    return true;
}

static rush_tensor tensor(const float *data, const ptrdiff_t *shape, size_t rank) {
    rush_tensor made;
    OK(rush_from_floats(data, shape, rank, &made));
    return made;
}

static rush_tensor matrix(void) { return tensor((float[]){1, 5, 3, 4, 2, 6}, DIMS(2, 3)); }

static void creating_and_reading(void) {
    GIVES(rush_zeros(DIMS(2), &out), 0, 0);
    GIVES(rush_ones(NULL, 0, &out), 1);
    GIVES(rush_full(DIMS(1, 2), 7, RUSH_U8, &out), 7, 7);
    GIVES(rush_arange(1, 6, 2, RUSH_I64, &out), 1, 3, 5);
    GIVES(rush_linspace(0, 1, 3, &out), 0, 0.5, 1);
    GIVES(rush_eye(2, &out), 1, 0, 0, 1);
    GIVES(rush_from_data((int32_t[]){-3, 4}, RUSH_I32, DIMS(2), &out), -3, 4);
    GIVES(rush_to_dtype(VECTOR(1.75f), RUSH_I64, &out), 1);

    const rush_tensor x = matrix();
    size_t size;
    ptrdiff_t shape[2];
    rush_dtype dtype;
    double value;
    float floats[6];
    char text[64];
    EXPECT(!rush_rank(x, &size) && size == 2 && !rush_size(x, -1, &size) && size == 3);
    EXPECT(!rush_shape(x, shape, 2) && shape[0] == 2 && shape[1] == 3);
    OK(rush_dtype_of(out, &dtype));
    EXPECT(dtype == RUSH_I64 && !rush_item(out, &value) && value == 1);
    EXPECT(!rush_to_floats(x, floats, 6) && floats[5] == 6);
    EXPECT(!rush_get(x, DIMS(-1, 1), &value) && value == 2);
    OK(rush_transpose(x, 0, 1, &out));
    OK(rush_set(out, DIMS(-1, 0), 9));
    HOLDS(out, 1, 4, 5, 2, 9, 6);
    HOLDS(x, 1, 5, 3, 4, 2, 6);
    EXPECT(!rush_format(VECTOR(1, 2), text, 64, NULL) && !strcmp(text, "tensor([1., 2.])"));
    EXPECT(!rush_format(VECTOR(1, 2), text, 4, &size) && !strcmp(text, "ten") && size == 16);
    EXPECT(!rush_format(x, NULL, 0, &size) && size > 16 && strchr(rush_version(), '.'));
    OK(rush_print(x));
}

static void drawing(void) {
    rush_status (*const draws[])(const ptrdiff_t *, size_t, rush_tensor *) = {
        rush_rand, rush_randn, rush_glorot_uniform, rush_glorot_normal};
    const double mean_squares[] = {1.0 / 3, 1, 2.0 / 140, 2.0 / 140};
    for (int i = 0; i < 4; i++) {
        double found[3];
        for (int turn = 0; turn < 3; turn++) {
            OK(rush_manual_seed(turn / 2));
            OK(draws[i](DIMS(40, 100), &out));
            OK(rush_square(out, &out));
            EXPECT(!rush_mean(out, &out) && !rush_item(out, &found[turn]));
        }
        EXPECT(found[0] == found[1] && found[0] != found[2]);
        EXPECT(fabs(found[0] / mean_squares[i] - 1) < 0.1);
    }
}

static void arithmetic(void) {
    const rush_tensor a = tensor((float[]){2, 6}, DIMS(2, 1));
    const rush_tensor b = VECTOR(2, 3), x = VECTOR(-1.5, 2);
    GIVES(rush_add(a, b, &out), 4, 5, 8, 9);
    GIVES(rush_sub(a, b, &out), 0, -1, 4, 3);
    GIVES(rush_mul(a, b, &out), 4, 6, 12, 18);
    GIVES(rush_div(a, b, &out), 1, 2.0 / 3, 3, 2);
    GIVES(rush_pow(a, b, &out), 4, 8, 36, 216);
    GIVES(rush_maximum(a, b, &out), 2, 3, 6, 6);
    GIVES(rush_minimum(a, b, &out), 2, 2, 2, 3);
    GIVES(rush_eq(a, b, &out), 1, 0, 0, 0);
    GIVES(rush_ne(a, b, &out), 0, 1, 1, 1);
    GIVES(rush_lt(a, b, &out), 0, 1, 0, 0);
    GIVES(rush_le(a, b, &out), 1, 1, 0, 0);
    GIVES(rush_gt(a, b, &out), 0, 0, 1, 1);
    GIVES(rush_ge(a, b, &out), 1, 0, 1, 1);
    GIVES(rush_where(out, a, b, &out), 2, 3, 6, 6);
    GIVES(rush_add_scalar(b, 1, &out), 3, 4);
    GIVES(rush_sub_scalar(b, 1, &out), 1, 2);
    GIVES(rush_rsub_scalar(b, 1, &out), -1, -2);
    GIVES(rush_mul_scalar(b, 2, &out), 4, 6);
    GIVES(rush_div_scalar(b, 2, &out), 1, 1.5);
    GIVES(rush_pow_scalar(b, 2, &out), 4, 9);
    GIVES(rush_clamp(x, -1, 1, &out), -1, 1);
    GIVES(rush_neg(x, &out), 1.5, -2);
    GIVES(rush_sign(x, &out), -1, 1);
    GIVES(rush_reciprocal(b, &out), 0.5, 1.0 / 3);

    const struct {
        rush_status (*ours)(rush_tensor, rush_tensor *);
        double (*theirs)(double);
    } pairs[] = {
        {rush_abs, fabs}, {rush_sqrt, sqrt}, {rush_exp, exp}, {rush_log, log}, {rush_sin, sin},
        {rush_cos, cos}, {rush_tan, tan}, {rush_asin, asin}, {rush_acos, acos}, {rush_atan, atan},
        {rush_floor, floor}, {rush_ceil, ceil}, {rush_round, rint}, {rush_tanh, tanh}};
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        GIVES(pairs[i].ours(VECTOR(0.5, 0.75), &out), pairs[i].theirs(0.5), pairs[i].theirs(0.75));
    }
}

static void shapes_and_reductions(void) {
    const rush_tensor x = matrix(), pair[] = {VECTOR(1, 2), VECTOR(3, 4)};
    rush_tensor indices;
    size_t size;
    OK(rush_from_data((int64_t[]){2, 0}, RUSH_I64, DIMS(2), &indices));
    GIVES(rush_matmul(x, VECTOR(1, 0, 2), &out), 7, 16);
    GIVES(rush_permute(x, DIMS(1, 0), &out), 1, 4, 5, 2, 3, 6);
    EXPECT(!rush_reshape(x, DIMS(-1, 1, 2), &out) && !rush_size(out, 0, &size) && size == 3);
    EXPECT(!rush_squeeze(out, 1, &out) && !rush_rank(out, &size) && size == 2);
    EXPECT(!rush_flatten(out, 0, -1, &out) && !rush_size(out, 0, &size) && size == 6);
    GIVES(rush_expand(pair[0], DIMS(2, 2), &out), 1, 2, 1, 2);
    GIVES(rush_narrow(x, 1, 1, 2, &out), 5, 3, 2, 6);
    GIVES(rush_select(x, 0, -1, &out), 4, 2, 6);
    GIVES(rush_index_select(x, 1, indices, &out), 3, 1, 6, 4);
    OK(rush_unsqueeze(indices, 1, &other));
    GIVES(rush_gather(x, 1, other, &out), 3, 4);
    GIVES(rush_cat(pair, 2, 0, &out), 1, 2, 3, 4);
    GIVES(rush_stack(pair, 2, 1, &out), 1, 3, 2, 4);
    GIVES(rush_one_hot(indices, 3, &out), 0, 0, 1, 1, 0, 0);

    GIVES(rush_sum(x, &out), 21);
    GIVES(rush_mean(x, &out), 3.5);
    GIVES(rush_max(x, &out), 6);
    GIVES(rush_min(x, &out), 1);
    GIVES(rush_argmax(x, &out), 5);
    GIVES(rush_argmin(x, &out), 0);
    GIVES(rush_sum_dim(x, 0, true, &out), 5, 7, 9);
    EXPECT(!rush_rank(out, &size) && size == 2);
    GIVES(rush_mean_dim(x, -1, false, &out), 3, 4);
    EXPECT(!rush_rank(out, &size) && size == 1);
    GIVES(rush_argmax_dim(x, 1, false, &out), 1, 2);
    GIVES(rush_argmin_dim(x, 1, true, &out), 0, 1);
    GIVES(rush_max_dim(x, 0, false, &out, &other), 4, 5, 6);
    HOLDS(other, 1, 0, 1);
    GIVES(rush_min_dim(x, 1, true, &out, &other), 1, 2);
    HOLDS(other, 0, 1);
}

static void layers_and_losses(void) {
    const rush_tensor x = VECTOR(-1, 2), zero = VECTOR(0, 0);
    const rush_tensor image = tensor((float[]){1, 5, 3, 4, 2, 6}, DIMS(1, 1, 2, 3));
    const rush_tensor line = tensor((float[]){1, 2, 3, 4, 5, 6, 7}, DIMS(1, 1, 7));
    GIVES(rush_linear(VECTOR(1, 0, 2), matrix(), x, &out), 6, 18);
    GIVES(rush_linear(VECTOR(1, 0, 2), matrix(), NONE, &out), 7, 16);
    GIVES(rush_conv1d(line, tensor((float[]){1, 2}, DIMS(1, 1, 2)), NONE, 2, 0, 3, 1, &out), 9, 15);
    OK(rush_ones(DIMS(1, 1, 2, 2), &other));
    GIVES(rush_conv2d(image, other, VECTOR(10), 2, 1, 1, 1, &out), 11, 18, 14, 18);
    GIVES(rush_max_pool2d(image, 2, &out), 5);
    GIVES(rush_avg_pool2d(image, 2, &out), 3);
    GIVES(rush_dropout(x, 1, true, &out), 0, 0);
    GIVES(rush_dropout(x, 1, false, &out), -1, 2);
    GIVES(rush_relu(x, &out), 0, 2);
    GIVES(rush_sigmoid(x, &out), 1 / (1 + exp(1)), 1 / (1 + exp(-2)));
    GIVES(rush_elu(x, 2, &out), 2 * expm1(-1), 2);
    GIVES(rush_selu(x, &out), 1.050701 * 1.673263 * expm1(-1), 2.101402);
    GIVES(rush_gelu(x, &out), -0.5 * erfc(sqrt(0.5)), erfc(-sqrt(2)));
    GIVES(rush_log_softmax(x, 0, &out), -log1p(exp(3)), -log1p(exp(-3)));
    GIVES(rush_softmax(x, 0, &out), 1 / (1 + exp(3)), 1 / (1 + exp(-3)));

    GIVES(rush_cross_entropy_on_probabilities(out, VECTOR(1, 0), &out), log1p(exp(3)));
    GIVES(rush_cross_entropy(x, VECTOR(1, 0), &out), log1p(exp(3)));
    OK(rush_full(NULL, 0, 1, RUSH_I64, &other));
    GIVES(rush_cross_entropy(x, other, &out), log1p(exp(-3)));
    GIVES(rush_mse_loss(x, zero, &out), 2.5);
    GIVES(rush_mae_loss(x, zero, &out), 1.5);
    GIVES(rush_huber_loss(x, zero, 1.5, &out), (0.5 + 1.5 * 1.25) / 2);
}

// Those of the sum of squares: twice `x`.
static rush_gradients gradients_of(rush_tensor x) {
    rush_gradients found;
    EXPECT(!rush_square(x, &x) && !rush_sum(x, &x) && !rush_backward(x, &found));
    return found;
}

static bool tracks(rush_tensor x) {
    bool answer;
    EXPECT(!rush_neg(x, &x) && !rush_requires_grad(x, &answer));
    return answer;
}

static void gradients(void) {
    rush_tensor x;
    double norm;
    OK(rush_with_grad(VECTOR(-3, 4), &x));
    const rush_gradients found = gradients_of(x);
    GIVES(rush_gradient(found, x, &out), -6, 8);
    EXPECT(!rush_clip_norm(found, 5, &norm) && fabs(norm - 10) < 1e-5);
    GIVES(rush_gradient(found, x, &out), -3, 4);
    OK(rush_clip_value(found, 3.5));
    GIVES(rush_gradient(found, x, &out), -3, 3.5);
    OK(rush_clip_range(found, -1, INFINITY));
    FAILS(rush_clip_range(found, 1, 0), RUSH_ERROR_ARGUMENT, "is empty");
    GIVES(rush_gradient(found, x, &out), -1, 3.5);
    FAILS(rush_gradient(found, out, &out), RUSH_ERROR_GRADIENT, "with_grad");
    OK(rush_gradients_free(found));
    FAILS(rush_clip_value(found, 1), RUSH_ERROR_HANDLE, "freed");

    EXPECT(tracks(x) && !rush_detach(x, &out) && !tracks(out));
    EXPECT(!rush_no_grad_begin() && !rush_no_grad_begin() && !rush_no_grad_end() && !tracks(x));
    EXPECT(!rush_no_grad_end() && tracks(x));
    FAILS(rush_no_grad_end(), RUSH_ERROR_ARGUMENT, "no section");
}

static void optimizers(void) {
    rush_tensor w;
    rush_optimizer all[5];
    OK(rush_parameter(VECTOR(0), &w));
    OK(rush_sgd(&w, 1, 0.1, 0.5, 1, &all[0]));
    OK(rush_adam(&w, 1, 0.1, 0.5, 0.75, 1, 1, &all[1]));
    OK(rush_adamw(&w, 1, 0.1, 0.5, 0.75, 1, 1, &all[2]));
    OK(rush_rmsprop(&w, 1, 0.1, 0.75, 0.5, 1, 0.5, &all[3]));
    OK(rush_adagrad(&w, 1, 0.1, 0.5, 1, &all[4]));
    // Two steps from 1, as torch.optim takes them.
    const double expected[] = {0.340000, 0.851425, 0.686892, 0.665096, 0.854200};
    for (int i = 0; i < 5; i++) {
        double rate;
        OK(i % 2 ? rush_assign(w, VECTOR(1)) : rush_set(w, DIMS(0), 1));
        for (int step = 0; step < 2; step++) OK(rush_step(all[i], gradients_of(w)));
        HOLDS(w, expected[i]);
        OK(rush_set_learning_rate(all[i], 0.5));
        EXPECT(!rush_learning_rate(all[i], &rate) && rate == 0.5);
        OK(rush_optimizer_free(all[i]));
    }
    GIVES(rush_gradient(gradients_of(w), w, &out), 2 * expected[4]);
    FAILS(rush_sgd(&out, 1, 0.1, 0, 0, all), RUSH_ERROR_HANDLE, "expected a parameter");
    FAILS(rush_sgd(&w, 1, -1, 0, 0, all), RUSH_ERROR_ARGUMENT, "learning rate");
}

static void data(void) {
    rush_tensor x, y, mean, deviation;
    OK(rush_iris(&x, &y));
    GIVES(rush_select(x, 0, 0, &out), 5.1, 3.5, 1.4, 0.2);
    GIVES(rush_sum(y, &out), 150);
    EXPECT(!rush_arange(0, 50, 1, RUSH_F32, &other) && !rush_shuffle(other, other, &x, &y));
    OK(rush_eq(x, y, &out));
    EXPECT(!rush_min(out, &y) && !rush_eq(x, other, &out) && !rush_min(out, &x));
    HOLDS(y, 1);
    HOLDS(x, 0);
    FAILS(rush_shuffle(other, VECTOR(1), &x, &y), RUSH_ERROR_SHAPE, "50 rows with 1");
    OK(rush_randperm(10, &out));
    GIVES(rush_sum(out, &out), 45);
    OK(rush_standardize_fit(tensor((float[]){1, 7, 5, 7}, DIMS(2, 2)), &mean, &deviation));
    GIVES(rush_standardize(VECTOR(7, 8), mean, deviation, &out), 2, 1);
}

static void files_and_devices(void) {
    const char *path = "test.safetensors", *names[] = {"a", "b"};
    OK(rush_save(path, names, (rush_tensor[]){matrix(), VECTOR(8)}, 2));
    GIVES(rush_load(path, "b", &out), 8);
    EXPECT(rush_load(path, "absent", &out) && strstr(rush_last_error(), "absent") && !remove(path));
    FAILS(rush_load(path, "b", &out), RUSH_ERROR_IO, path);
    FAILS(rush_load(NULL, "b", &out), RUSH_ERROR_ARGUMENT, "null");
    FAILS(rush_set_device("abacus"), RUSH_ERROR_DEVICE, "abacus");
    EXPECT(!rush_set_device("reference") && !rush_ones(DIMS(1), &other) && !rush_set_device("cpu"));
    FAILS(rush_add(other, out, &out), RUSH_ERROR_DEVICE, "one device");
    OK(rush_to_device(other, "cpu", &other));
    EXPECT(!rush_synchronize() && !rush_set_num_threads(1));
    GIVES(rush_add(other, out, &out), 9);
}

// The plan and the ONNX file of one run, which takes two numbers and gives one.
static void predictors(void) {
    rush_model plan, onnx;
    rush_port port;
    rush_pool step;
    size_t inputs, outputs;
    double expected;
    EXPECT(!rush_model_open("rows.plan", &plan) && !rush_model_open("rows.onnx", &onnx));
    EXPECT(!rush_model_counts(plan, &inputs, &outputs) && inputs == 1 && outputs == 1);
    OK(rush_model_input(plan, 0, &port));
    EXPECT(!strcmp(port.name, "input") && port.dtype == RUSH_F32);
    EXPECT(port.rank == 2 && port.shape[0] == 1 && port.shape[1] == 2);
    OK(rush_model_output(onnx, 0, &port));
    EXPECT(!strcmp(port.name, "output") && port.rank == 2 && port.shape[0] == -1);
    FAILS(rush_model_input(onnx, 1, &port), RUSH_ERROR_INDEX, "no number 1");

    // Neither keeps anything in the pool of the step in which it compiles.
    for (int run = 0; run < 3; run++) {
        OK(rush_pool_begin(NULL, 0, &step));
        out = tensor((float[]){run, 2}, DIMS(1, 2));
        EXPECT(!rush_model_run(onnx, &out, 1, &other, 1) && !rush_item(other, &expected));
        GIVES(rush_model_run(plan, &out, 1, &out, 1), expected);
        OK(rush_pool_release(step));
    }

    out = matrix();
    FAILS(rush_model_run(plan, &out, 1, &other, 1), RUSH_ERROR_SHAPE, "f32 [1, 2]");
    FAILS(rush_model_run(plan, NULL, 0, &other, 1), RUSH_ERROR_ARGUMENT, "1 input(s), not 0");
    FAILS(rush_model_run(plan, &out, 1, &other, 2), RUSH_ERROR_ARGUMENT, "1 output(s), not 2");
    FAILS(rush_model_run(plan, &out, 1, NULL, 1), RUSH_ERROR_ARGUMENT, "null");
    FAILS(rush_model_save(onnx, "rows.plan"), RUSH_ERROR_UNSUPPORTED, "only a plan");
    FAILS(rush_model_open("absent.plan", &plan), RUSH_ERROR_IO, "absent.plan");
    FAILS(rush_model_open("rows.csv", &plan), RUSH_ERROR_FORMAT, "rows.csv");
    OK(rush_model_free(plan));
    FAILS(rush_model_run(plan, &out, 1, &other, 1), RUSH_ERROR_HANDLE, "freed");
}

// One step of SGD on a line: from `x [4, 1]` and `y [4, 1]` to the loss.
static void training_plans(void) {
    rush_model step, resumed;
    rush_tensor rate, weight;
    const rush_tensor batch[] = {tensor((float[]){0, 1, 2, 3}, DIMS(4, 1)),
                                 tensor((float[]){1, 3, 5, 7}, DIMS(4, 1))};
    OK(rush_model_open("step-1.plan", &step));
    FAILS(rush_model_variable(step, "absent", &rate), RUSH_ERROR_ARGUMENT, "absent");
    OK(rush_model_variable(step, "model.weight", &weight));
    OK(rush_model_variable(step, "optimizer.groups.0.lr.rounded", &rate));
    GIVES(rush_model_run(step, batch, 2, &out, 1), 21);
    HOLDS(weight, 1.7);
    OK(rush_model_save(step, "resumed.plan"));
    EXPECT(!rush_mul_scalar(rate, 0, &other) && !rush_assign(rate, other));
    GIVES(rush_model_run(step, batch, 2, &out, 1), 0.535);
    HOLDS(weight, 1.7);
    OK(rush_model_open("resumed.plan", &resumed));
    GIVES(rush_model_run(resumed, batch, 2, &out, 1), 0.535);
}

static void misuse(void) {
    const rush_tensor x = matrix();
    float small[5];
    double value;
    out = x;
    FAILS(rush_matmul(x, x, &out), RUSH_ERROR_SHAPE, "matmul: cannot multiply [2, 3] by [2, 3]");
    EXPECT(out.id == x.id && !strstr(rush_last_error(), ".rs"));
    FAILS(rush_relu(NONE, &out), RUSH_ERROR_HANDLE, "null");
    FAILS(rush_relu((rush_tensor){UINT64_MAX}, &out), RUSH_ERROR_HANDLE, "never");
    FAILS(rush_clip_value((rush_gradients){x.id}, 1), RUSH_ERROR_HANDLE, "another kind");
    FAILS(rush_relu(x, NULL), RUSH_ERROR_ARGUMENT, "null");
    FAILS(rush_zeros(NULL, 2, &out), RUSH_ERROR_ARGUMENT, "null");
    FAILS(rush_zeros(DIMS(-2), &out), RUSH_ERROR_SHAPE, "negative");
    FAILS(rush_rand(DIMS(PTRDIFF_MAX, 9), &out), RUSH_ERROR_SHAPE, "too many");
    FAILS(rush_zeros((ptrdiff_t[65]){0}, 65, &out), RUSH_ERROR_SHAPE, "more than 64");
    FAILS(rush_from_floats(NULL, DIMS(2), &out), RUSH_ERROR_ARGUMENT, "null");
    FAILS(rush_to_dtype(x, 99, &out), RUSH_ERROR_DTYPE, "99");
    FAILS(rush_to_floats(x, small, 5), RUSH_ERROR_ARGUMENT, "6 elements");
    FAILS(rush_get(x, DIMS(0, 3), &value), RUSH_ERROR_INDEX, "3");
    FAILS(rush_set(x, DIMS(0), 1), RUSH_ERROR_SHAPE, "no index");
    OK(rush_eq(x, x, &other));
    FAILS(rush_neg(other, &out), RUSH_ERROR_DTYPE, "bool");
    OK(rush_free(x));
    FAILS(rush_free(x), RUSH_ERROR_HANDLE, "freed");
}

static rush_pool shared;

static void *take_a_view(void *x) {
    FAILS(rush_pool_release(shared), RUSH_ERROR_ARGUMENT, "another thread");
    OK(rush_unsqueeze(*(rush_tensor *)x, 0, x));
    return NULL;
}

static void pools(void) {
    rush_pool model, state, step;
    rush_tensor w, kept, plain, big;
    rush_optimizer optimizer;
    size_t before, after;
    // From the heap, so that Valgrind sees any use after its release.
    void *region = malloc(4096);
    OK(rush_pool_begin(region, 4096, &model));
    OK(rush_parameter(plain = VECTOR(1, 2), &w));
    OK(rush_pool_begin(NULL, 0, &state));
    OK(rush_sgd(&w, 1, 0.25, 0, 0, &optimizer));
    const rush_gradients found = gradients_of(w);

    // What is changed from inside a pool stays with its own.
    OK(rush_pool_begin(NULL, 0, &step));
    OK(rush_clip_value(found, 3));
    EXPECT(!rush_step(optimizer, found) && !rush_set(plain, DIMS(0), 7));
    EXPECT(!rush_neg(w, &out) && !rush_keep(out, &kept));
    OK(rush_pool_in_use(step, &before));
    EXPECT(!rush_pool_peak(step, &after) && after >= before && before);
    FAILS(rush_rand(DIMS(1024), &big), RUSH_ERROR_MEMORY, "it has 4096 bytes, and ");
    EXPECT(!rush_pool_high_water(step, &after) && after > before && after < 4096);
    OK(rush_pool_release(step));
    FAILS(rush_neg(out, &out), RUSH_ERROR_HANDLE, "released");
    FAILS(rush_pool_release(step), RUSH_ERROR_HANDLE, "released");
    HOLDS(kept, -0.5, -1.25);
    HOLDS(plain, 7, 2);

    pthread_t thread;
    shared = model;
    EXPECT(!pthread_create(&thread, NULL, take_a_view, &plain) && !pthread_join(thread, NULL));
    FAILS(rush_pool_release(model), RUSH_ERROR_ARGUMENT, "another thread holds");
    HOLDS(plain, 7, 2);
    EXPECT(!rush_free(plain) && !rush_pool_release(model));
    free(region);
    FAILS(rush_neg(w, &out), RUSH_ERROR_HANDLE, "released");
    FAILS(rush_step(optimizer, found), RUSH_ERROR_HANDLE, "released");
    FAILS(rush_pool_peak(state, &after), RUSH_ERROR_HANDLE, "released");

    FAILS(rush_pool_begin(NULL, 8, &step), RUSH_ERROR_ARGUMENT, "null");
    for (int depth = 1; depth < 64; depth++) OK(rush_pool_begin(NULL, 0, &step));
    FAILS(rush_pool_begin(NULL, 0, &step), RUSH_ERROR_ARGUMENT, "64 pools");
}

int main(void) {
    void (*const tests[])(void) = {creating_and_reading, drawing, arithmetic, shapes_and_reductions,
                                   layers_and_losses, gradients, optimizers, data,
                                   files_and_devices, predictors, training_plans, misuse, pools};
    EXPECT(!*rush_last_error());
    for (size_t i = 0; i < sizeof tests / sizeof *tests; i++) {
        rush_pool pool;
        OK(rush_pool_begin(NULL, 0, &pool));
        tests[i]();
        OK(rush_pool_release(pool));
    }
    return 0;
}
