// The softmax of each row, or with LOG its logarithm.

KERNEL(a) {
    const Row row(a);
    W greatest, sum;
    row.soft_total(a.x, greatest, sum);
    const W scale = LOG ? logarithm(sum) : 1 / sum;
    row.each_run([&](idx column) {
        Values y = row.get(a.x, column);
        UNROLL for (int i = 0; i < WIDTH; i++) {
            y[i] = LOG ? y[i] - greatest - scale : exponential(y[i] - greatest) * scale;
        }
        row.set(a.y, column, y);
    });
}
