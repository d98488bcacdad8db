// The gradient of a softmax, or with LOG of its logarithm, from its result.

KERNEL(a) {
    const Row row(a);
    W sum = 0;
    row.each_run([&](idx column) {
        const Values grad = row.get(a.grad, column), y = row.get(a.y, column);
        UNROLL for (int i = 0; i < WIDTH; i++) sum += LOG ? grad[i] : grad[i] * y[i];
    });
    sum = row.total(sum);
    row.each_run([&](idx column) {
        Values grad = row.get(a.grad, column);
        const Values y = row.get(a.y, column);
        UNROLL for (int i = 0; i < WIDTH; i++) {
            grad[i] = LOG ? grad[i] - exponential(y[i]) * sum : (grad[i] - sum) * y[i];
        }
        row.set(a.dx, column, grad);
    });
}
